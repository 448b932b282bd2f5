"""OpenFst's vector and const files, and its text form, as flat arrays."""

import dataclasses
import struct
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from harken.kaldi.tokens import Reader

MAGIC = struct.pack("<i", 2125659606)
ARC = np.dtype([("ilabel", "<i4"), ("olabel", "<i4"), ("cost", "<f4"), ("next_state", "<i4")])
MAX_TEXT_STATES = 2**24
CONST_STATE = np.dtype(
    [("final", "<f4"), ("first", "<u4"), ("arcs", "<u4"), ("epsilons", "<u4", 2)]
)

_SYMBOLS_MAGIC = struct.pack("<i", 2125658996)
_INT32, _SYMBOL_COUNTS = struct.Struct("<i"), struct.Struct("<qq")
_HEADER, _VECTOR_STATE = struct.Struct("<iiQqqq"), struct.Struct("<fq")
_INPUT_SYMBOLS, _OUTPUT_SYMBOLS, _ALIGNED = 1, 2, 4
_EXPANDED_AND_MUTABLE = 3
_MAX_STRING_BYTES = 2**16

# Blocks of bytes, each with (symbols, 3) entries: a symbol's start and end in it, and its label.
SymbolTable = list[tuple[bytes, np.ndarray]]


@dataclasses.dataclass(frozen=True, eq=False)
class Fst:
    """A weighted transducer. Costs are negative natural logarithms, and label 0 is epsilon.

    Attributes:
        start: the start state, or -1 if there are no states.
        final_costs: (states,) float32; infinity where a state is not final.
        first_arcs: (states + 1,) int64. State s has `arcs[first_arcs[s] : first_arcs[s + 1]]`.
        arcs: records of `ilabel`, `olabel`, `cost` and `next_state`.
        properties: OpenFst's property bits.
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
        """Build from unsorted arcs: their sources, `ilabel`, `olabel`, `cost` and `next_state`."""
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
        """Return the arcs that leave a state, as (ilabel, olabel, cost, next_state) records."""
        return self.arcs[self.first_arcs[state] : self.first_arcs[state + 1]]

    def to_text(self) -> str:
        """Return OpenFst's text form, as `fstprint` gives it."""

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
        """Return the bytes of a binary file of the type `vector`."""
        parts = [MAGIC]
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
    output_symbols: SymbolTable | None
    arc_type: str
    properties: int
    start: int
    states: int
    arcs: int


def read_fst(reader: Reader) -> Fst:
    start = reader.offset
    fst = _read_binary(reader) if reader.accept(MAGIC) else _read_text(reader)
    targets = fst.arcs["next_state"]
    if not (
        -1 <= fst.start < fst.num_states
        and fst.first_arcs[-1] == len(targets)
        and 0 <= targets.min(initial=0) <= targets.max(initial=0) < max(fst.num_states, 1)
    ):
        reader.fail("the FST names states or arcs that it lacks. The file is damaged.", start)
    return fst


def _read_string(reader: Reader, what: str) -> str:
    (size,) = reader.unpack(_INT32, what)
    if not 0 <= size <= _MAX_STRING_BYTES:
        reader.expected(what, _INT32.pack(size))
    return reader.take(size, what).decode(errors="replace")


def read_header(reader: Reader, fst_types: Sequence[str] = ("vector", "const")) -> Header:
    """Read what follows `MAGIC`, including any symbol tables."""
    origin = reader.offset
    fst_type, arc_type = _read_string(reader, "an FST's type"), _read_string(reader, "an arc type")
    if fst_type not in fst_types or arc_type not in ("standard", "log"):
        reader.fail(
            f"this is a {fst_type[:40]!r} FST with {arc_type[:40]!r} arcs. Harken reads "
            f"{' and '.join(fst_types)} FSTs with standard or log arcs here; see fstconvert.",
            origin,
        )
    version, flags, *rest = reader.unpack(_HEADER, "an FST's header")
    is_aligned = fst_type == "const" and (version == 1 or bool(flags & _ALIGNED))
    if flags & _INPUT_SYMBOLS:
        _read_symbol_table(reader)
    output_symbols = _read_symbol_table(reader) if flags & _OUTPUT_SYMBOLS else None
    return Header(fst_type == "vector", is_aligned, output_symbols, arc_type, *rest)


