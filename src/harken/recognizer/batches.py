"""Pieces to decode, and how they are put into batches."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from more_itertools import constrained_batches

from harken.recognizer.decoder import Decoder
from harken.search.interfaces import History
from harken.segment.pauses import Piece

_BATCH_PIECES, _WINDOW_PIECES = 64, 512
_WINDOW_SECONDS = 240  # or the length of one batch, if that is more
_MAX_PADDING_SECONDS = 10  # beyond this, padding costs more than another batch

PieceFeatures = tuple[Piece, np.ndarray]  # a piece without samples, and (frames, size) features


class Job(NamedTuple):
    """One piece to decode.

    Attributes:
        speaker: a model that adapts does so over consecutive jobs with the same speaker.
        timed: whether word times are needed.
        owner: any value of the caller's, which comes back with the transcripts.
        histories: each decoder's history, which all pieces of a recording share.
    """

    features: np.ndarray
    speaker: Hashable
    timed: bool
    owner: Any = None
    histories: dict[Decoder, History] | None = None


def jobs_of(pieces: Iterable[PieceFeatures], speaker: Hashable, timed: bool) -> Iterator[Job]:
    """Make a recording's jobs, each owned by its piece. Overlaps need word times to be joined."""
    follows_overlap, histories = False, dict[Decoder, History]()
    for piece, features in pieces:
        overlaps = piece.cut < piece.end
        yield Job(features, speaker, timed or overlaps or follows_overlap, piece, histories)
        follows_overlap = overlaps


def windows(jobs: Iterable[Job], frame_seconds: float, batch_seconds: float) -> Iterator[list[Job]]:
    """Group the jobs into windows, each of which is read ahead and sorted by length."""
    max_frames = round(max(_WINDOW_SECONDS, batch_seconds) / frame_seconds)
    groups = constrained_batches(
        jobs, max_frames, _WINDOW_PIECES, lambda job: len(job.features), strict=False
    )
    return map(list, groups)


def batches(
    indices: Iterable[int], seconds: Sequence[float], max_seconds: float, pads: bool
) -> Iterator[list[int]]:
    """Split `indices` into batches whose `seconds`, with any padding, are within the limit."""
    batch: list[int] = []
    for index in indices:
        lengths = [seconds[each] for each in (*batch, index)]
        padded = len(lengths) * max(lengths) if pads else sum(lengths)
        is_full = len(batch) >= _BATCH_PIECES or padded > max_seconds
        if batch and (is_full or padded - sum(lengths) > _MAX_PADDING_SECONDS):
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
