"""Rows of floats to 8 bits and back, on either side of an integer matrix product.

A few channels of a trained network hold values tens of times larger than the rest, and would
leave those hardly a bit. So each block of a row is first turned by a Hadamard matrix, which
spreads every channel over the block (Ashkboos and others, 2024). Weights are turned alike, so the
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
_AHEAD = 2048  # values. The processor's own prefetching stops at each page's end.
# Or a row without negative values would gather in its first channel. Stored weights depend on them.
_SIGNS = np.array([1 if pow(at + 1, 65, 131) == 1 else -1 for at in range(BLOCK)], np.float32)


@inline
def _quantise_row(row: ndarray, levels: int, zero: int, codes: ndarray, start: int) -> float:
    """Turns `row` in place, writes it from `start` on, and returns its scale."""
    peak = splat(1e-30)
    for block in range(0, len(row), BLOCK):
        peak = maximum(hadamard(row, block, _SIGNS), peak)
    factor = levels / largest(peak)
    for at in range(0, len(row), LANES):
        store(codes, start + at, load(row, at) * splat(factor) + splat(zero))
    return float(1 / (factor * np.sqrt(BLOCK)))


@kernel
def quantise(values: ndarray, levels: int, zero: int, codes: ndarray, scales: ndarray) -> None:
    """(rows, width) values to `codes` within `levels` of `zero`, and (rows,) `scales`."""
    rows, width = values.shape
    row = aligned_zeros(width)
    for number in range(rows):
        for at in range(0, width, LANES):
            prefetch(values, number * width + at + _AHEAD)
            store(row, at, load(values, number * width + at))
        scales[number] = _quantise_row(row, levels, zero, codes, number * width)


@kernel
def restore(
    sums: ndarray, row_scales: ndarray, column_scales: ndarray, bias: ndarray, values: ndarray
) -> None:
    """A product's (rows, width) sums to its `values`, which may have the same memory."""
    rows, width = sums.shape
    whole = width - width % LANES
    for number in range(rows):
        scale, start = splat(row_scales[number]), number * width
        for at in range(0, whole, LANES):
            prefetch(sums, start + at + _AHEAD)
            scaled = load(sums, start + at) * scale
            store(values, start + at, scaled * load(column_scales, at) + load(bias, at))
        for at in range(whole, width):
            unscaled = np.float32(sums[number, at]) * row_scales[number]
            values[number, at] = unscaled * column_scales[at] + bias[at]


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
    """`restore`, x * sigmoid(gate[0] * x + gate[1] * x**3) and `quantise`, a row at a time.

    The new scales replace `row_scales`.
    """
    rows, width = sums.shape
    row = aligned_zeros(width)
    for number in range(rows):
        scale, start = splat(row_scales[number]), number * width
        for at in range(0, width, LANES):
            prefetch(sums, start + at + _AHEAD)
            x = load(sums, start + at) * scale * load(column_scales, at) + load(bias, at)
            store(row, at, x * rough_sigmoid(x * (splat(gate[0]) + splat(gate[1]) * x * x)))
        row_scales[number] = _quantise_row(row, levels, zero, codes, start)
