"""Two passes over a graph before it is searched. `DecodingGraph` describes the arguments."""

import numpy as np
from numpy import ndarray

from harken.simd import kernel

LEAST_COST = -1e20  # far from where sums overflow


@kernel
def survey(
    cells: ndarray, index: ndarray, gap: int, inputs: ndarray, words: ndarray, entering: ndarray
) -> int:
    """Mark the states with epsilons and count those `entering` each. Give a bad arc, or -1.

    `words` tells which output labels exist. If it is empty, all do.
    """
    costs = cells.view(np.float32)
    for state in range(len(entering)):
        for arc in range(index[state] >> 1, (index[state + 1] >> 1) - gap, 4):
            label, word, target = cells[arc], cells[arc + 1], cells[arc + 3]
            is_input = 0 <= label < len(inputs) and inputs[label] >= 0
            is_word = word >= 0 and (not len(words) or (word < len(words) and words[word]))
            if not (
                is_input and is_word and 0 <= target < len(entering) and costs[arc + 2] > LEAST_COST
            ):
                return arc
            if not inputs[label]:
                index[state] |= 1
                entering[target] += not (label and word)
    return -1


@kernel
def has_epsilon_cycle(
    cells: ndarray, index: ndarray, gap: int, inputs: ndarray, entering: ndarray
) -> bool:
    """Take away each state that no epsilon enters. A cycle is what stays.

    A mark that gives a label does not count, since the grammar must move with it.
    """
    ready, count = np.empty(len(entering), np.int32), 0
    for state in range(len(entering)):
        if index[state] & 1 and not entering[state]:
            ready[count] = state
            count += 1
    while count:
        count -= 1
        state = ready[count]
        for arc in range(index[state] >> 1, (index[state + 1] >> 1) - gap, 4):
            if not inputs[cells[arc]] and not (cells[arc] and cells[arc + 1]):
                target = cells[arc + 3]
                entering[target] -= 1
                if not entering[target] and index[target] & 1:
                    ready[count] = target
                    count += 1
    return bool(entering.any())
