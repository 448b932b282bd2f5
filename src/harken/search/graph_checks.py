"""Two passes over a graph before it is searched. `DecodingGraph` describes the arguments."""

import numpy as np
from numpy import ndarray

from harken.simd import kernel

MIN_COST = -1e20  # high enough that sums do not overflow


@kernel
def scan_arcs(
    cells: ndarray, index: ndarray, gap: int, inputs: ndarray, words: ndarray, degrees: ndarray
) -> int:
    """Return the first bad arc's offset, or -1. `words` masks the valid outputs, unless empty.

    It also flags the states with epsilons in `index`, and `degrees` counts those into a state.
    """
    costs = cells.view(np.float32)
    for state in range(len(degrees)):
        for arc in range(index[state] >> 1, (index[state + 1] >> 1) - gap, 4):
            label, word, target = cells[arc], cells[arc + 1], cells[arc + 3]
            is_input = 0 <= label < len(inputs) and inputs[label] >= 0
            is_word = word >= 0 and (not len(words) or (word < len(words) and words[word]))
            if not (
                is_input and is_word and 0 <= target < len(degrees) and costs[arc + 2] > MIN_COST
            ):
                return arc
            if not inputs[label]:
                index[state] |= 1
                degrees[target] += not (label and word)
    return -1


@kernel
def has_epsilon_cycle(
    cells: ndarray, index: ndarray, gap: int, inputs: ndarray, degrees: ndarray
) -> bool:
    """Remove the states that no epsilon enters, as in a topological sort. Only cycles remain.

    A disambiguation symbol with an output does not count, since the grammar must move with it.
    """
    ready, count = np.empty(len(degrees), np.int32), 0
    for state in range(len(degrees)):
        if index[state] & 1 and not degrees[state]:
            ready[count] = state
            count += 1
    while count:
        count -= 1
        state = ready[count]
        for arc in range(index[state] >> 1, (index[state + 1] >> 1) - gap, 4):
            if not inputs[cells[arc]] and not (cells[arc] and cells[arc + 1]):
                target = cells[arc + 3]
                degrees[target] -= 1
                if not degrees[target] and index[target] & 1:
                    ready[count] = target
                    count += 1
    return bool(degrees.any())
