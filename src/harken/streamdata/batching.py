"""Bucketing a window's utterances by duration into a number of batches that is known ahead."""

import heapq
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harken.errors import ConfigError
from harken.shards.index import BINS_PER_DOUBLING

# Durations are jittered by this share before sorting, so that the batches differ in each epoch.
_JITTER = 0.05


@dataclass(frozen=True, kw_only=True)
class BatchLimits:
    """A batch holds at most `seconds` with its padding, unless it is one longer utterance."""

    seconds: float
    utterances: int

    def __post_init__(self) -> None:
        if not (self.seconds > 0 and self.utterances >= 1):
            raise ConfigError(f"A batch needs room for an utterance, but has {self}.")

    def capacity(self, longest: float) -> int:
        return max(1, int(min(self.utterances, self.seconds / longest)))


def fill_batches(
    durations: np.ndarray, count: int, limits: BatchLimits, random: np.random.Generator | None
) -> list[list[int]]:
    """Group the indices into exactly `count` batches, which must be `count_batches` or more.

    Without `random`, the batches of the longest utterances come first.
    """
    groups = None
    if random:
        jittered = durations * random.uniform(1, 1 + 2 * _JITTER, len(durations))
        groups = _group(np.argsort(-jittered, kind="stable"), durations, limits)
    if groups is None or len(groups) > count:
        groups = _group(np.argsort(-durations, kind="stable"), durations, limits)
    groups = _split_to(groups, count, durations)
    return [groups[index] for index in random.permutation(count)] if random else groups


def count_batches(histograms: Sequence[tuple[int, Sequence[int]]], limits: BatchLimits) -> int:
    """Return how many batches suffice if every utterance is the longest of its duration bin.

    Each histogram is the number of its first bin, and the counts from that bin on.
    """
    lowest = min(first for first, _ in histograms)
    totals = [0] * (max(first + len(counts) for first, counts in histograms) - lowest)
    for first, counts in histograms:
        span = slice(first - lowest, first - lowest + len(counts))
        totals[span] = map(operator.add, totals[span], counts)
    batches = free_slots = 0
    for bin, count in reversed(list(enumerate(totals, lowest))):
        capacity = limits.capacity(2 ** (bin / BINS_PER_DOUBLING + 1e-9))
        new_batches = max(0, -(-(count - free_slots) // capacity))
        batches += new_batches
        free_slots += new_batches * capacity - count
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

    def heap_entry(group: list[int]) -> tuple[bool, float, list[int]]:
        return len(group) < 2, -float(durations[group].sum()), group

    heap = [heap_entry(group) for group in groups]
    heapq.heapify(heap)
    while len(heap) < count:
        *_, group = heapq.heappop(heap)
        heapq.heappush(heap, heap_entry(group[: len(group) // 2]))
        heapq.heappush(heap, heap_entry(group[len(group) // 2 :]))
    return sorted((group for *_, group in heap), key=lambda group: -durations[group[0]])
