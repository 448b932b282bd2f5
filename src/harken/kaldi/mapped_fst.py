"""A decoding graph's arcs where they lie in its file, so that only an index takes memory."""

import io
import mmap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from harken import files
from harken.kaldi import fst
from harken.kaldi.streams import is_plain_file, open_reader
from harken.kaldi.tokens import Reader

MAX_CELLS = 2**31 - 1
_STATES_AT_ONCE = 2**20
_STATE_CELLS = 3  # before each state's arcs in a vector file


class MappedFst(NamedTuple):
    """The arcs of state s are `cells[firsts[s] : firsts[s + 1] - gap]`. Their values are unchecked.

    Attributes:
        cells: int32, four to an arc: input, output, the bits of its cost, and the next state.
    """

    name: str
    start: int
    final_costs: np.ndarray
    firsts: np.ndarray
    gap: int
    cells: np.ndarray

    def outputs(self) -> np.ndarray:
        """The different output labels."""
        found = [np.zeros(0, np.int32)]
        for first in range(0, len(self.final_costs), _STATES_AT_ONCE):
            part = self._replace(firsts=self.firsts[first : first + _STATES_AT_ONCE + 1])
            found.append(np.unique(part.copied().arcs["olabel"]))
        return np.unique(np.concatenate(found))

    def copied(self) -> fst.Fst:
        counts = (np.diff(self.firsts) - self.gap) // 4
        first_arcs = np.append(0, counts.cumsum())
        starts = (self.firsts[:-1] - 4 * first_arcs[:-1]).repeat(counts) + 4 * np.arange(
            counts.sum()
        )
        arcs = self.cells[starts[:, None] + np.arange(4)].ravel().view(fst.ARC)
        return fst.Fst(self.start, self.final_costs, first_arcs, arcs)


class MappedFile:
    """Reads arrays from a binary file without copying them."""

    def __init__(self, data: bytes | mmap.mmap, name: str) -> None:
        self.data, self.name, self.offset = data, name, 0

    @classmethod
    def open(cls, path: Path) -> Self:
        with files.open_binary(path) as stream:
            data = stream.read(1) and mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        return cls(data, str(path))

    def _reader(self) -> Reader:
        stream = io.BytesIO(self.data) if isinstance(self.data, bytes) else self.data
        stream.seek(0)
        reader = Reader(stream, self.name, size=len(self.data))  # type: ignore[arg-type]
        reader.seek(self.offset)
        return reader

    def fail(self, problem: str, offset: int | None = None) -> NoReturn:
        self._reader().fail(problem, offset)

    def expect(self, data: bytes, what: str) -> None:
        if self.data[self.offset : self.offset + len(data)] != data:
            self._reader().expected(what)
        self.offset += len(data)

    def items(
        self, count: int, dtype: DTypeLike, what: str, is_aligned: bool = False
    ) -> np.ndarray:
        start = self.offset + -self.offset % 16 * is_aligned
        if count < 0 or (end := start + count * np.dtype(dtype).itemsize) > len(self.data):
            self.fail(f"expected {count:,} {what}, but the file ends. Copy it again.", start)
        self.offset = end
        return np.frombuffer(self.data, dtype, count, start)

    def number(self, dtype: DTypeLike, what: str) -> int:
        return int(self.items(1, dtype, what)[0])

    def header(
        self, layouts: Sequence[str] = ("vector", "const")
    ) -> tuple[fst.Header, np.ndarray | None]:
        """An FST's, and for any output symbols (symbols, 3): their first byte, end and number."""
        from harken.kaldi.fst_kernel import index_symbols  # loads Numba

        self.expect(fst.MARK, "a binary FST")
        header, table = fst.read_header(reader := self._reader(), layouts), None
        for _ in range(sum(header.has_symbols)):
            count = fst.count_symbols(reader)
            table = np.empty((min(max(count, 0), len(self.data) // 12), 3), np.int64)
            end = index_symbols(np.frombuffer(self.data, np.uint8), reader.offset, table)
            if end < 0 or len(table) != count:
                reader.fail("its symbols are cut short or damaged. Copy the file again.")
            reader.seek(end)
        self.offset = reader.offset
        return header, table if header.has_symbols[1] else None


def map_fst(source: Path | fst.Fst) -> MappedFst:
    """A plain binary file is mapped. A gzipped or text one is read into memory."""
    if isinstance(source, fst.Fst):
        return in_place(source.to_bytes(), "the graph")
    if is_plain_file(str(source)) and (file := MappedFile.open(source)).data[:4] == fst.MARK:
        return states_in_place(file, file.header()[0])
    with open_reader(str(source)) as reader:
        is_binary = reader.peek(len(fst.MARK)) == fst.MARK
        return in_place(
            reader.rest() if is_binary else fst.read_fst(reader).to_bytes(), reader.name
        )


def in_place(data: bytes | mmap.mmap, name: str) -> MappedFst:
    """From the bytes of a binary file."""
    file = MappedFile(data, name)
    return states_in_place(file, file.header()[0])


def states_in_place(file: MappedFile, header: fst.Header) -> MappedFst:
    """What follows the header."""
    from harken.kaldi.fst_kernel import index_states  # loads Numba

    name, offset = file.name, file.offset
    if len(file.data) // 4 > MAX_CELLS:
        file.fail("the graph is larger than 8 GiB. Prune its language model.", 0)
    if not header.is_vector:
        table = file.items(header.states, fst.CONST_STATE, "states", header.is_aligned)
        cells = file.items(header.arcs, fst.ARC, "arcs", header.is_aligned).view("<i4")
        firsts = np.append(0, table["arcs"].cumsum(dtype=np.int64))
        if firsts[-1] != header.arcs or (firsts[:-1] != table["first"]).any():
            file.fail("the FST's states do not follow its arcs. The file is damaged.", 0)
        return MappedFst(name, header.start, table["final"].copy(), 4 * firsts, 0, cells)

    cells = file.items((len(file.data) - offset) // 4, "<i4", "cells")
    # OpenFst writes -1 states to a pipe, when it cannot go back to count them.
    room = len(cells) // _STATE_CELLS
    room = room if header.states < 0 else min(room, header.states)
    firsts, finals = np.empty(room + 1, np.int64), np.empty(room, np.int32)
    states = index_states(cells, firsts, finals)
    end = int(firsts[states]) - _STATE_CELLS
    if states != header.states and (header.states != -1 or end != len(cells)):
        problem = f"state {states:,} is cut short or damaged. Copy the file again."
        file.fail(problem, offset + 4 * end)
    final_costs = finals[:states].view(np.float32)
    return MappedFst(name, header.start, final_costs, firsts[: states + 1], _STATE_CELLS, cells)
