"""A decoding graph's arcs where they lie in its file, so that only an index takes memory."""

import io
import mmap
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harken import files
from harken.kaldi import fst
from harken.kaldi.streams import is_plain_file, open_reader
from harken.kaldi.tokens import Reader

MAX_CELLS = 2**31 - 1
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

    def copied(self) -> fst.Fst:
        counts = (np.diff(self.firsts) - self.gap) // 4
        first_arcs = np.append(0, counts.cumsum())
        starts = (self.firsts[:-1] - 4 * first_arcs[:-1]).repeat(counts) + 4 * np.arange(
            counts.sum()
        )
        arcs = self.cells[starts[:, None] + np.arange(4)].ravel().view(fst.ARC)
        return fst.Fst(self.start, self.final_costs, first_arcs, arcs)


def map_fst(source: Path | fst.Fst) -> MappedFst:
    """A plain binary file is mapped. A gzipped or text one is read into memory."""
    if isinstance(source, fst.Fst):
        return in_place(source.to_bytes(), "the graph")
    if is_plain_file(str(source)):
        with files.open_binary(source) as stream:
            if stream.read(len(fst.MARK)) == fst.MARK:
                return in_place(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ), str(source))
    with open_reader(str(source)) as reader:
        is_binary = reader.peek(len(fst.MARK)) == fst.MARK
        return in_place(
            reader.rest() if is_binary else fst.read_fst(reader).to_bytes(), reader.name
        )


def in_place(data: bytes | mmap.mmap, name: str) -> MappedFst:
    """From the bytes of a binary file."""
    from harken.kaldi.fst_kernel import index_states  # loads Numba

    stream = io.BytesIO(data) if isinstance(data, bytes) else data
    reader = Reader(stream, name, size=len(data))  # type: ignore[arg-type]
    reader.accept(fst.MARK)
    header, offset = fst.read_header(reader), reader.offset
    if len(data) // 4 > MAX_CELLS:
        reader.fail("the graph is larger than 8 GiB. Prune its language model.", 0)

    def items(count: int, dtype: np.dtype, what: str) -> np.ndarray:
        nonlocal offset
        start = offset + -offset % 16 * header.is_aligned
        if count < 0 or (offset := start + count * dtype.itemsize) > len(data):
            reader.fail(f"expected {count:,} {what}, but the file ends. Copy it again.", start)
        return np.frombuffer(data, dtype, count, start)

    if not header.is_vector:
        table = items(header.states, fst.CONST_STATE, "states")
        cells = items(header.arcs, fst.ARC, "arcs").view("<i4")
        firsts = np.append(0, table["arcs"].cumsum(dtype=np.int64))
        if firsts[-1] != header.arcs or (firsts[:-1] != table["first"]).any():
            reader.fail("the FST's states do not follow its arcs. The file is damaged.", 0)
        return MappedFst(name, header.start, table["final"].copy(), 4 * firsts, 0, cells)

    cells = items((len(data) - offset) // 4, np.dtype("<i4"), "cells")
    # OpenFst writes -1 states to a pipe, when it cannot go back to count them.
    room = len(cells) // _STATE_CELLS
    room = room if header.states < 0 else min(room, header.states)
    firsts, finals = np.empty(room + 1, np.int64), np.empty(room, np.int32)
    states = index_states(cells, firsts, finals)
    end = int(firsts[states]) - _STATE_CELLS
    if states != header.states and (header.states != -1 or end != len(cells)):
        problem = f"state {states:,} is cut short or damaged. Copy the file again."
        reader.fail(problem, reader.offset + 4 * end)
    final_costs = finals[:states].view(np.float32)
    return MappedFst(name, header.start, final_costs, firsts[: states + 1], _STATE_CELLS, cells)
