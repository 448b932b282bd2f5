"""Kaldi's compact n-gram model, `G.carpa`, memory-mapped from its file."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from harken.kaldi.mapped_fst import MappedFile
from harken.text.ngrams import MAX_ORDER


class ConstArpa(NamedTuple):
    """The arrays of Kaldi's ConstArpaLm. Their values are unchecked.

    An n-gram's cells are its log-probability, its back-off weight, its number of children, and a
    word and a value for each child. An even value is the bits of the child's log-probability. Half
    of an odd one is the offset to the child's cells or, if negative, minus an index in `overflow`.

    Attributes:
        unknown: -1 if there is no such word.
        unigrams, overflow: indices in `cells`, counted from 1; 0 for none.
    """

    start: int
    end: int
    unknown: int
    order: int
    cells: np.ndarray
    unigrams: np.ndarray
    overflow: np.ndarray


def read_const_arpa(path: Path) -> ConstArpa:
    file = MappedFile.open(path)

    def number(dtype: str) -> int:
        file.expect(bytes([np.dtype(dtype).itemsize]), "a number")
        return file.number(dtype, "a number")

    def section(name: str, count_dtype: str, dtype: str) -> np.ndarray:
        file.expect(f"<{name}> ".encode(), f"<{name}>")
        values = file.items(number(count_dtype), dtype, "values")
        file.expect(f"</{name}> ".encode(), f"</{name}>")
        return values

    file.expect(b"\0B<ConstArpaLm> <LmInfo> ", "the result of arpa-to-const-arpa")
    start, end, unknown, order = (number("<i4") for _ in range(4))
    if not 1 <= order <= MAX_ORDER:
        file.fail(f"its order is {order}, and the limit is {MAX_ORDER}.")
    file.expect(b"</LmInfo> ", "</LmInfo>")
    cells = section("LmStates", "<i8", "<i4")
    unigrams, overflow = (
        section(name, "<i4", "<i8").copy() for name in ("LmUnigram", "LmOverflow")
    )
    file.expect(b"</ConstArpaLm>", "</ConstArpaLm>")
    return ConstArpa(start, end, unknown, order, cells, unigrams, overflow)
