"""Finding the records of unequal lengths in OpenFst's files."""

from typing import Any

import numpy as np
from numpy import ndarray

from harken.simd import kernel


@kernel
def index_states(cells: ndarray, firsts: ndarray, finals: ndarray) -> int:
    """Fill in as many states as `finals` has room for and `cells` holds whole; count them."""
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
def index_symbols(data: ndarray, at: Any, table: ndarray) -> int:
    """Fill in each symbol's first byte, its end and its number. Give the table's end, or -1."""
    for row in table:
        size = number = np.int64(0)
        for place in range(4 if at + 12 <= len(data) else 0):
            size |= np.int64(data[at + place]) << 8 * place
        end = at + 4 + size
        if end + 8 > len(data):
            return -1
        for place in range(8):
            number |= np.int64(data[end + place]) << 8 * place
        row[0], row[1], row[2], at = at + 4, end, number, end + 8
    return at


@kernel
def read_ranges(cells: ndarray, firsts: ndarray, ranges: ndarray) -> bool:
    """A state has the number of its ranges in two cells, the ranges, and one cell more."""
    at = 0
    for state in range(len(firsts) - 1):
        if at + 3 > len(cells) or cells[at + 1] or not 0 <= 2 * cells[at] <= len(cells) - at - 3:
            return False
        first, count = firsts[state], cells[at]
        for row in range(count):
            ranges[first + row, 0], ranges[first + row, 1] = (
                cells[at + 2 + 2 * row],
                cells[at + 3 + 2 * row],
            )
        firsts[state + 1], at = first + count, at + 3 + 2 * count
    return True
