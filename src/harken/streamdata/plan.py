"""An epoch's batches, fixed by the index, the seed and the epoch alone.

The shards are shuffled and taken a window at a time. Their summaries say how many batches each
window has, so all batches are numbered before any table is read. Each rank takes a range of those
numbers. What is left at any moment is a few ranges, which any number of ranks can share anew.
"""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from harken.corpus.utterance import Packed
from harken.errors import ConfigError
from harken.shards.index import Entry, Shard, ShardFile, duration_bin
from harken.streamdata.batching import BatchLimits, count_batches, fill_batches
from harken.streamdata.stage import random_stream

Ranges = list[tuple[int, int]]  # (start, stop) ranges of batch numbers


class Item(NamedTuple):
    """A planned utterance. `repeat` numbers its copies in an epoch, if its weight is over 1."""

    packed: Packed
    repeat: int


class _ShardPart(NamedTuple):
    """A whole shard, or its utterances at `indices` when sorted by duration bin."""

    shard: Shard
    repeat: int
    indices: np.ndarray | None = None

    def bin_counts(self) -> Sequence[int]:
        counts = self.shard.bin_counts
        if self.indices is None:
            return counts
        return np.bincount(np.repeat(np.arange(len(counts)), counts)[self.indices]).tolist()

    def entries(self) -> list[Entry]:
        entries = self.shard.entries()
        if self.indices is None:
            return entries
        entries.sort(key=lambda entry: duration_bin(entry.duration))
        return [entries[index] for index in self.indices]


def _weighted_parts(shards: Sequence[Shard], weight: float, epoch: int) -> Iterator[_ShardPart]:
    """Yield the corpus `weight` times. A fraction takes the next part of it in each epoch."""
    fraction, repeats = math.modf(weight)
    for repeat in range(int(repeats)):
        yield from (_ShardPart(shard, repeat) for shard in shards)
    if not (fraction and shards):
        return
    total = sum(shard.utterances for shard in shards)
    start, stop = (round(each * fraction * total) for each in (epoch, epoch + 1))
    position = start - start % total
    for number in itertools.cycle(random_stream("fraction").permutation(len(shards)).tolist()):
        if position >= stop:
            return
        shard, count = shards[number], shards[number].utterances
        first, last = max(0, start - position), min(count, stop - position)
        if last - first == count:
            yield _ShardPart(shard, int(repeats))
        elif first < last:
            order = random_stream("places", number).permutation(count)
            yield _ShardPart(shard, int(repeats), order[first:last])
        position += count


class EpochPlan:
    """The batches of an epoch, in which each corpus comes as many times as its weight says.

    Args:
        seed: None gives the same order in every epoch.
        ranks: the number of batches is rounded up to a multiple of it, given enough utterances.
    """

    def __init__(
        self,
        corpora: Sequence[tuple[Sequence[Shard], float]],
        limits: BatchLimits,
        window_shards: int,
        seed: int | None,
        epoch: int,
        ranks: int = 1,
    ) -> None:
        self._limits, self._seed, self._epoch = limits, seed, epoch
        fraction_epoch = 0 if seed is None else epoch
        parts = [part for corpus in corpora for part in _weighted_parts(*corpus, fraction_epoch)]
        if not parts:
            raise ConfigError("The epoch holds no utterance. Give shards, and weights above 0.")
        if seed is not None:
            parts = [parts[i] for i in random_stream(seed, epoch).permutation(len(parts))]
        # Windows of nearly equal size, and one for each rank where the shards allow.
        count = max(math.ceil(len(parts) / window_shards), min(ranks, len(parts)))
        self._windows = [parts[start::count] for start in range(count)]
        histograms = [
            [(part.shard.first_bin, part.bin_counts()) for part in window]
            for window in self._windows
        ]
        steps = [count_batches(window, limits) for window in histograms]
        missing = -sum(steps) % ranks
        for number, window in enumerate(histograms):
            if not missing:
                break
            extra = min(missing, sum(sum(counts) for _, counts in window) - steps[number])
            steps[number] += extra
            missing -= extra
        self._starts = [0, *itertools.accumulate(steps)]

    def __len__(self) -> int:
        return self._starts[-1]

    def windows(self, ranges: Ranges) -> list[tuple[int, int, int]]:
        """Return (window, start, stop) for those batches, counted within each window."""
        spans = []
        for start, stop in ranges:
            while start < stop:
                number = bisect.bisect_right(self._starts, start) - 1
                first, end = self._starts[number], min(stop, self._starts[number + 1])
                spans.append((number, start - first, end - first))
                start = end
        return spans

    def files(self, window: int) -> list[ShardFile]:
        return [part.shard.file for part in self._windows[window]]

    def batches(self, window: int) -> list[list[Item]]:
        """Return the batches of one window, reading only that window's tables."""
        items = [
            Item(Packed(part.shard.file, entry), part.repeat)
            for part in self._windows[window]
            for entry in part.entries()
        ]
        durations = np.array([item.packed.entry.duration for item in items])
        random = None if self._seed is None else random_stream(self._seed, self._epoch, window)
        steps = self._starts[window + 1] - self._starts[window]
        groups = fill_batches(durations, steps, self._limits, random)
        return [[items[index] for index in group] for group in groups]


def count(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges)


def rank_share(ranges: Ranges, rank: int, ranks: int, done: int = 0) -> Ranges:
    """Return one rank's part of the batches, without the first `done` of them."""
    total, part = count(ranges), []
    first, last = rank * total // ranks + done, (rank + 1) * total // ranks
    for start, stop in ranges:
        low, high = max(start, start + first), min(stop, start + last)
        if low < high:
            part.append((low, high))
        first, last = first - (stop - start), last - (stop - start)
    return part
