"""Mapping times between a recording and the part of it that the speech filter kept."""

import bisect
from typing import NamedTuple

import numpy as np

_MIN_PAUSE_SECONDS = 0.15  # a word may have such a gap in it


class Span(NamedTuple):
    """An interval of time, in seconds."""

    start: float
    end: float


class Timeline:
    """*Kept* times count only the kept samples, from 0. All other times are the recording's.

    Attributes:
        speech: the spans of speech, sorted and disjoint.
    """

    def __init__(self) -> None:
        self.speech: list[Span] = []
        self._spans: list[Span] = []
        self._kept_starts = [0.0]  # each span's start in kept time, then the total kept

    def add_speech(self, span: Span) -> None:
        continues = self.speech and span.start - self.speech[-1].end < _MIN_PAUSE_SECONDS
        self.speech.append(Span(self.speech.pop().start, span.end) if continues else span)

    def keep(self, span: Span) -> None:
        if self._spans and self._spans[-1].end == span.start:
            span = Span(self._spans.pop().start, span.end)
            self._kept_starts.pop()
        self._spans.append(span)
        self._kept_starts.append(self._kept_starts[-1] + span.end - span.start)

    def in_recording(self, kept: float) -> float:
        index = min(bisect.bisect(self._kept_starts, max(0, kept)), len(self._spans)) - 1
        span = self._spans[index]
        return min(span.start + kept - self._kept_starts[index], span.end)

    def in_kept(self, time: float) -> float:
        """Convert a time of the recording, which must lie in a kept span, to kept time."""
        index = max(0, bisect.bisect(self._spans, time, key=lambda span: span.start) - 1)
        return self._kept_starts[index] + time - self._spans[index].start

    def speech_within(self, start: float, end: float) -> list[Span]:
        """Return the spans of speech that overlap this interval, unclipped."""
        return self.speech[slice(*self._index_range(start, end))]

    def _index_range(self, start: float, end: float) -> tuple[int, int]:
        first = bisect.bisect(self.speech, start, key=lambda span: span.end)
        return first, bisect.bisect_left(self.speech, end, key=lambda span: span.start)

    def speech_around(self, kept: Span) -> list[Span]:
        """Return the spans of speech that overlap `kept`, and one more on either side."""
        first, last = self._index_range(*map(self.in_recording, kept))
        return self.speech[max(0, first - 1) : last + 1]

    def is_speech(self, kept: np.ndarray) -> np.ndarray:
        """Tell for each of the ascending kept times whether it lies in speech."""
        near = self.speech_within(self.in_recording(kept[0]), self.in_recording(kept[-1]))
        edges = [self.in_kept(time) for span in near for time in span]
        return np.searchsorted(edges, kept) % 2 == 1
