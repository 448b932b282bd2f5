"""Two ways to decode samples that are still arriving.

Times count from the first sample, and start again from 0 after a call with `is_last`.
"""

from dataclasses import replace

import numpy as np

from harken.recognizer.backend import Backend
from harken.recognizer.batches import Job
from harken.recognizer.decoder import Decoder
from harken.recognizer.runner import BatchRunner
from harken.recognizer.streaming_encoders import StreamingEncoder, WindowedEncoder
from harken.recognizer.transcript import Transcript, shifted
from harken.search.interfaces import History
from harken.search.partial import CtcPartial, GraphPartial
from harken.segment.pauses import cut_at_pauses
from harken.text.scripts import join_words

_DEFAULT_CHUNK = 16
_CARRIED_SHARE = 0.7  # this much of the pause that ends an utterance also begins the next one
_EMPTY_SECONDS = 5  # an utterance without words is restarted after this long
_SHORT_PAUSE_SECONDS = 0.5  # ends an utterance that has grown too long
_OVERTIME_SECONDS = 10  # over this time, the pause that is needed shrinks to 0


class BufferedDecoder:
    """Buffers samples until a piece is full or they end, for a model that cannot stream."""

    partial_text = ""

    def __init__(self, decoder: Decoder, runner: BatchRunner, endpointing: bool) -> None:
        self._spec, self._runner = decoder.spec, runner
        limits = decoder.piece_limits
        self._limits = (
            limits.max_seconds,
            limits.max_seconds if endpointing else limits.max_uncut_seconds,
        )
        self._buffer, self._start = np.empty(0, np.float32), 0.0
        self._histories: dict[Decoder, History] = {}

    def accept(self, samples: np.ndarray, is_last: bool) -> list[Transcript]:
        """Return the transcripts of the pieces that have ended."""
        buffer, start = np.concatenate([self._buffer, samples]), self._start
        pieces = list(cut_at_pauses([buffer], self._spec.sample_rate, *self._limits, False))
        if is_last:
            self._buffer, self._start = buffer[:0], 0.0
        else:
            rest = pieces.pop()
            self._buffer, self._start = rest.samples, start + rest.start
        compute = self._spec.features.compute
        jobs = (Job(compute(each.samples), self, True, each, self._histories) for each in pieces)
        return [
            shifted(transcript, start + piece.start, start + piece.end)
            for piece, (transcript,) in self._runner.decode(jobs)
        ]


class ChunkDecoder:
    """Decodes chunk by chunk. Without voice activity detection, the tokens show the pauses."""

    def __init__(self, decoder: Decoder, backend: Backend, endpointing: bool) -> None:
        self._spec = spec = decoder.spec
        self._state_spec = spec.description.streaming_state()
        self._decoder, self._backend = decoder, backend
        if self._state_spec and not decoder.options.chunk:
            self._decoder = decoder.changed({"chunk": _DEFAULT_CHUNK})
        self._options = options = self._decoder.options
        self._endpointing = endpointing and not options.vad
        limits = decoder.piece_limits
        self._max_seconds = limits.max_seconds if endpointing else limits.max_uncut_seconds
        self._partial = (GraphPartial if decoder.graph else CtcPartial)(options, decoder.context)
        self._ended: list[Transcript] = []
        self._reset()

    def _reset(self) -> None:
        self._features = self._spec.features.stream()
        self._first_frame = self._sample_count = 0  # where the utterance starts; all input so far
        self._begin_utterance(np.empty((0, self._spec.features.size), np.float32))

    @property
    def partial_text(self) -> str:
        return self._decoder.text_of(self._partial.tokens)

    def accept(self, samples: np.ndarray, is_last: bool) -> list[Transcript]:
        """Return the transcripts of the utterances that have ended."""
        self._sample_count += len(samples)
        self._accept_features(self._features.accept(samples))
        if is_last:
            self._accept_features(self._features.finish())
            self._end_utterance(flush=True)
            self._reset()
        ended, self._ended = self._ended, []
        return ended

    def _begin_utterance(self, features: np.ndarray) -> None:
        backend, options, bins = self._backend, self._options, self._spec.features.size
        self._encoder = (
            StreamingEncoder(backend, self._state_spec, options, bins)
            if self._state_spec
            else WindowedEncoder(backend, self._decoder.subsampling, options, bins)
        )
        self._encoder.accept(features)
        self._feature_blocks = [features]
        self._partial.reset()

    def _accept_features(self, features: np.ndarray) -> None:
        self._encoder.accept(features)
        if len(features):
            self._feature_blocks.append(features)
        while (encoded := self._encoder.advance()) is not None:
            self._partial.advance(encoded)
            if self._has_ended():
                self._end_utterance(flush=False)

    def _seconds(self, frames: int) -> float:
        return float(frames * self._spec.features.frame_shift / 1000)

    def _has_ended(self) -> bool:
        length = self._seconds(self._encoder.consumed)
        pause = self._partial.silent_frames * self._decoder.frame_seconds
        if length > self._max_seconds:  # ever shorter pauses will do
            patience = 1 - (length - self._max_seconds) / _OVERTIME_SECONDS
            return pause >= patience * min(_SHORT_PAUSE_SECONDS, self._options.endpoint_seconds)
        wait = self._options.endpoint_seconds if self._partial.tokens else _EMPTY_SECONDS
        return self._endpointing and pause >= wait

    def _end_utterance(self, flush: bool) -> None:
        encoded = self._encoder.close(flush)
        # A token is emitted after its sound, so the next word may have begun. Cut before it.
        carried = 0 if flush else int(_CARRIED_SHARE * self._partial.silent_frames)
        frames = self._encoder.consumed - carried * self._decoder.subsampling
        start, length = self._seconds(self._first_frame), self._seconds(frames)
        self._first_frame += frames
        if encoded is not None:
            (result,) = self._decoder.decode(encoded, timed=[True])
            if carried and result.words and result.words[-1].start >= length:
                words = tuple(word for word in result.words if word.start < length)
                result = replace(result, text=join_words(word.text for word in words), words=words)
            received = self._sample_count / self._spec.sample_rate
            end = received if flush else self._seconds(self._first_frame)
            if result.text:
                self._ended.append(shifted(result, start, end))
        if not flush:
            self._begin_utterance(np.concatenate(self._feature_blocks)[frames:])
