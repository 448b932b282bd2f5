"""Memory-mapped decoding graphs, of which only an index of the states takes memory."""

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
_BLOCK_STATES = 2**20
_STATE_CELLS = 3  # before each state's arcs in a vector file


class MappedFst(NamedTuple):
    """An FST whose state s has the unchecked arcs `cells[firsts[s] : firsts[s + 1] - gap]`.

    Attributes:
        cells: int32, four to an arc: ilabel, olabel, the bits of its cost, and the next state.
    """

    name: str
    start: int
    final_costs: np.ndarray
    firsts: np.ndarray
    gap: int
    cells: np.ndarray

    def outputs(self) -> np.ndarray:
        """Return the distinct output labels."""
        labels = [np.zeros(0, np.int32)]
        for first in range(0, len(self.final_costs), _BLOCK_STATES):
            part = self._replace(firsts=self.firsts[first : first + _BLOCK_STATES + 1])
            labels.append(np.unique(part.to_fst().arcs["olabel"]))
        return np.unique(np.concatenate(labels))

    def to_fst(self) -> fst.Fst:
        counts = (np.diff(self.firsts) - self.gap) // 4
        first_arcs = np.append(0, counts.cumsum())
        shifts = self.firsts[:-1] - 4 * first_arcs[:-1]
        starts = shifts.repeat(counts) + 4 * np.arange(counts.sum())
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
        start = self.offset + (-self.offset % 16 if is_aligned else 0)
        if count < 0 or (end := start + count * np.dtype(dtype).itemsize) > len(self.data):
            self.fail(f"expected {count:,} {what}, but the file ends. Copy it again.", start)
        self.offset = end
        return np.frombuffer(self.data, dtype, count, start)

    def number(self, dtype: DTypeLike, what: str) -> int:
        return int(self.items(1, dtype, what)[0])

    def header(self, fst_types: Sequence[str] = ("vector", "const")) -> fst.Header:
        self.expect(fst.MAGIC, "a binary FST")
        reader = self._reader()
        header = fst.read_header(reader, fst_types)
        self.offset = reader.offset
        return header


def map_fst(source: Path | fst.Fst) -> MappedFst:
    """Map a plain binary file. A gzipped file, a text file or an `Fst` is held in memory."""
    if isinstance(source, fst.Fst):
        return map_bytes(source.to_bytes(), "the graph")
    if is_plain_file(str(source)) and (file := MappedFile.open(source)).data[:4] == fst.MAGIC:
        return map_states(file, file.header())
    with open_reader(str(source)) as reader:
        is_binary = reader.peek(len(fst.MAGIC)) == fst.MAGIC
        data = reader.rest() if is_binary else fst.read_fst(reader).to_bytes()
        return map_bytes(data, reader.name)


def map_bytes(data: bytes | mmap.mmap, name: str) -> MappedFst:
    """Index the bytes of a binary FST file without copying its arcs."""
    file = MappedFile(data, name)
    return map_states(file, file.header())


def map_states(file: MappedFile, header: fst.Header) -> MappedFst:
    """Index the states and arcs that follow the header."""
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
    capacity = len(cells) // _STATE_CELLS
    capacity = capacity if header.states < 0 else min(capacity, header.states)
    firsts, finals = np.empty(capacity + 1, np.int64), np.empty(capacity, np.int32)
    states = index_states(cells, firsts, finals)
    end = int(firsts[states]) - _STATE_CELLS
    if states != header.states and (header.states != -1 or end != len(cells)):
        problem = f"state {states:,} is cut short or damaged. Copy the file again."
        file.fail(problem, offset + 4 * end)
    final_costs = finals[:states].view(np.float32)
    return MappedFst(name, header.start, final_costs, firsts[: states + 1], _STATE_CELLS, cells)
