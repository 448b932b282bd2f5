"""Which frames of a node are computed, and which of them Kaldi would call computable.

Time 0 is the first output of an utterance or chunk, and its outputs end before time `width`. A
span's first time is a constant and its last is `width` plus a constant. So one plan serves every
length, and one span is cut from another by a fixed slice, which ONNX can follow.
"""

import math
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

FOREVER = 2**40


class GraphError(Exception):
    """A network that cannot be computed. Whoever knows the file adds its name."""


class Interval(NamedTuple):
    """Times, with both ends included: integers when planning, or (batch, 1) tensors."""

    first: Any
    last: Any

    def widened(self, before: int, after: int) -> "Interval":
        if not (before or after):
            return self
        return Interval(self.first - before, self.last + after)

    def meet(self, other: "Interval") -> "Interval":
        return Interval(_larger(self.first, other.first), _smaller(self.last, other.last))

    def join(self, other: "Interval") -> "Interval":
        return Interval(_smaller(self.first, other.first), _larger(self.last, other.last))

    @property
    def is_endless(self) -> bool:
        return isinstance(self.first, int) and self.first < -FOREVER // 2


ALWAYS = Interval(-FOREVER, FOREVER)


def _larger(a: Any, b: Any) -> Any:
    return _extreme(a, b, max, "min")


def _smaller(a: Any, b: Any) -> Any:
    return _extreme(a, b, min, "max")


def _extreme(a: Any, b: Any, of_numbers: Any, bound: str) -> Any:
    a, b = (a, b) if torch.is_tensor(a) else (b, a)
    if not torch.is_tensor(a):
        return of_numbers(a, b)
    if not torch.is_tensor(b) and abs(b) > FOREVER // 2:
        return b if of_numbers(b, 0) else a
    return a if a is b else a.clamp(**{bound: b})


class Span(NamedTuple):
    """The `width // stride + extra` times from `first` on. A stride of 0 means `first` alone."""

    first: int
    stride: int
    extra: int = 0

    @classmethod
    def covering(cls, first: int, last: int, stride: int) -> Self:
        """From `first` to `width + last` or further: no span is shorter than the width."""
        return cls(first, stride, max(0, (last - first) // stride + 1) if stride else 0)

    @property
    def last(self) -> int:
        """Counted from `width`."""
        return self.first + (self.extra - 1) * (self.stride or 1)

    def shifted(self, by: int) -> Self:
        return self._replace(first=self.first + by)

    def union(self, other: "Span") -> "Span":
        stride = math.gcd(self.stride, other.stride, self.first - other.first)
        return Span.covering(min(self.first, other.first), max(self.last, other.last), stride)

    def within(self, bounds: Interval) -> "Span":
        """Without the times outside `bounds`, whose end is counted from `width` too."""
        if not self.stride:
            return self
        first = max(self.first, bounds.first + (self.first - bounds.first) % self.stride)
        return Span.covering(first, min(self.last, bounds.last), self.stride)

    def count(self, width: int) -> int:
        return width // self.stride + self.extra if self.stride else 1

    def cut(self, frames: Tensor, part: "Span") -> Tensor:
        """From this span's (batch, time, dim) frames, those of `part`; zeros where it has none."""
        if part == self:
            return frames
        if not part.stride:
            return self.cut(frames, Span(part.first, self.stride))[:, :1]
        start, step = (part.first - self.first) // self.stride, part.stride // self.stride
        after = self.extra - 1 - start - step * (part.extra - 1)
        if min(start, after) < 0:
            frames = torch.nn.functional.pad(frames, (0, 0, max(-start, 0), max(-after, 0)))
        return frames[:, max(start, 0) : -after if after > 0 else None : step]


def pick(frames: Tensor, places: Tensor) -> Tensor:
    """Of each (time, dim) item of a batch, the frames at its row of (batch or 1, n) `places`."""
    batch, time, _ = frames.shape
    starts = torch.arange(batch, device=frames.device)[:, None] * time
    return torch.nn.functional.embedding(starts + places, frames.flatten(0, 1))
