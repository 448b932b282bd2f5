"""Stages that drop, reorder and group items without changing them."""

import itertools
import random as python_random
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TextIO

import numpy as np
from more_itertools import chunked
from torch import Tensor

from harken.errors import ConfigError
from harken.streamdata.handlers import Handler
from harken.streamdata.stage import EpochAware, PipelineStage, Sample, pipelinefilter


@pipelinefilter
def select(source: Iterable[Any], predicate: Callable[[Any], object]) -> Iterator[Any]:
    """Keep the items for which `predicate` is true."""
    return filter(predicate, source)


@pipelinefilter
def slice(source: Iterable[Any], *bounds: int | None) -> Iterator[Any]:
    """Take a slice of the stream, with the arguments of `itertools.islice`."""
    return itertools.islice(source, *bounds)


@pipelinefilter
def placeholder(source: Iterable[Any]) -> Iterator[Any]:
    """Pass every item on unchanged."""
    return iter(source)


@pipelinefilter
def info(
    source: Iterable[Any],
    fmt: str | None = None,
    n: int = 3,
    every: int = -1,
    width: int = 50,
    stream: TextIO | None = None,
    name: str = "",
) -> Iterator[Any]:
    """Print the first `n` samples and each `every`-th, to standard error by default."""
    for count, sample in enumerate(source, 1):
        if count <= n or (every > 0 and count % every == 0):
            fields = sample if isinstance(sample, dict) else {"item": sample}
            lines = [f"{key} {repr(value)[:width]}" for key, value in fields.items()]
            lines = [fmt.format(**fields)] if fmt else lines
            print(f"--- {name}", *lines, sep="\n", file=stream or sys.stderr)
        yield sample


def _buffer_shuffle(
    source: Iterable[Any], size: int, initial: int, uniform: Callable[[], float]
) -> Iterator[Any]:
    buffer: list[Any] = []

    def pick() -> Any:
        index = int(uniform() * len(buffer))
        buffer[index], buffer[-1] = buffer[-1], buffer[index]
        return buffer.pop()

    for count, item in enumerate(source, 1):
        buffer.append(item)
        # From `initial` on, every second item is kept back until the buffer is full.
        if len(buffer) >= size or (count >= initial and (count - initial) % 2 == 0):
            yield pick()
    while buffer:
        yield pick()


class detshuffle(EpochAware, PipelineStage):
    """Shuffle through a buffer, in an order fixed by the seed, epoch, rank and worker.

    Output starts once `initial` items have been read. The first pass is epoch `epoch + 1`.
    """

    def __init__(
        self, bufsize: int = 1000, initial: int = 100, seed: int = 0, epoch: int = -1
    ) -> None:
        super().__init__(seed, epoch + 1)
        self.bufsize, self.initial = bufsize, initial

    def run(self, source: Iterable[Any]) -> Iterator[Any]:
        return _buffer_shuffle(source, self.bufsize, self.initial, self._next_random().random)


class shuffle(detshuffle):
    """Shuffle like `detshuffle` with seed 0, or by the generator `rng`. `handler` is unused."""

    def __init__(
        self,
        bufsize: int = 1000,
        initial: int = 100,
        rng: python_random.Random | np.random.Generator | None = None,
        handler: Handler | None = None,
    ) -> None:
        super().__init__(bufsize, initial)
        self.rng = rng

    def run(self, source: Iterable[Any]) -> Iterator[Any]:
        if self.rng is None:
            return super().run(source)
        return _buffer_shuffle(source, self.bufsize, self.initial, self.rng.random)


class rsample(EpochAware, PipelineStage):
    """Keep each item with probability `p`, by draws that the seed and the epoch fix."""

    def __init__(self, p: float = 0.5, seed: int = 0) -> None:
        super().__init__(seed)
        self.p = p

    def run(self, source: Iterable[Any]) -> Iterator[Any]:
        random = self._next_random()
        return (item for item in source if random.random() < self.p)


class seeded(EpochAware, PipelineStage):
    """Fix the draws of later augmentation stages by the seed, the epoch and the sample's key.

    `ShardLoader` and `WebDataset(seed=...)` do this themselves. Without it, every run differs.
    """

    def run(self, source: Iterable[Sample]) -> Iterator[Sample]:
        seed = {"__seed__": (self.seed, self._epochs.advance())}
        return (sample | seed for sample in source)


class _SampleList(list[Any]):
    """A batch of samples, which `unbatched` must tell from PyTorch's plain list of columns."""


def _groups(source: Iterable[Any], size: int) -> Iterator[list[Any]]:
    if size < 1:
        raise ConfigError(f"A group of {size} would lose every sample. Give 1 or more.")
    return chunked(source, size)


@pipelinefilter
def batched(source: Iterable[Any], batch_size: int = 16) -> Iterator[list[Any]]:
    """Group samples into lists of `batch_size`. The last list may be shorter."""
    return (_SampleList(group) for group in _groups(source, batch_size))


@pipelinefilter
def dynamic_batched(
    source: Iterable[Sample], max_frames_in_batch: int = 12000
) -> Iterator[list[Sample]]:
    """Group samples into lists by a limit on padded `feat` frames. A longer one goes alone."""
    batch, longest = _SampleList(), 0
    for sample in source:
        longest = max(longest, len(sample["feat"]))
        if batch and longest * (len(batch) + 1) > max_frames_in_batch:
            yield batch
            batch, longest = _SampleList(), len(sample["feat"])
        batch.append(sample)
    if batch:
        yield batch


@pipelinefilter
def unbatched(source: Iterable[Any]) -> Iterator[Any]:
    """Split batches into samples. A batch is a list, or a tuple or dictionary of columns."""
    for batch in source:
        if isinstance(batch, dict):
            rows = zip(*batch.values(), strict=True)
            yield from (dict(zip(batch, row, strict=True)) for row in rows)
            continue
        collated = type(batch) is list and any(isinstance(column, Tensor) for column in batch)
        yield from zip(*batch, strict=True) if isinstance(batch, tuple) or collated else batch


@pipelinefilter
def sort(source: Iterable[Sample], sort_size: int = 500) -> Iterator[Sample]:
    """Sort each block of `sort_size` samples by the length of `feat`, shortest first."""
    for block in _groups(source, sort_size):
        yield from sorted(block, key=lambda sample: len(sample["feat"]))
