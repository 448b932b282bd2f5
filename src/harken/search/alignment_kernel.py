"""Viterbi over CTC's states: 2k is the blank before label k, and 2k + 1 that label."""

import numpy as np
from numpy import ndarray

from harken.simd import kernel


@kernel
def best_path(
    scores: ndarray, columns: ndarray, min_frames: ndarray, width: int, path: ndarray
) -> float:
    """Fill `path` with each frame's state, and return the path's score.

    Args:
        scores: (time, columns), all finite.
        columns: the column of `scores` for each state.
        min_frames: for each state, how many more frames a path needs to reach the end.
        width: how many states are kept at each frame, in a band around the best.
    """
    frames, states = len(scores), len(columns)
    steps, firsts = np.zeros((frames, width), np.int8), np.zeros(frames, np.int64)
    previous, current = np.full(width, -np.inf), np.empty(width)
    previous[0], previous_first, best = 0, 0, 0
    for time in range(frames):
        first = firsts[time] = max(previous_first, min(best - width // 2, states - width))
        peak = -np.inf
        for slot in range(width):
            state, score = first + slot, -np.inf
            if min_frames[state] < frames - time:
                may_skip = state % 2 == 1 and state > 1 and columns[state] != columns[state - 2]
                for step in range(3 if may_skip else 2):
                    source = state - step - previous_first
                    if 0 <= source < width and previous[source] > score:
                        score, steps[time, slot] = previous[source], step
                score += scores[time, columns[state]]
            current[slot] = score
            if score > peak:
                peak, best = score, state
        previous, current, previous_first = current, previous, first
    for time in range(frames - 1, -1, -1):
        path[time] = best
        best -= steps[time, best - firsts[time]]
    return peak
