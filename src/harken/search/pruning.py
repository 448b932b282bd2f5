"""The best few of many scores, in one pass."""

import numpy as np
from numpy import ndarray

from harken.search.interfaces import Candidates
from harken.simd import LANES, kernel, largest, load


def best_tokens(scores: ndarray, count: int) -> Candidates:
    """Along the last axis, best first. Of equal scores, the earlier token comes first."""
    rows = np.require(scores, np.float32, ["C", "W"]).reshape(-1, scores.shape[-1])
    shape = (*scores.shape[:-1], max(1, min(count, rows.shape[1])))
    best, tokens = np.empty(shape, np.float32), np.empty(shape, np.int64)
    _select(rows, best.reshape(-1, shape[-1]), tokens.reshape(-1, shape[-1]))
    return Candidates(best, tokens)


@kernel
def _select(rows: ndarray, best: ndarray, tokens: ndarray) -> None:
    size, last = rows.shape[1], best.shape[1] - 1
    for row in range(len(rows)):
        for first in range(0, size, LANES):
            is_skippable = last < first <= size - LANES
            if is_skippable and largest(load(rows, row * size + first)) <= best[row, last]:
                continue
            for token in range(first, min(first + LANES, size)):
                score, place = rows[row, token], min(token, last)
                if token <= last or score > best[row, last]:
                    while place and best[row, place - 1] < score:
                        best[row, place], tokens[row, place] = (
                            best[row, place - 1],
                            tokens[row, place - 1],
                        )
                        place -= 1
                    best[row, place], tokens[row, place] = score, token
