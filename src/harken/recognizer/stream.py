"""Recognising samples as they arrive."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from harken.audio.blocks import Resampler
from harken.audio.decoding import HIGHEST_RATE, LOWEST_RATE
from harken.audio.samples import from_array
from harken.errors import ConfigError, DataError
from harken.recognizer.backend import Backend
from harken.recognizer.decoder import Decoder
from harken.recognizer.streaming_encoders import StreamingEncoder, WindowedEncoder
from harken.recognizer.transcript import Transcript, joined, placed
from harken.search.partial import CtcPartial, GraphPartial
from harken.text.scripts import join_words

USUAL_CHUNK = 16
_SHARE_HEARD_AGAIN = 0.7  # of the pause that ends an utterance
_EMPTY_SECONDS = 5  # of an utterance without words, after which it starts afresh
_SHORT_PAUSE_SECONDS, _OVERTIME_SECONDS = 0.5, 10  # for ending one that has grown long


class Stream:
    """`Recognizer.stream` makes one. It serves one source of audio, and one thread at a time."""

    def __init__(
        self, decoder: Decoder, backend: Backend, sample_rate: float, endpointing: bool
    ) -> None:
        self._spec = spec = decoder.spec
        self._stepping = spec.description.stepping()
        if not LOWEST_RATE <= sample_rate <= HIGHEST_RATE:
            raise ConfigError(
                f"sample_rate is {sample_rate}. Give {LOWEST_RATE:,} to {HIGHEST_RATE:,} Hz."
            )
        self._features = spec.features.stream()
        self._decoder, self._backend, self._endpointing = decoder, backend, endpointing
        if self._stepping and not decoder.options.chunk:
            self._decoder = decoder.changed({"chunk": USUAL_CHUNK})
        self._options = options = self._decoder.options
        self._resampler = Resampler(sample_rate, spec.features.sample_frequency)
        self._rate = sample_rate
        self._longest = options.piece_seconds if endpointing else decoder.whole_seconds
        self._partial = (
            GraphPartial(options, decoder.context)
            if decoder.graph
            else CtcPartial(options, decoder.context)
        )
        self._ended: list[Transcript] = []
        self._start = self._samples = 0  # the utterance's first feature frame, and all that came
        self._is_finished = False
        self._begin(np.empty((0, spec.features.size), np.float32))

    def accept(self, samples: ArrayLike) -> Transcript:
        """Take floats in [-1, 1] or 16-bit integers, and give the transcript so far.

        With endpointing that is the present utterance's. When utterances have ended, it is theirs
        instead, with `is_final` set; they are then forgotten.
        """
        self._check_open()
        mono, second = from_array(samples), round(self._rate)
        for at in range(0, len(mono), second):
            self._samples += len(block := mono[at : at + second])
            self._take(self._features.accept(self._resampler.accept(block)))
        if self._endpointing and self._ended:
            return self._hand_over()
        texts = [*(each.text for each in self._ended), self._decoder.text_of(self._partial.tokens)]
        return Transcript(join_words(texts), is_final=False)

    def finish(self) -> Transcript:
        """Flush what is held, and give all that has not been handed over."""
        self._check_open()
        self._is_finished = True
        self._take(self._features.accept(self._resampler.accept(np.empty(0, np.float32), True)))
        self._take(self._features.finish())
        self._end_utterance(flush=True)
        return self._hand_over()

    def _check_open(self) -> None:
        if self._is_finished:
            raise DataError("This stream is finished. Make a new one for more samples.")

    def _hand_over(self) -> Transcript:
        ended, self._ended = self._ended or [self._decoder.nothing()], []
        return joined(ended)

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
            end = self._samples / self._rate if flush else self._seconds(self._start)
            if said.text:
                self._ended.append(placed(said, start, end))
        self._begin(np.concatenate(self._heard)[taken:])
