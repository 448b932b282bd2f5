"""Forced alignment: the likeliest frames for given tokens."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MOST_CELLS, _FEWEST_STATES = 2**26, 1024  # a cell is a byte
_LEAST_SCORE, _UNSAID = -1e4, -10.0


class TokenAlignment(NamedTuple):
    """For each token: its first frame, the one after its last, and its best probability."""

    starts: np.ndarray
    ends: np.ndarray
    probabilities: np.ndarray
    score: float


def align(log_probs: np.ndarray, labels: Sequence[int]) -> TokenAlignment | None:
    """From (time, tokens) CTC scores, with the blank first. None if the labels do not fit.

    It is exact up to 2^26 pairs of a frame and a state. Beyond that it follows a band of states.
    """
    from harken.search.alignment_kernel import best_path  # loads Numba

    tokens, frames = np.asarray(labels, np.int64), len(log_probs)
    if log_probs.ndim != 2 or (tokens.view(np.uint64) >= log_probs.shape[1]).any():
        raise ValueError(f"the labels do not fit scores of shape {log_probs.shape}")
    columns, needed = np.zeros((2, 2 * len(tokens) + 1), np.int64)
    costs = 1 + np.append(tokens[1:] == tokens[:-1], False)[: len(tokens)]  # a repeat takes a blank
    columns[1::2], needed[:-1:2] = tokens, costs[::-1].cumsum()[::-1]
    needed[1::2] = needed[:-1:2] - 1
    if not frames or needed[0] > frames:
        return None
    scores = np.ascontiguousarray(np.fmax(log_probs, _LEAST_SCORE), np.float32)
    width = min(len(columns), max(_FEWEST_STATES, _MOST_CELLS // frames))
    path = np.empty(frames, np.int64)
    score = best_path(scores, columns, needed, width, path)
    starts, ends = (
        np.searchsorted(path, 2 * np.arange(len(tokens)) + 1, side) for side in ("left", "right")
    )
    own = np.where(path % 2, scores[np.arange(frames), columns[path]], -np.inf)
    peaks = np.maximum.reduceat(own, starts) if len(tokens) else own[:0]
    return TokenAlignment(starts, ends, np.exp(peaks.clip(max=0)), score)


def align_between(
    log_probs: np.ndarray, labels: Sequence[int], points: Sequence[tuple[int, int]]
) -> TokenAlignment | None:
    """Likewise, with some labels fixed at frames. Both rise from each of the `points` to the next.

    Labels that do not fit between two points were never said, and share the frames there.
    """
    if not points:
        return align(log_probs, labels)
    parts, edges = [], [(0, 0), *points, (len(labels), len(log_probs))]
    for (first, start), (last, end) in itertools.pairwise(edges):
        if not (own := align(log_probs[start:end], labels[first:last])):
            frames = np.linspace(0, end - start, last - first, endpoint=False).astype(np.int64)
            own = TokenAlignment(frames, frames + 1, np.zeros(len(frames)), _UNSAID * len(frames))
        parts.append(own._replace(starts=own.starts + start, ends=own.ends + start))
    *arrays, scores = zip(*parts, strict=True)
    starts, ends, probabilities = map(np.concatenate, arrays)
    return TokenAlignment(starts, ends, probabilities, sum(scores))


def greedy_path(log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tokens of each frame's best score, and the frame at which each starts."""
    best = log_probs.argmax(1)
    frames = np.flatnonzero((best != 0) & (best != np.append(0, best[:-1])))
    return best[frames], frames
