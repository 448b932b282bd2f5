"""Cutting a long recording at its pauses."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from harken.segment.timeline import Timeline

_LEVELS_PER_SECOND = 100
_MEAN_WINDOW, _PEAK_WINDOW = 51, 21  # in levels: a long pause is best, and its middle must be quiet
_PAUSE_DB, _SILENCE_DB = 20, 60  # below the level of the nearby speech
_LENGTH_BONUS_DB = 6  # by which the latest cut is preferred to the earliest
_MAX_OVERLAP_SECONDS = 1


class Piece(NamedTuple):
    """A piece of audio. Times are seconds of the recording, or with a `timeline` of its kept part.

    Attributes:
        cut: where the next piece takes over. If that is before `end`, the two overlap.
    """

    samples: np.ndarray
    start: float
    cut: float
    end: float
    timeline: Timeline | None = None


def cut_at_pauses(
    blocks: Iterable[np.ndarray],
    rate: int,
    max_seconds: float,
    max_uncut_seconds: float,
    may_overlap: bool,
    timeline: Timeline | None = None,
) -> Iterator[Piece]:
    """Yield pieces of up to `max_seconds`, or one piece if all fits in `max_uncut_seconds`.

    Where there is no clear pause, pieces that `may_overlap` reach past the cut to both sides.
    """
    size, hop = round(max_seconds * rate), rate // _LEVELS_PER_SECOND
    margin = round(min(_MAX_OVERLAP_SECONDS, max_seconds / 8) * rate) if may_overlap else 0
    buffer, start, limit = np.empty(0, np.float32), 0, round(max_uncut_seconds * rate)
    for block in blocks:
        buffer = np.concatenate([buffer, block]) if len(buffer) else block
        while len(buffer) > limit:
            # The remainder must not be tiny, whatever the blocks' sizes are.
            first, last = size // 3, size - max(margin, size // 10)
            levels = _levels(buffer[:size], hop)
            if timeline:  # music or noise may be as loud as speech
                starts = (start + hop * np.arange(len(levels))) / rate
                levels -= _PAUSE_DB * ~timeline.is_speech(starts)
            offset, is_pause = _best_cut(levels, hop, first, last)
            overlap = 0 if is_pause else margin
            cut = start + offset
            times = start / rate, cut / rate, (cut + overlap) / rate
            yield Piece(buffer[: offset + overlap], *times, timeline)
            buffer, start, limit = buffer[offset - overlap :], start + offset - overlap, size
    end = (start + len(buffer)) / rate
    yield Piece(buffer, start / rate, end, end, timeline)


def _levels(samples: np.ndarray, hop: int) -> np.ndarray:
    """Measure each hop's level in decibels, relative to the 90th percentile."""
    levels = 10 * np.log10(samples[: len(samples) // hop * hop].reshape(-1, hop).var(1) + 1e-12)
    return np.asarray((levels - np.percentile(levels, 90)).clip(min=-_SILENCE_DB))


def _best_cut(levels: np.ndarray, hop: int, first: int, last: int) -> tuple[int, bool]:
    """Find the best sample to cut at from `first` to `last`, and whether it lies in a pause."""

    def around(count: int) -> np.ndarray:
        windows = sliding_window_view(np.pad(levels, count // 2, "edge"), count)
        return windows[first // hop : last // hop]

    peaks = around(_PEAK_WINDOW).max(1)
    costs = around(_MEAN_WINDOW).mean(1) + peaks - np.linspace(0, _LENGTH_BONUS_DB, len(peaks))
    best = int(costs.argmin())
    return (first // hop + best) * hop, bool(peaks[best] < -_PAUSE_DB)
