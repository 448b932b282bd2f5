"""Attention around its matrix products, on contiguous float32, or bfloat16 as uint16."""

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
_AHEAD = 16  # keys


@kernel
def lay_out(
    memory: ndarray,
    strides: tuple[int, int],
    real: int,
    shift: ndarray,
    scale: float,
    padded: ndarray,
) -> None:
    """Fills (heads, padded time, size) from flat `memory`, with `strides` of a head and a frame."""
    heads, time, size = padded.shape
    for frame in range(real):
        for head in range(heads):
            source, target = head * strides[0] + frame * strides[1], (head * time + frame) * size
            for at in range(0, size, LANES):
                prefetch(memory, source + strides[1] + at)
                values = load(memory, source + at) + load(shift, head * size + at)
                store(padded, target + at, values * splat(scale))
    padded[:, real:] = 0


@inline
def _softmax(row: ndarray, real: int, weights: ndarray, start: int) -> None:
    """Over the first `real` scores of `row`. The others get no weight to speak of."""
    row[real:] = -np.inf
    peak, sums = splat(-np.inf), splat(0)
    for at in range(0, len(row), LANES):
        peak = maximum(load(row, at), peak)
    peak = splat(largest(peak))
    for at in range(0, len(row), LANES):
        values = rough_exp(load(row, at) - peak)
        store(row, at, values)
        sums = sums + values
    factor = splat(1 / total(sums))
    for at in range(0, len(row), LANES):
        store(weights, start + at, load(row, at) * factor)


@kernel
def softmax(scores: ndarray, real: int) -> None:
    """In place, along the last axis of (heads, queries, padded keys)."""
    width = scores.shape[2]
    row = aligned_zeros(width)
    for start in range(0, scores.size, width):
        for at in range(0, width, LANES):
            store(row, at, load(scores, start + at))
        _softmax(row, real, scores, start)


@kernel
def softmax_with_distances(scores: ndarray, real: int, by_distance: ndarray) -> None:
    """Likewise, after query q and key k have gained `by_distance[head, q, queries - 1 - q + k]`."""
    heads, queries, width = scores.shape
    row = aligned_zeros(width)
    for number in range(heads * queries):
        shifted = number * by_distance.shape[2] + queries - 1 - number % queries
        for at in range(0, width, LANES):
            store(row, at, load(scores, number * width + at) + load(by_distance, shifted + at))
        _softmax(row, real, scores, number * width)


@kernel
def attend_few(
    queries: ndarray, keys: ndarray, values: ndarray, lengths: ndarray, attended: ndarray
) -> None:
    """All of attention, for so few queries that the time goes into reading the memory.

    Args:
        queries: (batch, heads, count, size) float32, as `attended` is. `size` is a multiple of 16.
        keys: (batch, heads, padded time, size), as `values` are, with (batch,) real `lengths`.
    """
    batch, heads, count, size = queries.shape
    scores = aligned_zeros(keys.shape[2])
    for number in range(batch * heads * count):
        query, memory = number * size, number // count * keys.shape[2] * size
        real = lengths[number // (heads * count)]
        row = scores[: real + -real % STEP]
        for time in range(real):
            prefetch(keys, memory + (time + _AHEAD) * size)
            prefetch(values, memory + time * size)
            prefetch(values, memory + time * size + size // 2)
            sums = splat(0)
            for at in range(0, size, LANES):
                sums = sums + load(queries, query + at) * load(keys, memory + time * size + at)
            row[time] = total(sums) / np.float32(np.sqrt(size))
        _softmax(row, real, row, 0)
        for at in range(0, size, LANES):
            a = b = c = d = splat(0)
            for time in range(0, len(row), 4):
                start = memory + time * size + at
                a = a + splat(row[time]) * load(values, start)
                b = b + splat(row[time + 1]) * load(values, start + size)
                c = c + splat(row[time + 2]) * load(values, start + 2 * size)
                d = d + splat(row[time + 3]) * load(values, start + 3 * size)
            store(attended, query + at, (a + b) + (c + d))
