"""Descriptors: how a node's input is put together from other nodes at other times.

Each says at which times it is `computable`, which `source_span` it needs to produce a span, and how
to `read` that span's (batch, time, dim) frames.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from harken.kaldi.nnet import GraphError
from harken.kaldi.nnet.times import ALL_TIMES, Interval, Span, gather_frames

Intervals = Mapping[str, Interval]


class Computer(Protocol):
    """One forward pass of a network, as descriptors see it.

    Attributes:
        bounds: where each node is computable in the widest input window, known before the pass.
        per_frame_inputs: the inputs that are read at each frame's time, in spite of `ReplaceIndex`.
    """

    bounds: Intervals
    per_frame_inputs: list[str] | None

    @property
    def computable_times(self) -> Intervals:
        """Where each node is computable for each item of the batch."""

    def read_node(self, name: str, span: Span) -> Tensor: ...

    def times(self, span: Span) -> Tensor:
        """Return the times of a span, as (1, time) int64."""

    def constant(self, value: float, span: Span, dim: int) -> Tensor: ...


class Descriptor:
    modulus = 1  # as in Kaldi: the output is invariant to time shifts by multiples of this

    def __init__(self, dim: int, *sources: "Descriptor") -> None:
        self.dim = dim
        self.sources = sources

    @property
    def required_sources(self) -> tuple["Descriptor", ...]:
        """The sources without which it is not computable."""
        return self.sources

    def computable(self, nodes: Intervals) -> Interval:
        interval = ALL_TIMES
        for source in self.sources:
            interval = interval.intersection(source.computable(nodes))
        return interval

    def source_span(self, span: Span, bounds: Intervals) -> Span:
        return span

    def read(self, computer: Computer, span: Span) -> Tensor:
        raise NotImplementedError

    def walk(self, *, required: bool = False) -> Iterator["Descriptor"]:
        yield self
        for source in self.required_sources if required else self.sources:
            yield from source.walk(required=required)

    def names(self, *, required: bool = False) -> list[str]:
        """Return the names of the nodes that it reads, or only of the `required` ones."""
        return [part.name for part in self.walk(required=required) if isinstance(part, NodeRef)]

    def requests(self, span: Span, bounds: Intervals) -> Iterator[tuple["Descriptor", Span]]:
        """Yield this descriptor and all below it, each with the span that is read from it."""
        yield self, span
        for source in self.sources:
            yield from source.requests(self.source_span(span, bounds), bounds)


class NodeRef(Descriptor):
    def __init__(self, name: str, dim: int) -> None:
        super().__init__(dim)
        self.name = name

    def computable(self, nodes: Intervals) -> Interval:
        return nodes[self.name]

    def read(self, computer: Computer, span: Span) -> Tensor:
        return computer.read_node(self.name, span)


class Const(Descriptor):
    def __init__(self, value: float, dim: int) -> None:
        super().__init__(dim)
        self.value = value

    def read(self, computer: Computer, span: Span) -> Tensor:
        return computer.constant(self.value, span, self.dim)


class IsComputable(Descriptor):
    """A mask of one column, which is true where `subject` is computable."""

    def __init__(self, subject: Descriptor) -> None:
        super().__init__(1)
        self.subject = subject

    def read(self, computer: Computer, span: Span) -> Tensor:
        times = computer.times(span)
        first, last = self.subject.computable(computer.computable_times)
        return ((times >= first) & (times <= last))[..., None]


class Phase(Descriptor):
    """The time modulo `modulus`, in one column."""

    def __init__(self, modulus: int) -> None:
        super().__init__(1)
        self.modulus = modulus

    def read(self, computer: Computer, span: Span) -> Tensor:
        return (computer.times(span) % self.modulus)[..., None]


class Combination(Descriptor):
    """A function of its sources' frames at the same time."""

    def __init__(
        self, function: Callable[..., Tensor], dim: int, *sources: Descriptor, **constants: float
    ) -> None:
        super().__init__(dim, *sources)
        self.function = function
        self.constants = constants

    def read(self, computer: Computer, span: Span) -> Tensor:
        operands = [source.read(computer, span) for source in self.sources]
        return self.function(*operands, **self.constants)


