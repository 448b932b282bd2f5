"""Recognising samples as they arrive."""

import numpy as np
from numpy.typing import ArrayLike

from harken.audio.blocks import Resampler
from harken.audio.decoding import HIGHEST_RATE, LOWEST_RATE
from harken.audio.samples import from_array
from harken.errors import ConfigError, DataError
from harken.recognizer.backend import Backend
from harken.recognizer.decoder import Decoder
from harken.recognizer.live_decoders import BufferedDecoder, ChunkDecoder
from harken.recognizer.recording_times import in_recording
from harken.recognizer.runner import BatchRunner
from harken.recognizer.transcript import Transcript, joined
from harken.segment.timeline import Timeline
from harken.segment.voice_activity import MARGIN_SECONDS, SpeechFilter
from harken.text.scripts import join_words


class Stream:
    """Recognises one source of live audio. `Recognizer.stream` makes one.

    Only one thread at a time may use it.
    """

    def __init__(
        self,
        decoder: Decoder,
        backend: Backend,
        runner: BatchRunner,
        sample_rate: float,
        endpointing: bool,
    ) -> None:
        if not LOWEST_RATE <= sample_rate <= HIGHEST_RATE:
            raise ConfigError(
                f"sample_rate is {sample_rate}. Give {LOWEST_RATE:,} to {HIGHEST_RATE:,} Hz."
            )
        self._decoder, self._endpointing = decoder, endpointing
        self._rate, rate = sample_rate, decoder.spec.sample_rate
        self._resampler = Resampler(sample_rate, rate)
        pause, margin = decoder.piece_limits.pause, MARGIN_SECONDS
        if endpointing:
            pause = decoder.options.endpoint_seconds
            margin = min(margin, pause / 2)  # or the margin would delay the endpoint
        noise = decoder.piece_limits.noise
        self._speech = SpeechFilter(rate, pause, margin, noise) if decoder.options.vad else None
        self._live = (
            ChunkDecoder(decoder, backend, endpointing)
            if decoder.spec.streams
            else BufferedDecoder(decoder, runner, endpointing)
        )
        self._ended: list[Transcript] = []
        self._is_finished = False

    def accept(self, samples: ArrayLike) -> Transcript:
        """Take more samples, as floats in [-1, 1] or 16-bit integers; return the transcript so far.

        With endpointing, that covers only the current utterance. If any utterances have ended, it
        covers those instead and has `is_final` set, and the stream then forgets them.
        """
        self._check_open()
        mono, second = from_array(samples), round(self._rate)
        for start in range(0, len(mono), second):
            self._feed(mono[start : start + second], is_last=False)
        if self._endpointing and self._ended:
            return self._pop_ended()
        texts = [*(each.text for each in self._ended), self._live.partial_text]
        return Transcript(join_words(texts), is_final=False)

    def finish(self) -> Transcript:
        """End the stream, and return the final transcript of all that is not yet final."""
        self._check_open()
        self._is_finished = True
        self._feed(np.empty(0, np.float32), is_last=True)
        return self._pop_ended()

    def _check_open(self) -> None:
        if self._is_finished:
            raise DataError("This stream is finished. Make a new one for more samples.")

    def _feed(self, samples: np.ndarray, is_last: bool) -> None:
        samples = self._resampler.accept(samples, is_last)
        if not self._speech:
            self._decode(samples, None, is_last)
            return
        for kept in self._speech.accept(samples, is_last):
            self._decode(*kept)

    def _decode(self, samples: np.ndarray, timeline: Timeline | None, is_last: bool) -> None:
        ended = self._live.accept(samples, is_last)
        self._ended += [in_recording(each, timeline) for each in ended if each.text]

    def _pop_ended(self) -> Transcript:
        ended, self._ended = self._ended or [self._decoder.empty_transcript()], []
        return joined(ended)
