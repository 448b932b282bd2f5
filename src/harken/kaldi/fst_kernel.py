"""Finding the states in the body of an OpenFst vector file."""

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
