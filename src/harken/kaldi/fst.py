"""OpenFst's vector and const files, and its text form, as flat arrays."""

import dataclasses
import struct
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from harken.kaldi.tokens import Reader

MARK = struct.pack("<i", 2125659606)
ARC = np.dtype([("ilabel", "<i4"), ("olabel", "<i4"), ("cost", "<f4"), ("next_state", "<i4")])
MAX_TEXT_STATES = 2**24

_SYMBOLS_MARK = struct.pack("<i", 2125658996)
_INT32, _INT64 = struct.Struct("<i"), struct.Struct("<q")
_HEADER, _VECTOR_STATE = struct.Struct("<iiQqqq"), struct.Struct("<fq")
CONST_STATE = np.dtype(
    [("final", "<f4"), ("first", "<u4"), ("arcs", "<u4"), ("epsilons", "<u4", 2)]
)
_INPUT_SYMBOLS, _OUTPUT_SYMBOLS, _ALIGNED = 1, 2, 4
_EXPANDED_AND_MUTABLE = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Fst:
    """A weighted transducer. Costs are negative natural logarithms, and label 0 is epsilon.

    Attributes:
        start: -1 if there are no states.
        final_costs: (states,) float32; infinity where a state is not final.
        first_arcs: (states + 1,) int64. State s has `arcs[first_arcs[s] : first_arcs[s + 1]]`.
        arcs: records of `ilabel`, `olabel`, `cost` and `next_state`.
        properties: OpenFst's bits of what it knows about the graph.
    """

    start: int
    final_costs: np.ndarray
    first_arcs: np.ndarray
    arcs: np.ndarray
    arc_type: str = "standard"
    properties: int = 0

    @classmethod
    def from_arcs(
        cls, start: int, final_costs: ArrayLike, sources: ArrayLike, *fields: ArrayLike
    ) -> Self:
        """From each arc's source, `ilabel`, `olabel`, `cost` and `next_state`, in any order."""
        finals, order = np.asarray(final_costs, np.float32), np.argsort(sources, kind="stable")
        arcs = np.empty(len(order), ARC)
        for name, values in zip(ARC.names or (), fields, strict=True):
            arcs[name] = values
        firsts = np.searchsorted(np.asarray(sources)[order], np.arange(len(finals) + 1))
        return cls(start, finals, firsts, arcs[order])

    @property
    def num_states(self) -> int:
        return len(self.final_costs)

    @property
    def sources(self) -> np.ndarray:
        """The state that each arc leaves."""
        return np.arange(self.num_states).repeat(np.diff(self.first_arcs))

    def arcs_of(self, state: int) -> np.ndarray:
        return self.arcs[self.first_arcs[state] : self.first_arcs[state + 1]]

    def to_text(self) -> str:
        """As `fstprint` gives it."""

        def line(*fields: float) -> str:
            cost = [f"{fields[-1]:.9g}".replace("inf", "Infinity")] if fields[-1] else []
            return "\t".join([*map(str, fields[:-1]), *cost]) + "\n"

        lines = []
        for state in sorted(range(self.num_states), key=lambda state: state != self.start):
            arcs = self.arcs_of(state).tolist()
            lines += [line(state, to, ilabel, olabel, cost) for ilabel, olabel, cost, to in arcs]
            if self.final_costs[state] != np.inf or not arcs:
                lines.append(line(state, self.final_costs[state]))
        return "".join(lines)

    def to_bytes(self) -> bytes:
        """As a vector file."""
        parts = [MARK]
        for name in (b"vector", self.arc_type.encode()):
            parts += [_INT32.pack(len(name)), name]
        properties = self.properties | _EXPANDED_AND_MUTABLE
        parts.append(_HEADER.pack(2, 0, properties, self.start, self.num_states, 0))
        # A state takes three cells of four bytes, and each of its arcs four.
        cells = np.zeros(3 * self.num_states + 4 * len(self.arcs), "<i4")
        heads = 3 * np.arange(self.num_states) + 4 * self.first_arcs[:-1]
        cells[heads] = self.final_costs.astype("<f4").view("<i4")
        cells[heads + 1] = np.diff(self.first_arcs)
        is_arc = np.ones(len(cells), bool)
        is_arc[heads[:, None] + np.arange(3)] = False
        cells[is_arc] = self.arcs.astype(ARC).view("<i4")
        return b"".join([*parts, cells.data])


class Header(NamedTuple):
    is_vector: bool
    is_aligned: bool
    has_symbols: tuple[bool, bool]  # for inputs, and for outputs
    arc_type: str
    properties: int
    start: int
    states: int
    arcs: int


