"""Small affine layers on one core, where BLAS spends a third of its time packing the operands."""

from typing import Any

import numpy as np
from numpy import ndarray, uint64

from harken.simd import LANES, aligned_zeros, inline, kernel, load, splat, store

# A tile of outputs whose twelve sums stay in registers.
ROWS, COLUMNS = 6, 2 * LANES


def convolve(
    frames: ndarray, stride: int, dilation: int, weights: ndarray, bias: ndarray | None
) -> ndarray | None:
    """Convolve (batch, time, dim) with (taps * dim, outputs); None if that gives under a tile."""
    batch, time, dim = frames.shape
    (taps, rest), outputs = divmod(len(weights), dim), weights.shape[1]
    bias = np.zeros(outputs, np.float32) if bias is None else bias
    if rest or bias.shape != (outputs,) or min(stride, dilation, taps) < 1:
        raise ValueError(f"{frames.shape}, {weights.shape} and {bias.shape} do not fit together")
    rows = (time - 1 - (taps - 1) * dilation) // stride + 1
    if rows < ROWS or outputs < COLUMNS:
        return None
    result = np.empty((batch, rows, outputs), np.float32)
    frames, weights, bias = map(np.ascontiguousarray, (frames, weights, bias))
    _convolve(frames, stride, dilation, weights, bias, result)
    return result


@inline
def _add(sums: Any, value: np.float32, left: Any, right: Any) -> Any:
    return sums[0] + splat(value) * left, sums[1] + splat(value) * right


@kernel
def _convolve(
    frames: ndarray, stride: int, dilation: int, weights: ndarray, bias: ndarray, result: ndarray
) -> None:
    batch, time, dim = frames.shape
    _, rows, outputs = result.shape
    values, step = frames.reshape(-1), stride * dim
    # Contiguous, since rows that lie a power of two apart would evict each other from the cache.
    panel = aligned_zeros(len(weights) * COLUMNS)
    # The last tile of a row or a column overlaps the one before.
    for column in range(0, outputs, COLUMNS):
        column = min(column, outputs - COLUMNS)
        for index in range(len(weights)):
            for half in (0, LANES):
                store(panel, index * COLUMNS + half, load(weights, index * outputs + column + half))
        for item in range(batch):
            for row in range(0, rows, ROWS):
                row = min(row, rows - ROWS)
                a = b = c = d = e = f = load(bias, column), load(bias, column + LANES)
                for tap in range(len(weights) // dim):
                    start = (item * time + row * stride + tap * dilation) * dim
                    for index in range(dim):
                        cell, offset = (tap * dim + index) * COLUMNS, start + index
                        left, right = load(panel, cell), load(panel, cell + LANES)
                        a = _add(a, values[uint64(offset)], left, right)
                        b = _add(b, values[uint64(offset + step)], left, right)
                        c = _add(c, values[uint64(offset + 2 * step)], left, right)
                        d = _add(d, values[uint64(offset + 3 * step)], left, right)
                        e = _add(e, values[uint64(offset + 4 * step)], left, right)
                        f = _add(f, values[uint64(offset + 5 * step)], left, right)
                offset = (item * rows + row) * outputs + column
                for sums in (a, b, c, d, e, f):
                    store(result, offset, sums[0])
                    store(result, offset + LANES, sums[1])
                    offset += outputs
