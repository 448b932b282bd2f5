"""From a recording to the pieces of its speech that a model takes."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from harken.segment.comfort_noise import Noise
from harken.segment.pauses import Piece, cut_at_pauses
from harken.segment.voice_activity import Kept, SpeechFilter


class PieceLimits(NamedTuple):
    """In seconds; see `cut_at_pauses` and `SpeechFilter`."""

    longest: float
    whole: float
    may_overlap: bool
    pause: float
    noise: Noise = "in silence and after"


def speech_pieces(blocks: Iterable[np.ndarray], rate: int, limits: PieceLimits) -> Iterator[Piece]:
    """The last piece is empty, and stands at the recording's end."""
    speech = SpeechFilter(rate, limits.pause, noise=limits.noise)

    def kept() -> Iterator[Kept]:
        for block in blocks:
            yield from speech.accept(block)
        yield from speech.accept(np.empty(0, np.float32), is_last=True)

    for timeline, own in itertools.groupby(kept(), lambda each: each.timeline):
        yield from cut_at_pauses((each.samples for each in own), rate, *limits[:3], timeline)
    yield Piece(np.empty(0, np.float32), speech.seconds, speech.seconds, speech.seconds)