def read_fst(reader: Reader) -> Fst:
    start = reader.offset
    fst = _read_binary(reader) if reader.accept(MARK) else _read_text(reader)
    targets = fst.arcs["next_state"]
    if not (
        -1 <= fst.start < fst.num_states
        and fst.first_arcs[-1] == len(targets)
        and 0 <= targets.min(initial=0) <= targets.max(initial=0) < max(fst.num_states, 1)
    ):
        reader.fail("the FST names states or arcs that it lacks. The file is damaged.", start)
    return fst


def _string(reader: Reader, what: str) -> str:
    (size,) = reader.unpack(_INT32, what)
    return reader.array(size, np.uint8, what).tobytes().decode(errors="replace")


def read_header(reader: Reader, layouts: Sequence[str] = ("vector", "const")) -> Header:
    """What follows `MARK`, up to the symbol tables."""
    origin = reader.offset
    layout, arc_type = _string(reader, "an FST's type"), _string(reader, "an arc type")
    if layout not in layouts or arc_type not in ("standard", "log"):
        reader.fail(
            f"this is a {layout[:40]!r} FST with {arc_type[:40]!r} arcs. Harken reads "
            f"{' and '.join(layouts)} FSTs with standard or log arcs here; see fstconvert.",
            origin,
        )
    version, flags, *rest = reader.unpack(_HEADER, "an FST's header")
    is_aligned = layout == "const" and (version == 1 or bool(flags & _ALIGNED))
    has_symbols = bool(flags & _INPUT_SYMBOLS), bool(flags & _OUTPUT_SYMBOLS)
    return Header(layout == "vector", is_aligned, has_symbols, arc_type, *rest)


def _read_binary(reader: Reader) -> Fst:
    origin, header = reader.offset, read_header(reader)
    for _ in range(sum(header.has_symbols)):
        for _ in range(count_symbols(reader)):
            _string(reader, "a symbol")
            reader.unpack(_INT64, "a symbol's key")
    rest = header.arc_type, header.properties
    if header.is_vector:
        return Fst(header.start, *_read_vector_states(reader, header.states), *rest)

    def aligned(count: int, dtype: np.dtype, what: str) -> np.ndarray:
        reader.take(-reader.offset % 16 * header.is_aligned, what)
        return reader.array(count, dtype, what)

    table = aligned(header.states, CONST_STATE, "states")
    firsts = np.append(0, table["arcs"].cumsum(dtype=np.int64))
    if (firsts[:-1] != table["first"]).any():
        reader.fail("the FST's states do not follow its arcs. The file is damaged.", origin)
    finals = table["final"].copy()
    return Fst(header.start, finals, firsts, aligned(header.arcs, ARC, "arcs"), *rest)


def count_symbols(reader: Reader) -> int:
    """The start of a symbol table."""
    if not reader.accept(_SYMBOLS_MARK):
        reader.expected("a symbol table")
    _string(reader, "a symbol table's name")
    reader.unpack(_INT64, "a symbol table's next key")
    return int(*reader.unpack(_INT64, "a number of symbols"))


def _read_vector_states(reader: Reader, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    finals, firsts, arcs = list[float](), [0], bytearray()
    # OpenFst writes -1 states to a pipe, when it cannot go back to count them.
    while reader.peek() if count == -1 else len(finals) < count:
        final, number = reader.unpack(_VECTOR_STATE, "a state")
        arcs += reader.array(number * ARC.itemsize, np.uint8, "arcs").data
        finals.append(final)
        firsts.append(firsts[-1] + number)
    return np.array(finals, np.float32), np.array(firsts), np.frombuffer(arcs, ARC)


def _read_text(reader: Reader) -> Fst:
    what = "an FST's line: from, to, input, output and cost, or a state and its cost"
    start, finals, sources, arcs = -1, {}, [], []
    reader.accept(b"\r")
    reader.accept(b"\n")
    while fields := (line := reader.line(what)).split():
        count = 4 if len(fields) > 2 else 1
        try:
            state, *others = numbers = [int(field) for field in fields[:count]]
            (cost,) = map(float, fields[count:] or [b"0"])
            in_range = min(numbers) >= 0 and max(numbers[:2]) < MAX_TEXT_STATES
            if len(numbers) != count or not in_range or max(numbers) >= 2**31:
                raise ValueError
        except ValueError:
            reader.expected(what, line + b"\n")
        start = state if start < 0 else start
        if others:
            sources.append(state)
            arcs.append((others[1], others[2], cost, others[0]))
        else:
            finals[state] = cost
    states = 1 + max([-1, *finals, *sources, *(arc[3] for arc in arcs)])
    final_costs = np.full(states, np.inf, np.float32)
    with np.errstate(over="ignore"):
        final_costs[list(finals)] = list(finals.values())
        records = np.array(arcs, ARC)
    return Fst.from_arcs(start, final_costs, sources, *(records[name] for name in ARC.names or ()))
