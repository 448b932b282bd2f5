"""Quantising rows of floats to 8 bits and back, on either side of an integer matrix product.

A few channels of a trained network hold values tens of times larger than the rest, which would
leave the rest almost no bits. So each block of a row is first rotated by a Hadamard matrix, which
spreads every channel over the block (Ashkboos and others, 2024). Weights are rotated alike, so the
products stay the same. Each row has its own scale, so no row depends on another.

All arrays are contiguous, and a width that is quantised is a multiple of `BLOCK`.
"""

import numpy as np
from numpy import ndarray

from harken.simd import (
    HADAMARD_SIZE,
    LANES,
    aligned_zeros,
    hadamard,
    inline,
    kernel,
    largest,
    load,
    maximum,
    prefetch,
    rough_sigmoid,
    splat,
    store,
)

BLOCK = HADAMARD_SIZE
_PREFETCH_VALUES = 2048  # the processor's own prefetching stops at each page's end
# These signs keep an all-positive row from gathering in one channel. Cached weights depend on them.
_SIGNS = np.array([1 if pow(i + 1, 65, 131) == 1 else -1 for i in range(BLOCK)], np.float32)


@inline
def _quantise_row(row: ndarray, levels: int, zero: int, codes: ndarray, start: int) -> float:
    """Rotate `row` in place, write its codes from `start` on, and return its scale."""
    peak = splat(1e-30)
    for block in range(0, len(row), BLOCK):
        peak = maximum(hadamard(row, block, _SIGNS), peak)
    factor = levels / largest(peak)
    for i in range(0, len(row), LANES):
        store(codes, start + i, load(row, i) * splat(factor) + splat(zero))
    return float(1 / (factor * np.sqrt(BLOCK)))


@kernel
def quantise(values: ndarray, levels: int, zero: int, codes: ndarray, scales: ndarray) -> None:
    """Fill `codes`, within `levels` of `zero`, and (rows,) `scales` from (rows, width) values."""
    rows, width = values.shape
    row = aligned_zeros(width)
    for index in range(rows):
        for i in range(0, width, LANES):
            prefetch(values, index * width + i + _PREFETCH_VALUES)
            store(row, i, load(values, index * width + i))
        scales[index] = _quantise_row(row, levels, zero, codes, index * width)


@kernel
def dequantise(
    sums: ndarray, row_scales: ndarray, column_scales: ndarray, bias: ndarray, values: ndarray
) -> None:
    """Scale a product's (rows, width) sums into `values`, which may share their memory."""
    rows, width = sums.shape
    vectorised = width - width % LANES
    for index in range(rows):
        scale, start = splat(row_scales[index]), index * width
        for i in range(0, vectorised, LANES):
            prefetch(sums, start + i + _PREFETCH_VALUES)
            scaled = load(sums, start + i) * scale
            store(values, start + i, scaled * load(column_scales, i) + load(bias, i))
        for i in range(vectorised, width):
            unscaled = np.float32(sums[index, i]) * row_scales[index]
            values[index, i] = unscaled * column_scales[i] + bias[i]


@kernel
def activate_and_quantise(
    sums: ndarray,
    row_scales: ndarray,
    column_scales: ndarray,
    bias: ndarray,
    gate: tuple[float, float],
    levels: int,
    zero: int,
    codes: ndarray,
) -> None:
    """Dequantise each row, apply x * sigmoid(gate[0] * x + gate[1] * x**3), and quantise it.

    The new scales replace `row_scales`.
    """
    rows, width = sums.shape
    row = aligned_zeros(width)
    for index in range(rows):
        scale, start = splat(row_scales[index]), index * width
        for i in range(0, width, LANES):
            prefetch(sums, start + i + _PREFETCH_VALUES)
            x = load(sums, start + i) * scale * load(column_scales, i) + load(bias, i)
            store(row, i, x * rough_sigmoid(x * (splat(gate[0]) + splat(gate[1]) * x * x)))
        row_scales[index] = _quantise_row(row, levels, zero, codes, start)
