"""Kernels for attention's work between its products, on contiguous float32 or bfloat16 (uint16)."""

import numpy as np
from numpy import ndarray

from harken.simd import (
    LANES,
    aligned_zeros,
    inline,
    kernel,
    largest,
    load,
    maximum,
    prefetch,
    rough_exp,
    splat,
    store,
    total,
)

STEP = 16  # the keys are padded to a multiple of this
_PREFETCH_KEYS = 16


@kernel
def lay_out(
    memory: ndarray,
    strides: tuple[int, int],
    length: int,
    shift: ndarray,
    scale: float,
    padded: ndarray,
) -> None:
    """Fill (heads, padded time, size) from flat `memory`, with `strides` of a head and a frame."""
    heads, time, size = padded.shape
    for frame in range(length):
        for head in range(heads):
            source, target = head * strides[0] + frame * strides[1], (head * time + frame) * size
            for i in range(0, size, LANES):
                prefetch(memory, source + strides[1] + i)
                values = load(memory, source + i) + load(shift, head * size + i)
                store(padded, target + i, values * splat(scale))
    padded[:, length:] = 0


@inline
def _softmax(row: ndarray, length: int, weights: ndarray, start: int) -> None:
    """Write the softmax of the first `length` scores to `weights`; the rest get almost 0."""
    row[length:] = -np.inf
    peak, sums = splat(-np.inf), splat(0)
    for i in range(0, len(row), LANES):
        peak = maximum(load(row, i), peak)
    peak = splat(largest(peak))
    for i in range(0, len(row), LANES):
        values = rough_exp(load(row, i) - peak)
        store(row, i, values)
        sums = sums + values
    factor = splat(1 / total(sums))
    for i in range(0, len(row), LANES):
        store(weights, start + i, load(row, i) * factor)


@kernel
def softmax(scores: ndarray, length: int) -> None:
    """Apply a softmax in place, along the last axis of (heads, queries, padded keys)."""
    width = scores.shape[2]
    row = aligned_zeros(width)
    for start in range(0, scores.size, width):
        for i in range(0, width, LANES):
            store(row, i, load(scores, start + i))
        _softmax(row, length, scores, start)


@kernel
def softmax_with_distances(scores: ndarray, length: int, by_distance: ndarray) -> None:
    """Add `by_distance[head, q, queries - 1 - q + k]` to each score, then apply `softmax`."""
    heads, queries, width = scores.shape
    row = aligned_zeros(width)
    for index in range(heads * queries):
        shifted = index * by_distance.shape[2] + queries - 1 - index % queries
        for i in range(0, width, LANES):
            store(row, i, load(scores, index * width + i) + load(by_distance, shifted + i))
        _softmax(row, length, scores, index * width)


@kernel
def attend_few_queries(
    queries: ndarray, keys: ndarray, values: ndarray, lengths: ndarray, attended: ndarray
) -> None:
    """Compute all of attention, for so few queries that reading the memory takes most time.

    Args:
        queries: (batch, heads, count, size) float32, as `attended` is. `size` is a multiple of 16.
        keys: (batch, heads, padded time, size), as `values` are, with (batch,) unpadded `lengths`.
    """
    batch, heads, count, size = queries.shape
    scores = aligned_zeros(keys.shape[2])
    for index in range(batch * heads * count):
        query, memory = index * size, index // count * keys.shape[2] * size
        length = lengths[index // (heads * count)]
        row = scores[: length + -length % STEP]
        for time in range(length):
            prefetch(keys, memory + (time + _PREFETCH_KEYS) * size)
            prefetch(values, memory + time * size)
            prefetch(values, memory + time * size + size // 2)
            sums = splat(0)
            for i in range(0, size, LANES):
                sums = sums + load(queries, query + i) * load(keys, memory + time * size + i)
            row[time] = total(sums) / np.float32(np.sqrt(size))
        _softmax(row, length, row, 0)
        for i in range(0, size, LANES):
            a = b = c = d = splat(0)
            for time in range(0, len(row), 4):
                start = memory + time * size + i
                a = a + splat(row[time]) * load(values, start)
                b = b + splat(row[time + 1]) * load(values, start + size)
                c = c + splat(row[time + 2]) * load(values, start + 2 * size)
                d = d + splat(row[time + 3]) * load(values, start + 3 * size)
            store(attended, query + i, (a + b) + (c + d))
