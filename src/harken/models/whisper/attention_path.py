"""Token times and loop detection from Whisper's cross-attention (Radford and others, 2022)."""

from collections.abc import Sequence

import numpy as np

from harken.search import alignment
from harken.search.alignment import TokenAlignment

_MIN_NEW_ATTENTION = 0.05
_MAX_FRAMES_FROM_PEAK = 25  # frames further from a token's peak are a pause, or skipped speech


def count_spoken_tokens(tokens: Sequence[int], weights: np.ndarray, period: int) -> int:
    """Count the tokens of a repetitive text that were spoken, by (heads, tokens, time) attention.

    A spoken token draws attention to frames that no earlier token has had, and a hallucinated one
    does not. `period` is the length of a loop at the text's end, or 0.
    """
    mean = weights.mean(0)
    new = np.diff(np.maximum.accumulate(mean), axis=0, prepend=0).sum(1)
    first, window = (len(tokens), max(period, 4)) if period else (0, 12)
    while period and first > period and tokens[first - 1] == tokens[first - 1 - period]:
        first -= 1
    starts = range(first, len(tokens) - window + 1)
    loop_starts = (i for i in starts if new[i : i + window].mean() < _MIN_NEW_ATTENTION)
    return next(loop_starts, len(tokens))


def monotonic_path(weights: np.ndarray, probabilities: np.ndarray) -> TokenAlignment | None:
    """Align the tokens along the monotonic path of highest attention.

    Args:
        weights: (heads, positions, time). The last positions predict each token, and then the end.
        probabilities: (tokens,).
    """
    count = len(probabilities)
    scaled = (weights - weights.mean(1, keepdims=True)) / (weights.std(1, keepdims=True) + 1e-9)
    scores = scaled.mean(0)[-count - 1 :].T
    # The blank takes the frames to which no token attends.
    if not (path := alignment.align(np.pad(scores, ((0, 0), (1, 0))), range(1, count + 2))):
        return None
    starts, ends = path.starts[:-1], path.ends[:-1]
    rows = zip(weights.mean(0)[-count - 1 : -1], starts, ends, strict=True)
    peaks = np.array([start + row[start:end].argmax() for row, start, end in rows], np.int64)
    starts = np.maximum(starts, peaks - _MAX_FRAMES_FROM_PEAK)
    ends = np.minimum(ends, peaks + _MAX_FRAMES_FROM_PEAK)
    return TokenAlignment(starts, ends, probabilities, path.score)
