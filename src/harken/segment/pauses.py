"""Cutting a long recording at its pauses."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from harken.segment.timeline import Timeline

_LEVELS_PER_SECOND = 100
_AROUND, _AT_THE_CUT = 51, 21  # levels: a long pause is best, and its middle must be quiet
_PAUSE_DB, _SILENCE_DB = 20, 60  # under the speech near it
_FOR_LENGTH_DB = 6  # what the longest piece gains over the shortest
_MOST_OVERLAP_SECONDS = 1


class Piece(NamedTuple):
    """Its times are seconds of the recording; or of the kept samples, if it has a `timeline`.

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
    longest: float,
    whole: float,
    may_overlap: bool,
    timeline: Timeline | None = None,
) -> Iterator[Piece]:
    """Pieces of at most `longest` seconds, unless the recording lasts at most `whole`.

    Where there is no clear pause, pieces that `may_overlap` reach past the cut to both sides.
    """
    size, hop = round(longest * rate), rate // _LEVELS_PER_SECOND
    margin = round(min(_MOST_OVERLAP_SECONDS, longest / 8) * rate) * may_overlap
    held, start, limit = np.empty(0, np.float32), 0, round(whole * rate)
    for block in blocks:
        held = np.concatenate([held, block]) if len(held) else block
        while len(held) > limit:
            # The rest must not be a scrap, whatever the blocks' sizes are.
            first, last = size // 3, size - max(margin, size // 10)
            levels = _levels(held[:size], hop)
            if timeline:  # music or noise may be as loud as speech
                starts = (start + hop * np.arange(len(levels))) / rate
                levels -= _PAUSE_DB * ~timeline.is_speech(starts)
            place, is_pause = _quietest(levels, hop, first, last)
            reach = 0 if is_pause else margin
            cut = start + place
            yield Piece(
                held[: place + reach], start / rate, cut / rate, (cut + reach) / rate, timeline
            )
            held, start, limit = held[place - reach :], start + place - reach, size
    end = (start + len(held)) / rate
    yield Piece(held, start / rate, end, end, timeline)


def _levels(samples: np.ndarray, hop: int) -> np.ndarray:
    """In decibels, with 0 for the louder speech."""
    levels = 10 * np.log10(samples[: len(samples) // hop * hop].reshape(-1, hop).var(1) + 1e-12)
    return np.asarray((levels - np.percentile(levels, 90)).clip(min=-_SILENCE_DB))


def _quietest(levels: np.ndarray, hop: int, first: int, last: int) -> tuple[int, bool]:
    """The best sample from `first` to `last` to cut at, and whether it lies in a pause."""

    def around(count: int) -> np.ndarray:
        windows = sliding_window_view(np.pad(levels, count // 2, "edge"), count)
        return windows[first // hop : last // hop]

    peaks = around(_AT_THE_CUT).max(1)
    costs = around(_AROUND).mean(1) + peaks - np.linspace(0, _FOR_LENGTH_DB, len(peaks))
    best = int(costs.argmin())
    return (first // hop + best) * hop, bool(peaks[best] < -_PAUSE_DB)