def _read_symbol_table(reader: Reader) -> SymbolTable:
    from harken.kaldi.fst_kernel import index_symbols  # loads Numba

    if not reader.accept(_SYMBOLS_MAGIC):
        reader.expected("a symbol table")
    _read_string(reader, "a symbol table's name")
    _, remaining = reader.unpack(_SYMBOL_COUNTS, "a number of symbols")
    table = []
    while remaining:
        block = reader.peek(_MAX_STRING_BYTES)
        entries = np.empty((min(max(remaining, 0), len(block) // 12), 3), np.int64)
        if not (count := index_symbols(np.frombuffer(block, np.uint8), entries)):
            reader.fail("its symbols are cut short or damaged. Copy the file again.")
        reader.take(int(entries[count - 1, 1]) + 8, "symbols")
        table.append((block, entries[:count]))
        remaining -= count
    return table


def _read_binary(reader: Reader) -> Fst:
    origin, header = reader.offset, read_header(reader)
    rest = header.arc_type, header.properties
    if header.is_vector:
        return Fst(header.start, *_read_vector_states(reader, header.states), *rest)

    def section(count: int, dtype: np.dtype, what: str) -> np.ndarray:
        reader.take(-reader.offset % 16 if header.is_aligned else 0, what)
        return reader.array(count, dtype, what)

    table = section(header.states, CONST_STATE, "states")
    firsts = np.append(0, table["arcs"].cumsum(dtype=np.int64))
    if (firsts[:-1] != table["first"]).any():
        reader.fail("the FST's states do not follow its arcs. The file is damaged.", origin)
    finals = table["final"].copy()
    return Fst(header.start, finals, firsts, section(header.arcs, ARC, "arcs"), *rest)


def _read_vector_states(reader: Reader, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    finals, firsts, arcs = list[float](), [0], bytearray()
    # OpenFst writes -1 states to a pipe, when it cannot go back to count them.
    while reader.peek() if count == -1 else len(finals) < count:
        final, num_arcs = reader.unpack(_VECTOR_STATE, "a state")
        arcs += reader.array(num_arcs * ARC.itemsize, np.uint8, "arcs").data
        finals.append(final)
        firsts.append(firsts[-1] + num_arcs)
    return np.array(finals, np.float32), np.array(firsts), np.frombuffer(arcs, ARC)


def _read_text(reader: Reader) -> Fst:
    what = "an FST's line: from, to, input, output and cost, or a state and its cost"
    start, finals, sources, arcs = -1, {}, [], []
    reader.accept(b"\r")
    reader.accept(b"\n")
    while fields := (line := reader.line(what)).split():
        count = 4 if len(fields) > 2 else 1
        try:
            state, *arc_fields = numbers = [int(field) for field in fields[:count]]
            (cost,) = map(float, fields[count:] or [b"0"])
            in_range = min(numbers) >= 0 and max(numbers[:2]) < MAX_TEXT_STATES
            if len(numbers) != count or not in_range or max(numbers) >= 2**31:
                raise ValueError
        except ValueError:
            reader.expected(what, line + b"\n")
        start = state if start < 0 else start
        if arc_fields:
            next_state, ilabel, olabel = arc_fields
            sources.append(state)
            arcs.append((ilabel, olabel, cost, next_state))
        else:
            finals[state] = cost
    states = 1 + max([-1, *finals, *sources, *(arc[3] for arc in arcs)])
    final_costs = np.full(states, np.inf, np.float32)
    with np.errstate(over="ignore"):
        final_costs[list(finals)] = list(finals.values())
        records = np.array(arcs, ARC)
    return Fst.from_arcs(start, final_costs, sources, *(records[name] for name in ARC.names or ()))
