"""Two passes over a graph before it is searched. `DecodingGraph` describes the arguments."""

import numpy as np
from numpy import ndarray

from harken.simd import kernel

LEAST_COST = -1e20  # far from where sums overflow


@kernel
def survey(
    cells: ndarray, index: ndarray, gap: int, labels: int, words: ndarray, entering: ndarray
) -> int:
    """Mark the states with epsilons and count those `entering` each. Give a bad arc, or -1.

    `words` tells which output labels exist.
    """
    costs = cells.view(np.float32)
    for state in range(len(entering)):
        for arc in range(index[state] >> 1, (index[state + 1] >> 1) - gap, 4):
            label, word, target = cells[arc], cells[arc + 1], cells[arc + 3]
            is_known = (
                0 <= label < labels and 0 <= word < len(words) and 0 <= target < len(entering)
            )
            if not (is_known and words[word] and costs[arc + 2] > LEAST_COST):
                return arc
            if not label:
                index[state] |= 1
                entering[target] += 1
    return -1


@kernel
def has_epsilon_cycle(cells: ndarray, index: ndarray, gap: int, entering: ndarray) -> bool:
    """Take away each state that no epsilon enters. A cycle is what stays."""
    ready, count = np.empty(len(entering), np.int32), 0
    for state in range(len(entering)):
        if index[state] & 1 and not entering[state]:
            ready[count] = state
            count += 1
    while count:
        count -= 1
        state = ready[count]
        for arc in range(index[state] >> 1, (index[state + 1] >> 1) - gap, 4):
            if not cells[arc]:
                target = cells[arc + 3]
                entering[target] -= 1
                if not entering[target] and index[target] & 1:
                    ready[count] = target
                    count += 1
    return bool(entering.any())
