"""Indexing the variable-length records of OpenFst's binary files."""

import numpy as np
from numpy import ndarray

from harken.simd import kernel


@kernel
def index_states(cells: ndarray, firsts: ndarray, finals: ndarray) -> int:
    """Fill in each whole state's first cell and final cost, up to `len(finals)`; count them."""
    state, firsts[0] = 0, 3
    while state < len(finals) and firsts[state] <= len(cells):
        first = firsts[state]
        count, high_half = cells[first - 2], cells[first - 1]
        if count < 0 or high_half or first + 4 * count > len(cells):
            break
        finals[state], firsts[state + 1] = cells[first - 3], first + 4 * count + 3
        state += 1
    return state


@kernel
def index_symbols(data: ndarray, entries: ndarray) -> int:
    """Fill in each whole symbol's start, end and label, up to `len(entries)`; count them."""
    offset = np.int64(0)
    for count, row in enumerate(entries):
        size = label = np.int64(0)
        for byte in range(4 if offset + 12 <= len(data) else 0):
            size |= np.int64(data[offset + byte]) << 8 * byte
        end = offset + 4 + size
        if end + 8 > len(data):
            return count
        for byte in range(8):
            label |= np.int64(data[end + byte]) << 8 * byte
        row[0], row[1], row[2] = offset + 4, end, label
        offset = end + 8
    return len(entries)


@kernel
def read_ranges(cells: ndarray, firsts: ndarray, ranges: ndarray) -> bool:
    """Copy each state's ranges. Two cells before them hold their count, and one cell follows."""
    cell = 0
    for state in range(len(firsts) - 1):
        if (
            cell + 3 > len(cells)
            or cells[cell + 1]
            or not 0 <= 2 * cells[cell] <= len(cells) - cell - 3
        ):
            return False
        first, count = firsts[state], cells[cell]
        for row in range(count):
            ranges[first + row, 0] = cells[cell + 2 + 2 * row]
            ranges[first + row, 1] = cells[cell + 3 + 2 * row]
        firsts[state + 1], cell = first + count, cell + 3 + 2 * count
    return True
