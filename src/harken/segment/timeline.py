"""Where the samples that were kept of a recording came from."""

import bisect
from typing import NamedTuple

import numpy as np

_SHORTEST_PAUSE_SECONDS = 0.15  # a word may have such a gap in it


class Span(NamedTuple):
    """In seconds."""

    start: float
    end: float


class Timeline:
    """*Kept* times count the kept samples alone, from 0. All others are the recording's.

    Attributes:
        speech: in order, and apart.
    """

    def __init__(self) -> None:
        self.speech: list[Span] = []
        self._spans: list[Span] = []
        self._kept_starts = [0.0]  # of those, and of the next

    def add_speech(self, span: Span) -> None:
        goes_on = self.speech and span.start - self.speech[-1].end < _SHORTEST_PAUSE_SECONDS
        self.speech.append(Span(self.speech.pop().start, span.end) if goes_on else span)

    def keep(self, span: Span) -> None:
        if self._spans and self._spans[-1].end == span.start:
            span = Span(self._spans.pop().start, span.end)
            self._kept_starts.pop()
        self._spans.append(span)
        self._kept_starts.append(self._kept_starts[-1] + span.end - span.start)

    def in_recording(self, kept: float) -> float:
        at = min(bisect.bisect(self._kept_starts, max(0, kept)), len(self._spans)) - 1
        return min(self._spans[at].start + kept - self._kept_starts[at], self._spans[at].end)

    def in_kept(self, time: float) -> float:
        """For a time that was kept."""
        at = max(0, bisect.bisect(self._spans, time, key=lambda span: span.start) - 1)
        return self._kept_starts[at] + time - self._spans[at].start

    def speech_within(self, start: float, end: float) -> list[Span]:
        """All of each stretch of speech that reaches between these times."""
        return self.speech[slice(*self._places(start, end))]

    def _places(self, start: float, end: float) -> tuple[int, int]:
        first = bisect.bisect(self.speech, start, key=lambda span: span.end)
        return first, bisect.bisect_left(self.speech, end, key=lambda span: span.start)

    def speech_around(self, kept: Span) -> list[Span]:
        """The stretches that reach into it, and the next one on either side."""
        first, last = self._places(*map(self.in_recording, kept))
        return self.speech[max(0, first - 1) : last + 1]

    def is_speech(self, kept: np.ndarray) -> np.ndarray:
        """For each of some rising times."""
        near = self.speech_within(self.in_recording(kept[0]), self.in_recording(kept[-1]))
        edges = [self.in_kept(time) for span in near for time in span]
        return np.searchsorted(edges, kept) % 2 == 1
