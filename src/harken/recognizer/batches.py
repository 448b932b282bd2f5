"""Pieces to decode, and how they are put into batches."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from harken.recognizer.decoder import Decoder
from harken.search.interfaces import History
from harken.segment.pauses import Piece

_BATCH_PIECES, _WINDOW_PIECES = 64, 512
_WINDOW_SECONDS = 240  # at the least
_MOST_PADDING_SECONDS = 10  # more costs more than another batch would

PieceFeatures = tuple[Piece, np.ndarray]  # a piece, without its samples, and its (frames, size)


class Job(NamedTuple):
    """One piece to decode.

    Attributes:
        speaker: a model that adapts does so over each run of jobs with the same one.
        timed: whether its words need their times.
        owner: for the caller.
        histories: by each decoder. A recording's pieces share them.
    """

    features: np.ndarray
    speaker: Hashable
    timed: bool
    owner: Any = None
    histories: dict[Decoder, History] | None = None


def jobs_of(pieces: Iterable[PieceFeatures], speaker: Hashable, timed: bool) -> Iterator[Job]:
    """Of one recording, each owned by its piece. Pieces that overlap are joined by their times."""
    follows_overlap, histories = False, dict[Decoder, History]()
    for piece, features in pieces:
        overlaps = piece.cut < piece.end
        yield Job(features, speaker, timed or overlaps or follows_overlap, piece, histories)
        follows_overlap = overlaps


def windows(jobs: Iterable[Job], frame_seconds: float, batch_seconds: float) -> Iterator[list[Job]]:
    """What is read ahead, to be sorted by length."""
    window, seconds = list[Job](), 0.0
    for job in jobs:
        seconds += (own := len(job.features) * frame_seconds)
        is_full = seconds > max(_WINDOW_SECONDS, batch_seconds) or len(window) >= _WINDOW_PIECES
        if window and is_full:
            yield window
            window, seconds = [], own
        window.append(job)
    if window:
        yield window


def batches(
    places: Iterable[int], seconds: Sequence[float], most: float, pads: bool
) -> Iterator[list[int]]:
    """Runs of these places in `seconds`, which with any padding last at `most` so long."""
    batch = list[int]()
    for place in places:
        own = [seconds[each] for each in (*batch, place)]
        padded = len(own) * max(own) if pads else sum(own)
        is_full = len(batch) >= _BATCH_PIECES or padded > most
        if batch and (is_full or padded - sum(own) > _MOST_PADDING_SECONDS):
            yield batch
            batch = []
        batch.append(place)
    if batch:
        yield batch
