"""Viterbi over CTC's states: 2k is the blank before label k, and 2k + 1 that label."""

import numpy as np
from numpy import ndarray

from harken.simd import kernel


@kernel
def best_path(
    scores: ndarray, columns: ndarray, needed: ndarray, width: int, path: ndarray
) -> float:
    """Fill `path` with each frame's state, and give its score.

    Args:
        scores: (time, columns), all finite.
        columns: each state's.
        needed: for each state, the fewest frames that must follow one of its own.
        width: the states that are kept at a frame, around the best.
    """
    frames, states = len(scores), len(columns)
    steps, firsts = np.zeros((frames, width), np.int8), np.zeros(frames, np.int64)
    earlier, now = np.full(width, -np.inf), np.empty(width)
    earlier[0], before, best = 0, 0, 0
    for time in range(frames):
        first = firsts[time] = max(before, min(best - width // 2, states - width))
        peak = -np.inf
        for place in range(width):
            state, score = first + place, -np.inf
            if needed[state] < frames - time:
                may_skip = state % 2 == 1 and state > 1 and columns[state] != columns[state - 2]
                for step in range(3 if may_skip else 2):
                    source = state - step - before
                    if 0 <= source < width and earlier[source] > score:
                        score, steps[time, place] = earlier[source], step
                score += scores[time, columns[state]]
            now[place] = score
            if score > peak:
                peak, best = score, state
        earlier, now, before = now, earlier, first
    for time in range(frames - 1, -1, -1):
        path[time] = best
        best -= steps[time, best - firsts[time]]
    return peak
