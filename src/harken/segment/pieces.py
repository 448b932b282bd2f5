"""From a recording to the pieces of its speech that a model takes."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from harken.segment.comfort_noise import Noise
from harken.segment.pauses import Piece, cut_at_pauses
from harken.segment.voice_activity import SpeechChunk, SpeechFilter


class PieceLimits(NamedTuple):
    """The arguments of `cut_at_pauses`, followed by those of `SpeechFilter`."""

    max_seconds: float
    max_uncut_seconds: float
    may_overlap: bool
    pause: float
    noise: Noise = "in silence and after"


def speech_pieces(blocks: Iterable[np.ndarray], rate: int, limits: PieceLimits) -> Iterator[Piece]:
    """Yield the pieces of speech, and then an empty piece that marks the recording's end."""
    speech = SpeechFilter(rate, limits.pause, noise=limits.noise)

    def speech_chunks() -> Iterator[SpeechChunk]:
        for block in blocks:
            yield from speech.accept(block)
        yield from speech.accept(np.empty(0, np.float32), is_last=True)

    for timeline, chunks in itertools.groupby(speech_chunks(), lambda chunk: chunk.timeline):
        yield from cut_at_pauses((chunk.samples for chunk in chunks), rate, *limits[:3], timeline)
    yield Piece(np.empty(0, np.float32), speech.seconds, speech.seconds, speech.seconds)