class Failover(Combination):
    def __init__(self, first: Descriptor, second: Descriptor) -> None:
        super().__init__(torch.where, same_dim(first, second), IsComputable(first), first, second)

    @property
    def required_sources(self) -> tuple[Descriptor, ...]:
        return self.sources[2:]

    def computable(self, nodes: Intervals) -> Interval:
        _, first, second = self.sources
        fallback = second.computable(nodes)
        # In a recurrence, `first` is an earlier result of this very node.
        if fallback.is_unbounded or not all(name in nodes for name in first.names()):
            return fallback
        return fallback.hull(first.computable(nodes))


class Switch(Combination):
    """Takes each time's frame from the source whose index is the time modulo their number."""

    def __init__(self, *sources: Descriptor) -> None:
        super().__init__(_choose, same_dim(*sources), Phase(len(sources)), *sources)

    def has_gaps(self, nodes: Intervals) -> bool:
        """Whether the sources differ in context, so that the computable times have gaps."""
        return len({source.computable(nodes) for source in self.sources[1:]}) > 1


class Offset(Descriptor):
    def __init__(self, source: Descriptor, offset: int) -> None:
        super().__init__(source.dim, source)
        self.offset = offset

    def computable(self, nodes: Intervals) -> Interval:
        return super().computable(nodes).widened(self.offset, -self.offset)

    def source_span(self, span: Span, bounds: Intervals) -> Span:
        return span.shifted(self.offset)

    def read(self, computer: Computer, span: Span) -> Tensor:
        return self.sources[0].read(computer, self.source_span(span, computer.bounds))


class ReplaceIndex(Offset):
    """The source at one fixed time, repeated for every frame."""

    def source_span(self, span: Span, bounds: Intervals) -> Span:
        return Span(self.offset, 0)

    def read(self, computer: Computer, span: Span) -> Tensor:
        if self.names() == computer.per_frame_inputs:
            return self.sources[0].read(computer, span)
        return super().read(computer, span).expand(-1, computer.times(span).shape[1], -1)


class Taps(NamedTuple):
    """A convolution's input. Tap k of time t is `frames[:, t * stride + k * dilation]`."""

    frames: Tensor
    stride: int
    dilation: int


