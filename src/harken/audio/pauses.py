"""Cutting a long recording at its pauses."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_LEVELS_PER_SECOND = 100
_AROUND, _AT_THE_CUT = 51, 21  # levels: a long pause is best, and its middle must be quiet
_PAUSE_DB, _SILENCE_DB = 20, 60  # under the speech near it
_FOR_LENGTH_DB = 6  # what the longest piece gains over the shortest
_MOST_OVERLAP_SECONDS = 1


class Piece(NamedTuple):
    """Its times are seconds of the recording.

    Attributes:
        cut: where the next piece takes over. If that is before `end`, the two overlap.
    """

    samples: np.ndarray
    start: float
    cut: float
    end: float


def cut_at_pauses(
    blocks: Iterable[np.ndarray], rate: int, longest: float, whole: float, may_overlap: bool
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
            place, is_pause = _quietest(held[:size], hop, size // 3, size - max(margin, size // 10))
            reach = 0 if is_pause else margin
            times = (start, start + place, start + place + reach)
            yield Piece(held[: place + reach], *(each / rate for each in times))
            held, start, limit = held[place - reach :], start + place - reach, size
    end = (start + len(held)) / rate
    yield Piece(held, start / rate, end, end)


def _quietest(samples: np.ndarray, hop: int, first: int, last: int) -> tuple[int, bool]:
    """The best sample from `first` to `last` to cut at, and whether it lies in a pause."""
    levels = 10 * np.log10(samples[: len(samples) // hop * hop].reshape(-1, hop).var(1) + 1e-12)
    levels = (levels - np.percentile(levels, 90)).clip(min=-_SILENCE_DB)

    def around(count: int) -> np.ndarray:
        windows = sliding_window_view(np.pad(levels, count // 2, "edge"), count)
        return windows[first // hop : last // hop]

    peaks = around(_AT_THE_CUT).max(1)
    costs = around(_AROUND).mean(1) + peaks - np.linspace(0, _FOR_LENGTH_DB, len(peaks))
    best = int(costs.argmin())
    return (first // hop + best) * hop, bool(peaks[best] < -_PAUSE_DB)
