"""Finding the speech in samples as they arrive, and leaving out the long pauses."""

import math
from typing import NamedTuple

import numpy as np

from harken.audio.blocks import Resampler
from harken.segment import silero
from harken.segment.comfort_noise import ComfortNoise, Noise
from harken.segment.timeline import Span, Timeline

MARGIN_SECONDS = 0.4  # kept on either side of speech
_FRAME_SECONDS = silero.FRAME / silero.RATE
_BATCH_FRAMES = 512
# A run of frames above the threshold is speech once its excesses add up to the evidence. So a
# short, clear word counts, and a long, faint one; but the first note of some music does not.
_THRESHOLD, _EVIDENCE = 0.2, 2.4
_LONGEST_DIP = 4  # frames below the threshold, within a run
_SLOWEST_ONSET_SECONDS = 3  # which bounds the samples that must be held


class VoiceDetector:
    """Any split of the samples gives the same speech.

    Attributes:
        undecided: the time from which speech may still be found.
    """

    def __init__(self, rate: float) -> None:
        self._resampler, self._network = Resampler(rate, silero.RATE), silero.Silero()
        self._held = np.empty(0, np.float32)
        self._frames = self._dip = 0
        self._evidence = self.undecided = 0.0

    def accept(self, samples: np.ndarray, is_last: bool = False) -> list[Span]:
        """The speech that has been found since the last call."""
        held = np.concatenate([self._held, self._resampler.accept(samples, is_last)])
        if is_last:
            held = np.pad(held, (0, -len(held) % silero.FRAME))
        whole, self._held = np.split(held, [len(held) // silero.FRAME * silero.FRAME])
        frames, found = whole.reshape(-1, silero.FRAME), list[Span]()
        for at in range(0, len(frames), _BATCH_FRAMES):
            for probability in self._network.probabilities(frames[at : at + _BATCH_FRAMES]):
                self._step(float(probability) - _THRESHOLD, found)
        return found

    def _step(self, excess: float, found: list[Span]) -> None:
        self._frames += 1
        now = self._frames * _FRAME_SECONDS
        self._evidence += max(0, excess)
        self._dip = self._dip + 1 if excess < 0 else 0
        if self._dip:
            if self._dip > _LONGEST_DIP or not self._evidence:
                self._evidence, self.undecided = 0, now
        elif self._evidence >= _EVIDENCE:
            goes_on = found and found[-1].end == self.undecided
            found.append(Span(found.pop().start if goes_on else self.undecided, now))
            self.undecided = now
        else:
            self.undecided = max(self.undecided, now - _SLOWEST_ONSET_SECONDS)


class Kept(NamedTuple):
    """The next samples of an utterance, whose `timeline` they share with no other."""

    samples: np.ndarray
    timeline: Timeline
    ends_utterance: bool = False


class SpeechFilter:
    """Gives the speech with its margins, as utterances.

    Args:
        pause: the seconds without speech that end an utterance. Within one, a pause is shortened
            to the two margins.
        noise: where it adds faint noise.
    """

    def __init__(
        self,
        rate: int,
        pause: float,
        margin: float = MARGIN_SECONDS,
        noise: Noise = "in silence and after",
    ) -> None:
        self._adds = noise
        self._rate, self._pause, self._margin = rate, pause, margin
        self._detector, self._noise = VoiceDetector(rate), ComfortNoise(rate)
        self._held, self._first = np.empty(0, np.float32), 0  # and the number of its first sample
        self._timeline: Timeline | None = None
        self._kept: list[Kept] = []

    @property
    def seconds(self) -> float:
        """Of all that it was given."""
        return (self._first + len(self._held)) / self._rate

    def accept(self, samples: np.ndarray, is_last: bool = False) -> list[Kept]:
        filled = self._noise.fill(samples)  # in digital silence the detector grows deaf too
        samples = samples if self._adds == "nowhere" else filled
        self._held = np.concatenate([self._held, samples]) if len(self._held) else samples
        for start, end in self._detector.accept(filled, is_last):
            self._pause_until(start, is_over=True)
            self._timeline = self._timeline or Timeline()
            self._timeline.add_speech(Span(start, min(end, self.seconds)))
            self._keep_until(end)
        if not is_last:
            self._pause_until(self._detector.undecided, is_over=False)
        elif self._timeline:
            self._keep_until((end := self._timeline.speech[-1].end) + self._margin)
            tail = self._noise.after_speech(self.seconds - end)
            self._end_utterance(tail if self._adds == "in silence and after" else tail[:0])
        kept, self._kept = self._kept, []
        return kept

    def _pause_until(self, time: float, is_over: bool) -> None:
        if self._timeline:
            length = time - (start := self._timeline.speech[-1].end)
            self._keep_until(start + min(self._margin, length / 2))
            if length >= self._pause and (is_over or length >= 2 * self._margin):
                self._end_utterance(self._held[:0])
        self._take_until(time - self._margin)

    def _end_utterance(self, samples: np.ndarray) -> None:
        assert self._timeline
        self._kept.append(Kept(samples, self._timeline, ends_utterance=True))
        self._timeline = None

    def _keep_until(self, time: float) -> None:
        assert self._timeline
        start = self._first / self._rate
        if len(samples := self._take_until(time)):
            self._timeline.keep(Span(start, self._first / self._rate))
            self._kept.append(Kept(samples, self._timeline))

    def _take_until(self, time: float) -> np.ndarray:
        count = max(0, math.floor(time * self._rate + 1e-6) - self._first)
        taken, self._held = self._held[:count], self._held[count:]
        self._first += len(taken)
        return taken
