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
# A run of frames is speech once its probabilities' excess over the threshold adds up to the minimum
# evidence. So a short, clear word counts, as does a long, faint one, but not a first note of music.
_THRESHOLD, _MIN_EVIDENCE = 0.2, 2.4
_MAX_DIP_FRAMES = 4  # frames below the threshold, within a run
_MAX_ONSET_SECONDS = 3  # bounds the samples that must be buffered


class VoiceDetector:
    """Streaming voice activity detection, with the same result however the samples are split.

    Attributes:
        undecided: the earliest time at which speech may yet be reported.
    """

    def __init__(self, rate: float) -> None:
        self._resampler, self._network = Resampler(rate, silero.RATE), silero.Silero()
        self._buffer = np.empty(0, np.float32)
        self._frames = self._dip = 0
        self._evidence = self.undecided = 0.0

    def accept(self, samples: np.ndarray, is_last: bool = False) -> list[Span]:
        """Take the next samples, and return the speech that was detected since the last call."""
        buffer = np.concatenate([self._buffer, self._resampler.accept(samples, is_last)])
        if is_last:
            buffer = np.pad(buffer, (0, -len(buffer) % silero.FRAME))
        whole, self._buffer = np.split(buffer, [len(buffer) // silero.FRAME * silero.FRAME])
        frames, spans = whole.reshape(-1, silero.FRAME), list[Span]()
        for start in range(0, len(frames), _BATCH_FRAMES):
            for probability in self._network.probabilities(frames[start : start + _BATCH_FRAMES]):
                self._step(float(probability) - _THRESHOLD, spans)
        return spans

    def _step(self, excess: float, spans: list[Span]) -> None:
        self._frames += 1
        now = self._frames * _FRAME_SECONDS
        self._evidence += max(0, excess)
        self._dip = self._dip + 1 if excess < 0 else 0
        if self._dip:
            if self._dip > _MAX_DIP_FRAMES or not self._evidence:
                self._evidence, self.undecided = 0, now
        elif self._evidence >= _MIN_EVIDENCE:
            continues = spans and spans[-1].end == self.undecided
            spans.append(Span(spans.pop().start if continues else self.undecided, now))
            self.undecided = now
        else:
            self.undecided = max(self.undecided, now - _MAX_ONSET_SECONDS)


class SpeechChunk(NamedTuple):
    """The next samples of an utterance. Each utterance has a `timeline` of its own."""

    samples: np.ndarray
    timeline: Timeline
    ends_utterance: bool = False


class SpeechFilter:
    """Passes on only the speech and its margins, grouped into utterances.

    Args:
        pause: the seconds without speech that end an utterance. Within one, a pause is shortened
            to the two margins.
        noise: where comfort noise is added.
    """

    def __init__(
        self,
        rate: int,
        pause: float,
        margin: float = MARGIN_SECONDS,
        noise: Noise = "in silence and after",
    ) -> None:
        self._rate, self._pause, self._margin, self._noise_mode = rate, pause, margin, noise
        self._detector, self._noise = VoiceDetector(rate), ComfortNoise(rate)
        self._buffer = np.empty(0, np.float32)
        self._first = 0  # the position of the buffer in the recording, in samples
        self._timeline: Timeline | None = None
        self._chunks: list[SpeechChunk] = []

    @property
    def seconds(self) -> float:
        """The duration of all the audio received so far."""
        return (self._first + len(self._buffer)) / self._rate

    def accept(self, samples: np.ndarray, is_last: bool = False) -> list[SpeechChunk]:
        filled = self._noise.fill(samples)  # digital silence makes the detector less sensitive too
        samples = samples if self._noise_mode == "nowhere" else filled
        self._buffer = np.concatenate([self._buffer, samples]) if len(self._buffer) else samples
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
            self._end_utterance(tail if self._noise_mode == "in silence and after" else tail[:0])
        chunks, self._chunks = self._chunks, []
        return chunks

    def _pause_until(self, time: float, is_over: bool) -> None:
        if self._timeline:
            length = time - (start := self._timeline.speech[-1].end)
            self._keep_until(start + min(self._margin, length / 2))
            if length >= self._pause and (is_over or length >= 2 * self._margin):
                self._end_utterance(self._buffer[:0])
        self._take_until(time - self._margin)

    def _end_utterance(self, samples: np.ndarray) -> None:
        assert self._timeline
        self._chunks.append(SpeechChunk(samples, self._timeline, ends_utterance=True))
        self._timeline = None

    def _keep_until(self, time: float) -> None:
        assert self._timeline
        start = self._first / self._rate
        if len(samples := self._take_until(time)):
            self._timeline.keep(Span(start, self._first / self._rate))
            self._chunks.append(SpeechChunk(samples, self._timeline))

    def _take_until(self, time: float) -> np.ndarray:
        count = max(0, math.floor(time * self._rate + 1e-6) - self._first)
        taken, self._buffer = self._buffer[:count], self._buffer[count:]
        self._first += len(taken)
        return taken
