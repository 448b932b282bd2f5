"""Decompressing the format `CM`, in which each column has a header of four percentiles."""

import numpy as np
from numpy import uint64

from harken.simd import inline, kernel


@inline
def _interpolate(low: np.float32, high: np.float32, first: int, last: int, out: np.ndarray) -> None:
    for step in range(1 if first else 0, last - first + 1):
        out[uint64(first + step)] = low + (high - low) * np.float32(step) * (1 / (last - first))


@kernel
def decompress_columns(
    data: np.ndarray, min_value: float, step: np.float32, codes: np.ndarray, out: np.ndarray
) -> None:
    """Look each code up in a table of its column's 256 values, which avoids a branch.

    A percentile's value is `min_value + step * percentile`, and the four lie at these `codes`.
    """
    rows, columns = out.shape
    tables, knots = np.empty((columns, 256), np.float32), np.empty(4, np.float32)
    for column in range(columns):
        for knot in range(4):
            offset = 8 * column + 2 * knot
            percentile = np.float32(data[offset] + 256 * data[offset + 1])
            knots[knot] = np.float32(min_value) + step * percentile
        for knot in range(3):
            _interpolate(knots[knot], knots[knot + 1], codes[knot], codes[knot + 1], tables[column])
    # A few rows at a time, so that their part of `out` stays in the cache.
    for first in range(0, rows, 64):
        for column in range(columns):
            start = 8 * columns + column * rows + first
            for row in range(min(64, rows - first)):
                code = data[uint64(start + row)]
                out[uint64(first + row), uint64(column)] = tables[uint64(column), code]
