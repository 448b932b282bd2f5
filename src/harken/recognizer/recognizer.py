"""From audio to a transcript."""

import os
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from harken import audio as audio_files
from harken.audio.decoding import Source
from harken.audio.samples import from_array
from harken.errors import ConfigError, DataError, UtteranceError
from harken.features import fbank
from harken.features.options import FbankOptions, StoredOptions
from harken.importers.opening import open_model
from harken.models.folder import ModelSpec
from harken.recognizer.decoder import Decoder
from harken.recognizer.transcript import Transcript
from harken.search import DecodeOptions
from harken.search.interfaces import Encoded
from harken.text.phrases import Hotwords

# Attention over a whole utterance costs the square of its length.
MAX_SECONDS = 300
_BATCH_FRAMES, _BATCH_UTTERANCES = 12_000, 64


class Backend(Protocol):
    def adapt(self, features: Sequence[np.ndarray]) -> list[np.ndarray]: ...

    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> Encoded: ...


class Recognizer:
    """A model and a way to decode with it. `harken.load` makes one."""

    def __init__(
        self, spec: ModelSpec, backend: Backend, options: DecodeOptions | None = None
    ) -> None:
        self.spec = spec
        self._backend = backend
        self.decoder = Decoder(spec, options, getattr(backend, "device", None))

    @property
    def options(self) -> DecodeOptions:
        """Those in use."""
        return self.decoder.options

    @property
    def sample_rate(self) -> int:
        """The model's own rate. Audio at any other is resampled."""
        if isinstance(self.spec.features, StoredOptions):
            raise ConfigError(
                "This model takes stored features, not audio. Make a data directory with `harken "
                "features`, as for its training, and give that to `harken test`."
            )
        return round(self.spec.features.sample_frequency)

    def transcribe(
        self,
        audio: Source | ArrayLike,
        sample_rate: int | None = None,
        *,
        hotwords: Hotwords | None = None,
    ) -> Transcript:
        """Transcribe a path, the bytes of a file, or an array at `sample_rate`.

        An array holds floats in [-1, 1] or 16-bit integers. Several channels are mixed.

        Args:
            hotwords: for this call, besides those of the options: phrases, phrases with weights,
                or a file.
        """
        return self.transcribe_features([self.features(audio, sample_rate)], hotwords=hotwords)[0]

    def features(self, audio: Source | ArrayLike, sample_rate: int | None = None) -> np.ndarray:
        """The model's (frames, bins) features of what `transcribe` takes."""
        if isinstance(audio, str | bytes | os.PathLike):
            samples, sample_rate = audio_files.read(audio)
        elif sample_rate is None:
            raise ConfigError("An array does not tell its rate. Pass sample_rate.")
        else:
            samples = from_array(audio)
        samples = audio_files.resample(samples, sample_rate, self.sample_rate)
        if (seconds := len(samples) / self.sample_rate) > MAX_SECONDS:
            detail = f"it lasts {seconds:.0f} s and the limit is {MAX_SECONDS}. Cut it at pauses."
            raise UtteranceError("too long", detail)
        if not isinstance(self.spec.features, FbankOptions):
            return self.spec.features.compute(samples)
        return fbank(samples, self.sample_rate, **self.spec.features.model_dump() | {"dither": 0})

    def transcribe_features(
        self,
        features: Sequence[np.ndarray],
        speakers: Sequence[str | None] | None = None,
        *,
        hotwords: Hotwords | None = None,
    ) -> list[Transcript]:
        """Transcribe (frames, bins) arrays in batches. One with too few frames gives no words.

        A model that adapts to a speaker takes each one's utterances together.
        """
        decoder = self.decoder
        guide = decoder.guide if hotwords is None else decoder.guide_for(self.options, hotwords)
        transcripts = [decoder.nothing()] * len(features)
        for batch, encoded in self.encode(features, speakers):
            for index, best in zip(
                batch, decoder.decode(encoded, self.options, guide), strict=True
            ):
                transcripts[index] = best
        return transcripts

    def encode(
        self, features: Sequence[np.ndarray], speakers: Sequence[str | None] | None = None
    ) -> Iterator[tuple[list[int], Encoded]]:
        """Batches after the network, with the places of their utterances, the longest first."""
        by_speaker: dict[object, list[int]] = {}
        for index, (frames, speaker) in enumerate(
            zip(features, speakers or [None] * len(features), strict=True)
        ):
            if self._is_long_enough(frames):
                by_speaker.setdefault(speaker or index, []).append(index)
        inputs: dict[int, np.ndarray] = {}
        for own in by_speaker.values():
            inputs.update(
                zip(own, self._backend.adapt([features[index] for index in own]), strict=True)
            )
        order, start = sorted(inputs, key=lambda index: (-len(inputs[index]), index)), 0
        while start < len(order):
            size = min(max(1, _BATCH_FRAMES // len(inputs[order[start]])), _BATCH_UTTERANCES)
            batch, start = order[start : start + size], start + size
            yield batch, self._backend.encode([inputs.pop(index) for index in batch], self.options)

    def ctc_log_probs(self, features: ArrayLike) -> np.ndarray:
        """(frames, bins) features before normalisation to (frames', tokens)."""
        for _, encoded in self.encode([np.asarray(features, np.float32)]):
            return encoded.ctc_log_probs()[0]
        return np.empty((0, len(self.spec.tokenizer)), np.float32)

    def _is_long_enough(self, frames: np.ndarray) -> bool:
        bins = self.spec.features.size
        if frames.ndim != 2 or frames.shape[1] != bins or not np.isfinite(frames).all():
            raise DataError(
                f"The model takes finite features of shape (frames, {bins}), not {frames.shape}. "
                "Recognizer.features makes them."
            )
        return self.spec.description.output_frames(len(frames)) > 0


def load(
    model: str | os.PathLike[str],
    device: str | None = None,
    options: DecodeOptions | None = None,
    *,
    family: str | None = None,
    allow_commands: bool = False,
) -> Recognizer:
    """Open a model folder, a run's final model, a hub id, or a Kaldi, WeNet or PaddleSpeech model.

    Args:
        device: `cpu`, `cuda` or `cuda:N`; None takes CUDA if there is one.
        options: how to decode; what they leave out is taken from the model.
        family: the `module:Class` of a family from outside the package, which the model may then
            import. `allow_commands` lets it import any.
    """
    spec = open_model(model, allow_commands, family)
    from harken.models.network import load_network  # PyTorch loads only for a PyTorch model

    return Recognizer(spec, load_network(spec, device), options)
