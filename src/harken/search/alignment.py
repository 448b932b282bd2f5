"""Forced alignment: the likeliest frames for given tokens."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MAX_CELLS, _MIN_BAND = 2**26, 1024  # a cell is a byte
_MIN_SCORE, _UNSPOKEN = -1e4, -10.0  # the second is the score of a label that does not fit


class TokenAlignment(NamedTuple):
    """Each token's first frame, the frame after its last, and its peak probability."""

    starts: np.ndarray
    ends: np.ndarray
    probabilities: np.ndarray
    score: float


def align(log_probs: np.ndarray, labels: Sequence[int]) -> TokenAlignment | None:
    """Align labels to (time, tokens) CTC scores with blank 0. None if the frames are too few.

    The result is exact up to 2^26 frames times states. Beyond that, a band of states is searched.
    """
    from harken.search.alignment_kernel import best_path  # loads Numba

    tokens, frames = np.asarray(labels, np.int64), len(log_probs)
    if log_probs.ndim != 2 or (tokens.view(np.uint64) >= log_probs.shape[1]).any():
        raise ValueError(f"the labels do not fit scores of shape {log_probs.shape}")
    columns, min_frames = np.zeros((2, 2 * len(tokens) + 1), np.int64)
    columns[1::2] = tokens
    spans = 1 + np.append(tokens[1:] == tokens[:-1], False)[: len(tokens)]  # a repeat takes a blank
    min_frames[:-1:2] = spans[::-1].cumsum()[::-1]
    min_frames[1::2] = min_frames[:-1:2] - 1
    if not frames or min_frames[0] > frames:
        return None
    scores = np.ascontiguousarray(np.fmax(log_probs, _MIN_SCORE), np.float32)
    width = min(len(columns), max(_MIN_BAND, _MAX_CELLS // frames))
    path = np.empty(frames, np.int64)
    score = best_path(scores, columns, min_frames, width, path)
    label_states = 2 * np.arange(len(tokens)) + 1
    starts, ends = np.searchsorted(path, label_states), np.searchsorted(path, label_states, "right")
    label_scores = np.where(path % 2, scores[np.arange(frames), columns[path]], -np.inf)
    peaks = np.maximum.reduceat(label_scores, starts) if len(tokens) else label_scores[:0]
    return TokenAlignment(starts, ends, np.exp(peaks.clip(max=0)), score)


def align_between(
    log_probs: np.ndarray, labels: Sequence[int], anchors: Sequence[tuple[int, int]]
) -> TokenAlignment | None:
    """Align labels, of which some are pinned by `anchors`: rising pairs of an index and a frame.

    Labels that do not fit between two anchors count as unspoken, and share the frames there.
    """
    if not anchors:
        return align(log_probs, labels)
    parts, edges = [], [(0, 0), *anchors, (len(labels), len(log_probs))]
    for (first, start), (last, end) in itertools.pairwise(edges):
        if not (part := align(log_probs[start:end], labels[first:last])):
            times = np.linspace(0, end - start, last - first, endpoint=False).astype(np.int64)
            part = TokenAlignment(times, times + 1, np.zeros(len(times)), _UNSPOKEN * len(times))
        parts.append(part._replace(starts=part.starts + start, ends=part.ends + start))
    *arrays, scores = zip(*parts, strict=True)
    starts, ends, probabilities = map(np.concatenate, arrays)
    return TokenAlignment(starts, ends, probabilities, sum(scores))


def greedy_path(log_probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tokens of the greedy CTC path, and the frame at which each starts."""
    best = log_probs.argmax(1)
    frames = np.flatnonzero((best != 0) & (best != np.append(0, best[:-1])))
    return best[frames], frames
