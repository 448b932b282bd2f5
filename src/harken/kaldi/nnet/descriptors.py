"""Descriptors: how a node's input is put together from other nodes at other times.

Each says where it is computable (`valid`), what it needs of its sources to give a span
(`wanted`), and how it makes that span's (batch, time, dim) frames (`read`).
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from harken.kaldi.nnet.times import ALWAYS, GraphError, Interval, Span, pick

Validity = Mapping[str, Interval]


class Frames(Protocol):
    """One run of a network, as descriptors see it.

    Attributes:
        reach: where each node is computable in the widest window, known before the run.
        moving: the inputs that are read at each frame's own time, in spite of `ReplaceIndex`.
    """

    reach: Validity
    moving: list[str] | None

    @property
    def validity(self) -> Validity:
        """Where each node is computable for each item of the batch."""

    def of_node(self, name: str, span: Span) -> Tensor: ...

    def times(self, span: Span) -> Tensor:
        """(1, time) int64."""

    def filled(self, value: float, span: Span, dim: int) -> Tensor: ...


class Descriptor:
    modulus = 1  # shifting the input by a multiple of this shifts the output alike

    def __init__(self, dim: int, *sources: "Descriptor") -> None:
        self.dim = dim
        self.sources = sources

    @property
    def needed(self) -> tuple["Descriptor", ...]:
        """The sources without which it is not computable."""
        return self.sources

    def valid(self, nodes: Validity) -> Interval:
        interval = ALWAYS
        for source in self.sources:
            interval = interval.meet(source.valid(nodes))
        return interval

    def wanted(self, span: Span, reach: Validity) -> Span:
        return span

    def read(self, frames: Frames, span: Span) -> Tensor:
        raise NotImplementedError

    def walk(self, *, needed_only: bool = False) -> Iterator["Descriptor"]:
        yield self
        for source in self.needed if needed_only else self.sources:
            yield from source.walk(needed_only=needed_only)

    def names(self, *, needed_only: bool = False) -> list[str]:
        """Of the nodes that it reads."""
        return [each.name for each in self.walk(needed_only=needed_only) if isinstance(each, Named)]

    def demands(self, span: Span, reach: Validity) -> Iterator[tuple["Descriptor", Span]]:
        """Itself and all below it, each with the span that is read of it."""
        yield self, span
        for source in self.sources:
            yield from source.demands(self.wanted(span, reach), reach)


class Named(Descriptor):
    def __init__(self, name: str, dim: int) -> None:
        super().__init__(dim)
        self.name = name

    def valid(self, nodes: Validity) -> Interval:
        return nodes[self.name]

    def read(self, frames: Frames, span: Span) -> Tensor:
        return frames.of_node(self.name, span)


class Const(Descriptor):
    def __init__(self, value: float, dim: int) -> None:
        super().__init__(dim)
        self.value = value

    def read(self, frames: Frames, span: Span) -> Tensor:
        return frames.filled(self.value, span, self.dim)


class Defined(Descriptor):
    """A mask of one column: whether `subject` is computable."""

    def __init__(self, subject: Descriptor) -> None:
        super().__init__(1)
        self.subject = subject

    def read(self, frames: Frames, span: Span) -> Tensor:
        times, (first, last) = frames.times(span), self.subject.valid(frames.validity)
        return ((times >= first) & (times <= last))[..., None]


class Phase(Descriptor):
    """The time modulo `modulus`, in one column."""

    def __init__(self, modulus: int) -> None:
        super().__init__(1)
        self.modulus = modulus

    def read(self, frames: Frames, span: Span) -> Tensor:
        return (frames.times(span) % self.modulus)[..., None]


class Combination(Descriptor):
    """A function of its sources' frames at the same time."""

    def __init__(
        self, function: Callable[..., Tensor], dim: int, *sources: Descriptor, **constants: float
    ) -> None:
        super().__init__(dim, *sources)
        self.function = function
        self.constants = constants

    def read(self, frames: Frames, span: Span) -> Tensor:
        operands = [source.read(frames, span) for source in self.sources]
        return self.function(*operands, **self.constants)


class Failover(Combination):
    def __init__(self, first: Descriptor, second: Descriptor) -> None:
        super().__init__(torch.where, same_dim(first, second), Defined(first), first, second)

    @property
    def needed(self) -> tuple[Descriptor, ...]:
        return self.sources[2:]

    def valid(self, nodes: Validity) -> Interval:
        _, first, second = self.sources
        fallback = second.valid(nodes)
        # In a recurrence, `first` is an earlier result of this very node.
        if fallback.is_endless or not all(name in nodes for name in first.names()):
            return fallback
        return fallback.join(first.valid(nodes))


class Switch(Combination):
    """Each source in turn."""

    def __init__(self, *sources: Descriptor) -> None:
        super().__init__(_choose, same_dim(*sources), Phase(len(sources)), *sources)

    def is_ragged(self, nodes: Validity) -> bool:
        """Whether it is computable at only some times near an edge, which no interval tells."""
        return len({source.valid(nodes) for source in self.sources[1:]}) > 1