class EvenOffsets(Descriptor):
    """The source at evenly spaced `offsets`. It gives `Taps`, so that no frames are copied."""

    def __init__(self, source: Descriptor, offsets: range) -> None:
        super().__init__(source.dim * len(offsets), source)
        self.offsets = offsets

    def computable(self, nodes: Intervals) -> Interval:
        return super().computable(nodes).widened(self.offsets[0], -self.offsets[-1])

    def source_span(self, span: Span, bounds: Intervals) -> Span:
        first, last = span.first + self.offsets[0], span.last + self.offsets[-1]
        return Span.covering(first, last, math.gcd(span.stride, self.offsets.step))

    def read(self, computer: Computer, span: Span) -> Any:
        in_span = self.source_span(span, computer.bounds)
        values = self.sources[0].read(computer, in_span)
        dilation = self.offsets.step // in_span.stride
        if not span.stride:
            return Taps(values[:, : dilation * (len(self.offsets) - 1) + 1], 1, dilation)
        # Spans cover at least the width, which may add frames at the end, but fewer than a stride.
        return Taps(values, span.stride // in_span.stride, dilation)


class Round(Descriptor):
    def __init__(self, source: Descriptor, modulus: int) -> None:
        super().__init__(source.dim, source)
        self.modulus = modulus

    def _floor(self, time: int) -> int:
        return time - time % self.modulus

    def computable(self, nodes: Intervals) -> Interval:
        first, last = super().computable(nodes)
        return Interval(self._floor(first + self.modulus - 1), self._floor(last) + self.modulus - 1)

    def _is_aligned(self, span: Span) -> bool:
        return span.stride % self.modulus == 0

    def source_span(self, span: Span, bounds: Intervals) -> Span:
        if self._is_aligned(span):
            return span._replace(first=self._floor(span.first))
        return Span.covering(self._floor(span.first), self._floor(span.last), self.modulus)

    def read(self, computer: Computer, span: Span) -> Tensor:
        in_span = self.source_span(span, computer.bounds)
        values = self.sources[0].read(computer, in_span)
        if self._is_aligned(span):
            return values
        return gather_frames(values, (computer.times(span) - in_span.first) // self.modulus)


class ClampedOffset(Descriptor):
    """A time offset that is clamped to the source's first and last frames, as in nnet1."""

    def __init__(self, source: Descriptor, offset: int) -> None:
        super().__init__(source.dim, source)
        self.offset = offset

    def source_span(self, span: Span, bounds: Intervals) -> Span:
        return Span.covering(*self.computable(bounds), 1)

    def read(self, computer: Computer, span: Span) -> Tensor:
        in_span = self.source_span(span, computer.bounds)
        first, last = self.computable(computer.computable_times)
        times = (computer.times(span) + self.offset).clamp(first, last)
        return gather_frames(self.sources[0].read(computer, in_span), times - in_span.first)


class WindowSum(Descriptor):
    """The sum of the source's computable frames at the offsets `start` to `stop`, `step` apart."""

    def __init__(self, source: Descriptor, start: int, stop: int, step: int) -> None:
        super().__init__(source.dim, source)
        self.start, self.stop, self.step = start, stop - (stop - start) % step, step

    def computable(self, nodes: Intervals) -> Interval:
        return super().computable(nodes).widened(self.stop, -self.start)

    def source_span(self, span: Span, bounds: Intervals) -> Span:
        if span.stride % self.step:
            raise GraphError(f"statistics exist every {self.step} frames only; use Round()")
        wide = Span.covering(span.first + self.start, span.last + self.stop, self.step)
        return wide.within(self.sources[0].computable(bounds))

    def read(self, computer: Computer, span: Span) -> Tensor:
        in_span = self.source_span(span, computer.bounds)
        values = if_defined(self.sources[0]).read(computer, in_span)
        # Differences of long running sums need double precision.
        totals = torch.nn.functional.pad(values.double().cumsum(1), (0, 0, 1, 0))
        starts = (computer.times(span) + self.start - in_span.first) // self.step
        ends = starts + (self.stop - self.start) // self.step + 1
        before = gather_frames(totals, starts.clamp(0, values.shape[1]))
        return (gather_frames(totals, ends.clamp(0, values.shape[1])) - before).to(values.dtype)


def same_dim(*sources: Descriptor) -> int:
    dims = [source.dim for source in sources]
    if len(set(dims)) > 1:
        raise GraphError(f"the dimensions {dims} should be equal")
    return dims[0]


def join(*parts: Tensor) -> Tensor:
    return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


def _columns(frames: Tensor, start: int, stop: int) -> Tensor:
    return frames[..., start:stop]


def _choose(phase: Tensor, chosen: Tensor, *others: Tensor) -> Tensor:
    for number, other in enumerate(others, 1):
        chosen = torch.where(phase == number, other, chosen)
    return chosen


def append(*sources: Descriptor) -> Descriptor:
    dim = sum(source.dim for source in sources)
    return Combination(join, dim, *sources) if len(sources) > 1 else sources[0]


def add(first: Descriptor, second: Descriptor) -> Descriptor:
    if isinstance(first, Combination) and first.function is torch.mul:
        # Fuse the scaling and the sum of a TDNN-F's bypass connection.
        (scaled,), factor = first.sources, first.constants["other"]
        return Combination(torch.add, same_dim(first, second), second, scaled, alpha=factor)
    return Combination(torch.add, same_dim(first, second), first, second)


def scale(factor: float, source: Descriptor) -> Descriptor:
    return Combination(torch.mul, source.dim, source, other=factor)


def columns(source: Descriptor, start: int, dim: int) -> Descriptor:
    if not 0 <= start < start + dim <= source.dim:
        raise GraphError(f"{dim} columns from {start} on are not among the {source.dim} there")
    return Combination(_columns, dim, source, start=start, stop=start + dim)


def if_defined(source: Descriptor) -> Descriptor:
    return Failover(source, Const(0.0, source.dim))
