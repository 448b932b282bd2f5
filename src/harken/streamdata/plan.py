"""An epoch's batches, fixed by the index, the seed and the epoch alone.

The shards are shuffled and taken a window at a time. Their summaries say how many batches each
window has, so all the batches have numbers before any table is read. A rank takes a run of those
numbers, and what is left at any moment is a few runs, which any number of ranks can share anew.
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
from harken.streamdata.seeds import random_stream

Runs = list[tuple[int, int]]  # batch numbers, each from a start up to a stop


class Item(NamedTuple):
    """`lap` tells apart the times that a weight repeats an utterance in one epoch."""

    packed: Packed
    lap: int


class _Piece(NamedTuple):
    """A shard, or the utterances at `places` when it is sorted by duration."""

    shard: Shard
    lap: int
    places: np.ndarray | None = None

    def bin_counts(self) -> Sequence[int]:
        counts = self.shard.bin_counts
        if self.places is None:
            return counts
        return np.bincount(np.repeat(np.arange(len(counts)), counts)[self.places]).tolist()

    def entries(self) -> list[Entry]:
        entries = self.shard.entries()
        if self.places is None:
            return entries
        entries.sort(key=lambda entry: duration_bin(entry.duration))
        return [entries[place] for place in self.places]


def _pieces(shards: Sequence[Shard], weight: float, epoch: int) -> Iterator[_Piece]:
    """The corpus `weight` times. A fraction moves on each epoch, so that all get their turn."""
    fraction, laps = math.modf(weight)
    for lap in range(int(laps)):
        yield from (_Piece(shard, lap) for shard in shards)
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
            yield _Piece(shard, int(laps))
        elif first < last:
            yield _Piece(
                shard, int(laps), random_stream("places", number).permutation(count)[first:last]
            )
        position += count


class EpochPlan:
    """Every utterance of each corpus as often as its weight says.

    Args:
        seed: None gives the same order in every epoch.
        ranks: the number of batches is made a multiple of it, if there are utterances enough.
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
        pieces = [
            piece for corpus in corpora for piece in _pieces(*corpus, 0 if seed is None else epoch)
        ]
        if not pieces:
            raise ConfigError("The epoch holds no utterance. Give shards, and weights above 0.")
        if seed is not None:
            pieces = [pieces[i] for i in random_stream(seed, epoch).permutation(len(pieces))]
        # Windows of nearly equal size, and one for each rank where the shards allow.
        count = max(math.ceil(len(pieces) / window_shards), min(ranks, len(pieces)))
        self._windows = [pieces[start::count] for start in range(count)]
        histograms = [
            [(each.shard.first_bin, each.bin_counts()) for each in window]
            for window in self._windows
        ]
        steps = [count_batches(window, limits) for window in histograms]
        spare = -sum(steps) % ranks
        for number, window in enumerate(histograms):
            extra = spare and min(spare, sum(sum(counts) for _, counts in window) - steps[number])
            steps[number] += extra
            spare -= extra
        self._starts = [0, *itertools.accumulate(steps)]

    def __len__(self) -> int:
        return self._starts[-1]

    def windows(self, runs: Runs) -> list[tuple[int, int, int]]:
        """The windows that hold those batches, each with the range of its own that is meant."""
        found = []
        for start, stop in runs:
            while start < stop:
                number = bisect.bisect_right(self._starts, start) - 1
                first, end = self._starts[number], min(stop, self._starts[number + 1])
                found.append((number, start - first, end - first))
                start = end
        return found

    def files(self, window: int) -> list[ShardFile]:
        return [piece.shard.file for piece in self._windows[window]]

    def batches(self, window: int) -> list[list[Item]]:
        """Reads that window's tables, and no other."""
        items = [
            Item(Packed(piece.shard.file, entry), piece.lap)
            for piece in self._windows[window]
            for entry in piece.entries()
        ]
        durations = np.array([item.packed.entry.duration for item in items])
        random = None if self._seed is None else random_stream(self._seed, self._epoch, window)
        steps = self._starts[window + 1] - self._starts[window]
        return [
            [items[i] for i in group]
            for group in fill_batches(durations, steps, self._limits, random)
        ]


def count(runs: Runs) -> int:
    return sum(stop - start for start, stop in runs)


def share(runs: Runs, rank: int, ranks: int, done: int = 0) -> Runs:
    """One rank's part of the batches, without the first `done` of them."""
    total, part = count(runs), []
    first, last = rank * total // ranks + done, (rank + 1) * total // ranks
    for start, stop in runs:
        low, high = max(start, start + first), min(stop, start + last)
        if low < high:
            part.append((low, high))
        first, last = first - (stop - start), last - (stop - start)
    return part
