"""Two ways to decode samples that are still arriving.

Their times count from their first sample, and anew after each that `is_last`.
"""

from dataclasses import replace

import numpy as np

from harken.recognizer.backend import Backend
from harken.recognizer.batches import Job
from harken.recognizer.decoder import Decoder
from harken.recognizer.runner import BatchRunner
from harken.recognizer.streaming_encoders import StreamingEncoder, WindowedEncoder
from harken.recognizer.transcript import Transcript, placed
from harken.search.interfaces import History
from harken.search.partial import CtcPartial, GraphPartial
from harken.segment.pauses import cut_at_pauses
from harken.text.scripts import join_words

USUAL_CHUNK = 16
_SHARE_HEARD_AGAIN = 0.7  # of the pause that ends an utterance
_EMPTY_SECONDS = 5  # of an utterance without words, after which it starts afresh
_SHORT_PAUSE_SECONDS, _OVERTIME_SECONDS = 0.5, 10  # for ending one that has grown long


class BufferedDecoder:
    """For a model that takes whole utterances. It waits for the end, or for a piece to be full."""

    partial_text = ""

    def __init__(self, decoder: Decoder, runner: BatchRunner, endpointing: bool) -> None:
        self._spec, self._runner, limits = decoder.spec, runner, decoder.piece_limits
        self._limits = limits.longest, limits.longest if endpointing else limits.whole
        self._held, self._start = np.empty(0, np.float32), 0.0
        self._histories: dict[Decoder, History] = {}

    def accept(self, samples: np.ndarray, is_last: bool) -> list[Transcript]:
        """Those of the pieces that have ended."""
        held, start = np.concatenate([self._held, samples]), self._start
        pieces = list(cut_at_pauses([held], self._spec.sample_rate, *self._limits, False))
        if is_last:
            self._held, self._start = held[:0], 0.0
        else:
            rest = pieces.pop()
            self._held, self._start = rest.samples, start + rest.start
        compute = self._spec.features.compute
        jobs = (Job(compute(own.samples), self, True, own, self._histories) for own in pieces)
        return [
            placed(said, start + piece.start, start + piece.end)
            for piece, (said,) in self._runner.decode(jobs)
        ]


class ChunkDecoder:
    """For a model that streams. Its tokens show the pauses, where no detector does."""

    def __init__(self, decoder: Decoder, backend: Backend, endpointing: bool) -> None:
        self._spec = spec = decoder.spec
        self._stepping = spec.description.stepping()
        self._decoder, self._backend = decoder, backend
        if self._stepping and not decoder.options.chunk:
            self._decoder = decoder.changed({"chunk": USUAL_CHUNK})
        self._options = options = self._decoder.options
        self._endpointing, limits = endpointing and not options.vad, decoder.piece_limits
        self._longest = limits.longest if endpointing else limits.whole
        self._partial = (
            GraphPartial(options, decoder.context)
            if decoder.graph
            else CtcPartial(options, decoder.context)
        )
        self._ended: list[Transcript] = []
        self._reset()

    def _reset(self) -> None:
        self._features = self._spec.features.stream()
        self._start = self._samples = 0  # the utterance's first feature frame, and all that came
        self._begin(np.empty((0, self._spec.features.size), np.float32))

    @property
    def partial_text(self) -> str:
        return self._decoder.text_of(self._partial.tokens)

    def accept(self, samples: np.ndarray, is_last: bool) -> list[Transcript]:
        """Those of the utterances that have ended."""
        self._samples += len(samples)
        self._take(self._features.accept(samples))
        if is_last:
            self._take(self._features.finish())
            self._end_utterance(flush=True)
            self._reset()
        ended, self._ended = self._ended, []
        return ended

    def _begin(self, features: np.ndarray) -> None:
        backend, options, bins = self._backend, self._options, self._spec.features.size
        self._encoder = (
            StreamingEncoder(backend, self._stepping, options, bins)
            if self._stepping
            else WindowedEncoder(backend, self._decoder.subsampling, options, bins)
        )
        self._encoder.accept(features)
        self._heard = [features]
        self._partial.reset()

    def _take(self, features: np.ndarray) -> None:
        self._encoder.accept(features)
        self._heard += [features] * bool(len(features))
        while (encoded := self._encoder.advance()) is not None:
            self._partial.advance(encoded)
            if self._has_ended():
                self._end_utterance(flush=False)

    def _seconds(self, features: int) -> float:
        return float(features * self._spec.features.frame_shift / 1000)

    def _has_ended(self) -> bool:
        length = self._seconds(self._encoder.taken)
        pause = self._partial.quiet_frames * self._decoder.frame_seconds
        if length > self._longest:  # ever shorter pauses will do
            patience = 1 - (length - self._longest) / _OVERTIME_SECONDS
            return pause >= patience * min(_SHORT_PAUSE_SECONDS, self._options.endpoint_seconds)
        wait = self._options.endpoint_seconds if self._partial.tokens else _EMPTY_SECONDS
        return self._endpointing and pause >= wait

    def _end_utterance(self, flush: bool) -> None:
        encoded, decoder = self._encoder.close(flush), self._decoder
        # A token comes after its sound, so the next word may have begun. The cut goes before it.
        again = 0 if flush else int(_SHARE_HEARD_AGAIN * self._partial.quiet_frames)
        taken = self._encoder.taken - again * decoder.subsampling
        start, self._start = self._seconds(self._start), self._start + taken
        if encoded is not None:
            (said,) = decoder.decode(encoded, timed=[True])
            if again and said.words and said.words[-1].start >= self._seconds(taken):
                words = tuple(word for word in said.words if word.start < self._seconds(taken))
                said = replace(said, text=join_words(word.text for word in words), words=words)
            end = self._samples / self._spec.sample_rate if flush else self._seconds(self._start)
            if said.text:
                self._ended.append(placed(said, start, end))
        if not flush:
            self._begin(np.concatenate(self._heard)[taken:])
