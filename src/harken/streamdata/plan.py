"""An epoch's batches, fixed by the index, the seed and the epoch alone.

The shards are shuffled and taken a window at a time. The shards' summaries say how many batches
a window has, so finding any batch reads only that window's tables.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from harken.corpus.utterance import Packed
from harken.shards.index import Shard, longest_in_bin
from harken.streamdata.pipeline import random_stream

# Sorting by durations this far off changes a batch's company every epoch, for little padding.
_JITTER = 0.05


@dataclass(frozen=True, kw_only=True)
class BatchLimits:
    """A batch holds at most `seconds` with its padding, unless it is one longer utterance."""

    seconds: float
    utterances: int

    def capacity(self, longest: float) -> int:
        return max(1, min(self.utterances, int(self.seconds / longest)))


class EpochPlan:
    """Every utterance once. `seed` is None for the same order in every epoch, longest first."""

    def __init__(
        self,
        shards: Sequence[Shard],
        limits: BatchLimits,
        window_shards: int,
        seed: int | None,
        epoch: int,
    ) -> None:
        self._limits, self._seed, self._epoch = limits, seed, epoch
        if seed is not None:
            shards = [shards[i] for i in random_stream(seed, epoch).permutation(len(shards))]
        # Windows of nearly equal size, so that the last is not one shard's speakers alone.
        count = -(-len(shards) // window_shards)
        self._windows = [shards[start::count] for start in range(count)]
        self._steps = [_count_batches(window, limits) for window in self._windows]

    def __len__(self) -> int:
        return sum(self._steps)

    def batches(self, start: int = 0) -> Iterator[list[Packed]]:
        """The batches from number `start` on."""
        for number, steps in enumerate(self._steps):
            if start < steps:
                yield from self._fill(number)[start:]
            start = max(0, start - steps)

    def _fill(self, number: int) -> list[list[Packed]]:
        window, steps = self._windows[number], self._steps[number]
        items = [Packed(shard.path, entry) for shard in window for entry in shard.entries()]
        durations = np.array([item.entry.duration for item in items])
        random = random_stream(self._seed, self._epoch, number)
        groups = None
        if self._seed is not None:
            jittered = durations * random.uniform(1, 1 + 2 * _JITTER, len(items))
            groups = _group(np.argsort(-jittered, kind="stable"), durations, self._limits)
        if groups is None or len(groups) > steps:
            groups = _group(np.argsort(-durations, kind="stable"), durations, self._limits)
        groups = _split_to(groups, steps, durations)
        if self._seed is not None:
            groups = [groups[i] for i in random.permutation(steps)]
        return [[items[i] for i in group] for group in groups]


def _count_batches(window: Sequence[Shard], limits: BatchLimits) -> int:
    """How many batches suffice even if every utterance is the longest of its duration bin."""
    counts: Counter[int] = Counter()
    for shard in window:
        for bin, count in shard.duration_bins:
            counts[bin] += count
    batches = room = 0
    for bin, count in sorted(counts.items(), reverse=True):
        capacity = limits.capacity(longest_in_bin(bin) * (1 + 1e-9))
        opened = max(0, -(-(count - room) // capacity))
        batches, room = batches + opened, room + opened * capacity - count
    return batches


def _group(order: np.ndarray, durations: np.ndarray, limits: BatchLimits) -> list[list[int]]:
    """Cut `order` into runs that are as long as the limits allow."""
    groups: list[list[int]] = []
    longest = 0.0
    for index, duration in zip(order.tolist(), durations[order].tolist(), strict=True):
        longest = max(longest, duration)
        if not groups or len(groups[-1]) >= limits.capacity(longest):
            groups.append([])
            longest = duration
        groups[-1].append(index)
    return groups


def _split_to(groups: list[list[int]], count: int, durations: np.ndarray) -> list[list[int]]:
    """Halve the largest batches until there are `count`."""

    def ranked(group: list[int]) -> tuple[bool, float, list[int]]:
        return len(group) < 2, -float(durations[group].sum()), group

    heap = [ranked(group) for group in groups]
    heapq.heapify(heap)
    while len(heap) < count:
        *_, group = heapq.heappop(heap)
        heapq.heappush(heap, ranked(group[: len(group) // 2]))
        heapq.heappush(heap, ranked(group[len(group) // 2 :]))
    return sorted((group for *_, group in heap), key=lambda group: -durations[group[0]])