class Offset(Descriptor):
    def __init__(self, source: Descriptor, by: int) -> None:
        super().__init__(source.dim, source)
        self.by = by

    def valid(self, nodes: Validity) -> Interval:
        return super().valid(nodes).widened(self.by, -self.by)

    def wanted(self, span: Span, reach: Validity) -> Span:
        return span.shifted(self.by)

    def read(self, frames: Frames, span: Span) -> Tensor:
        return self.sources[0].read(frames, self.wanted(span, frames.reach))


class AtTime(Offset):
    """`ReplaceIndex`: the source at one fixed time."""

    def wanted(self, span: Span, reach: Validity) -> Span:
        return Span(self.by, 0)

    def read(self, frames: Frames, span: Span) -> Tensor:
        if self.names() == frames.moving:
            return self.sources[0].read(frames, span)
        return super().read(frames, span).expand(-1, frames.times(span).shape[1], -1)


class Taps(NamedTuple):
    """Frames at even offsets, not copied: tap k of time t is `frames[:, t * stride + k * gap]`."""

    frames: Tensor
    stride: int
    gap: int


class EvenOffsets(Descriptor):
    """The source at each of the `offsets`, for a convolution. It gives `Taps`, not a tensor."""

    def __init__(self, source: Descriptor, offsets: range) -> None:
        super().__init__(source.dim * len(offsets), source)
        self.offsets = offsets

    def valid(self, nodes: Validity) -> Interval:
        return super().valid(nodes).widened(self.offsets[0], -self.offsets[-1])

    def wanted(self, span: Span, reach: Validity) -> Span:
        first, last = span.first + self.offsets[0], span.last + self.offsets[-1]
        return Span.covering(first, last, math.gcd(span.stride, self.offsets.step))

    def read(self, frames: Frames, span: Span) -> Any:
        wanted = self.wanted(span, frames.reach)
        values, gap = self.sources[0].read(frames, wanted), self.offsets.step // wanted.stride
        if not span.stride:
            return Taps(values[:, : gap * (len(self.offsets) - 1) + 1], 1, gap)
        # A span is never shorter than the width, which may add frames, but less than a stride.
        return Taps(values, span.stride // wanted.stride, gap)


class Round(Descriptor):
    def __init__(self, source: Descriptor, modulus: int) -> None:
        super().__init__(source.dim, source)
        self.modulus = modulus

    def _down(self, time: int) -> int:
        return time - time % self.modulus

    def valid(self, nodes: Validity) -> Interval:
        first, last = super().valid(nodes)
        return Interval(self._down(first + self.modulus - 1), self._down(last) + self.modulus - 1)

    def _is_aligned(self, span: Span) -> bool:
        return span.stride % self.modulus == 0

    def wanted(self, span: Span, reach: Validity) -> Span:
        if self._is_aligned(span):
            return span._replace(first=self._down(span.first))
        return Span.covering(self._down(span.first), self._down(span.last), self.modulus)

    def read(self, frames: Frames, span: Span) -> Tensor:
        wanted = self.wanted(span, frames.reach)
        values = self.sources[0].read(frames, wanted)
        if self._is_aligned(span):
            return values
        return pick(values, (frames.times(span) - wanted.first) // self.modulus)


class Nearest(Descriptor):
    """An offset that stops at the source's first and last frames, as in nnet1."""

    def __init__(self, source: Descriptor, by: int) -> None:
        super().__init__(source.dim, source)
        self.by = by

    def wanted(self, span: Span, reach: Validity) -> Span:
        return Span.covering(*self.valid(reach), 1)

    def read(self, frames: Frames, span: Span) -> Tensor:
        wanted, (first, last) = self.wanted(span, frames.reach), self.valid(frames.validity)
        times = (frames.times(span) + self.by).clamp(first, last)
        return pick(self.sources[0].read(frames, wanted), times - wanted.first)


class WindowSum(Descriptor):
    """The sum of the source's computable frames from `start` to `stop` away, `step` apart."""

    def __init__(self, source: Descriptor, start: int, stop: int, step: int) -> None:
        super().__init__(source.dim, source)
        self.start, self.stop, self.step = start, stop - (stop - start) % step, step

    def valid(self, nodes: Validity) -> Interval:
        return super().valid(nodes).widened(self.stop, -self.start)

    def wanted(self, span: Span, reach: Validity) -> Span:
        if span.stride % self.step:
            raise GraphError(f"statistics exist every {self.step} frames only; use Round()")
        wide = Span.covering(span.first + self.start, span.last + self.stop, self.step)
        return wide.within(self.sources[0].valid(reach))

    def read(self, frames: Frames, span: Span) -> Tensor:
        wanted = self.wanted(span, frames.reach)
        values = if_defined(self.sources[0]).read(frames, wanted)
        # Differences of long running sums need double precision.
        totals = torch.nn.functional.pad(values.double().cumsum(1), (0, 0, 1, 0))
        places = (frames.times(span) + self.start - wanted.first) // self.step
        ends = places + (self.stop - self.start) // self.step + 1
        before, after = (pick(totals, each.clamp(0, values.shape[1])) for each in (places, ends))
        return (after - before).to(values.dtype)


def same_dim(*sources: Descriptor) -> int:
    if len(dims := [source.dim for source in sources]) != dims.count(dims[0]):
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
        # A TDNN-F's bypass in one pass over the frames.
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


def modulus_of(descriptor: Descriptor) -> int:
    return math.lcm(*(each.modulus for each in descriptor.walk()))
