"""Where in the sound Whisper's decoder looks for each token (Radford and others, 2022)."""

from collections.abc import Sequence

import numpy as np

from harken.search import alignment
from harken.search.alignment import TokenAlignment

_LEAST_FRESH_SHARE = 0.05
_REACH_FRAMES = 25  # from a token's peak. Further frames are a pause, or speech that was skipped.


def heard_tokens(tokens: Sequence[int], weights: np.ndarray, period: int) -> int:
    """How many tokens of a repetitive text were said, by their (heads, tokens, time) attention.

    A token that was said draws attention to frames that no earlier token has had, and a token of
    a loop does not. `period` is that of a loop at the text's end, or 0.
    """
    mean = weights.mean(0)
    fresh = np.diff(np.maximum.accumulate(mean), axis=0, prepend=0).sum(1)
    first, window = len(tokens) if period else 0, max(period, 4) if period else 12
    while period and first > period and tokens[first - 1] == tokens[first - 1 - period]:
        first -= 1
    starts = range(first, len(tokens) - window + 1)
    stale = (at for at in starts if fresh[at : at + window].mean() < _LEAST_FRESH_SHARE)
    return next(stale, len(tokens))


def monotonic_path(weights: np.ndarray, probabilities: np.ndarray) -> TokenAlignment | None:
    """The path along which it attends most.

    Args:
        weights: (heads, places, time). The last places predict each token, and then the end.
        probabilities: (tokens,).
    """
    count = len(probabilities)
    scaled = (weights - weights.mean(1, keepdims=True)) / (weights.std(1, keepdims=True) + 1e-9)
    scores = scaled.mean(0)[-count - 1 :].T
    # The blank takes the frames to which no token attends.
    if not (found := alignment.align(np.pad(scores, ((0, 0), (1, 0))), range(1, count + 2))):
        return None
    starts, ends = found.starts[:-1], found.ends[:-1]
    rows = zip(weights.mean(0)[-count - 1 : -1], starts, ends, strict=True)
    peaks = np.array([start + row[start:end].argmax() for row, start, end in rows], np.int64)
    starts, ends = (
        np.maximum(starts, peaks - _REACH_FRAMES),
        np.minimum(ends, peaks + _REACH_FRAMES),
    )
    return TokenAlignment(starts, ends, probabilities, found.score)
