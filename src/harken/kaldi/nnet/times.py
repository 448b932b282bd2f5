"""Which frames of a node are computed, and which of them Kaldi would call computable.

Time 0 is the first output of an utterance or chunk, and its outputs end before time `width`. A
span's first time is a constant and its last is `width` plus a constant. So one plan serves every
length, and one span is cut from another by a fixed slice, which ONNX can follow.
"""

import math
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

_INFINITY = 2**40


class Interval(NamedTuple):
    """Times, with both ends included: integers when planning, or (batch, 1) tensors."""

    first: Any
    last: Any

    def widened(self, before: int, after: int) -> "Interval":
        if not (before or after):
            return self
        return Interval(self.first - before, self.last + after)

    def intersection(self, other: "Interval") -> "Interval":
        return Interval(_maximum(self.first, other.first), _minimum(self.last, other.last))

    def hull(self, other: "Interval") -> "Interval":
        return Interval(_minimum(self.first, other.first), _maximum(self.last, other.last))

    @property
    def is_unbounded(self) -> bool:
        return isinstance(self.first, int) and self.first < -_INFINITY // 2


ALL_TIMES = Interval(-_INFINITY, _INFINITY)


def _maximum(a: Any, b: Any) -> Any:
    return _extreme(a, b, max, "min")


def _minimum(a: Any, b: Any) -> Any:
    return _extreme(a, b, min, "max")


def _extreme(a: Any, b: Any, choose: Any, bound: str) -> Any:
    """Take the maximum or minimum of integers or tensors. An infinite bound stays an integer."""
    a, b = (a, b) if torch.is_tensor(a) else (b, a)
    if not torch.is_tensor(a):
        return choose(a, b)
    if not torch.is_tensor(b) and abs(b) > _INFINITY // 2:
        return b if choose(b, 0) else a
    return a if a is b else a.clamp(**{bound: b})


class Span(NamedTuple):
    """The `width // stride + extra` times from `first` on. A stride of 0 means `first` alone."""

    first: int
    stride: int
    extra: int = 0

    @classmethod
    def covering(cls, first: int, last: int, stride: int) -> Self:
        """Return a span from `first` to at least `width + last`, and no shorter than the width."""
        return cls(first, stride, max(0, (last - first) // stride + 1) if stride else 0)

    @property
    def last(self) -> int:
        """The last time, counted from `width`."""
        return self.first + (self.extra - 1) * (self.stride or 1)

    def shifted(self, offset: int) -> Self:
        return self._replace(first=self.first + offset)

    def union(self, other: "Span") -> "Span":
        stride = math.gcd(self.stride, other.stride, self.first - other.first)
        return Span.covering(min(self.first, other.first), max(self.last, other.last), stride)

    def within(self, bounds: Interval) -> "Span":
        """Drop the times outside `bounds`, whose last time is also counted from `width`."""
        if not self.stride:
            return self
        first = max(self.first, bounds.first + (self.first - bounds.first) % self.stride)
        return Span.covering(first, min(self.last, bounds.last), self.stride)

    def count(self, width: int) -> int:
        return width // self.stride + self.extra if self.stride else 1

    def cut(self, frames: Tensor, part: "Span") -> Tensor:
        """Slice `part` from this span's (batch, time, dim) frames, with zeros outside the span."""
        if part == self:
            return frames
        if not part.stride:
            return self.cut(frames, Span(part.first, self.stride))[:, :1]
        start, step = (part.first - self.first) // self.stride, part.stride // self.stride
        after = self.extra - 1 - start - step * (part.extra - 1)
        if min(start, after) < 0:
            frames = torch.nn.functional.pad(frames, (0, 0, max(-start, 0), max(-after, 0)))
        return frames[:, max(start, 0) : -after if after > 0 else None : step]


def gather_frames(frames: Tensor, indices: Tensor) -> Tensor:
    """Gather frames from (batch, time, dim) at (batch or 1, n) time `indices`."""
    batch, time, _ = frames.shape
    starts = torch.arange(batch, device=frames.device)[:, None] * time
    return torch.nn.functional.embedding(starts + indices, frames.flatten(0, 1))
