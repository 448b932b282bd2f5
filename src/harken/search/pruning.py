"""Vectorised top-k and log-sum-exp over rows of scores."""

import numpy as np
from numpy import ndarray

from harken.search.interfaces import Candidates
from harken.simd import LANES, exp, kernel, largest, load, maximum, splat, total


def best_tokens(scores: ndarray, count: int) -> Candidates:
    """The `count` best along the last axis, best first. Ties go to the earlier token."""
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
                score, i = rows[row, token], min(token, last)
                if token <= last or score > best[row, last]:
                    while i and best[row, i - 1] < score:
                        best[row, i], tokens[row, i] = best[row, i - 1], tokens[row, i - 1]
                        i -= 1
                    best[row, i], tokens[row, i] = score, token


def log_sum_exp(logits: ndarray) -> ndarray:
    """The log-sum-exp along the last axis."""
    rows = np.require(logits, np.float32, ["C", "W"]).reshape(-1, logits.shape[-1])
    return _log_sum_exp(rows).reshape(logits.shape[:-1])


@kernel
def _log_sum_exp(rows: ndarray) -> ndarray:
    size, result = rows.shape[1], np.empty(len(rows), np.float32)
    whole = size - size % LANES
    for row in range(len(rows)):
        peaks, sums = splat(-np.inf), splat(0)
        for offset in range(row * size, row * size + whole, LANES):
            peaks = maximum(load(rows, offset), peaks)
        peak, rest = largest(peaks), 0.0
        for value in rows[row, whole:]:
            peak = max(peak, value)
        for offset in range(row * size, row * size + whole, LANES):
            sums = sums + exp(load(rows, offset) - splat(peak))
        for value in rows[row, whole:]:
            rest += np.exp(value - peak)
        result[row] = peak + np.log(total(sums) + rest)
    return result
