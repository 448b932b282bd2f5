"""Using a model, whatever its family and whatever runs it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from harken import audio as audio_files
from harken.audio.decoding import Source
from harken.audio.samples import from_array
from harken.errors import ConfigError, DataError, UtteranceError
from harken.features import fbank
from harken.features.options import StoredOptions
from harken.models.folder import ModelSpec, find_model
from harken.search import DecodeOptions
from harken.search.interfaces import Encoded

# Attention over a whole utterance costs the square of its length.
MAX_SECONDS = 300
_BATCH_FRAMES, _BATCH_UTTERANCES = 12_000, 64


class Backend(Protocol):
    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> Encoded: ...


@dataclass(frozen=True)
class Transcript:
    text: str


class Recognizer:
    """A model and a way to decode with it. `harken.load` makes one."""

    def __init__(
        self, spec: ModelSpec, backend: Backend, options: DecodeOptions | None = None
    ) -> None:
        self.spec = spec
        self._backend = backend
        options = options.over(spec.decode) if options else spec.decode
        method, self._search = spec.description.search(options)
        self.options = options.changed({"method": method})

    @property
    def sample_rate(self) -> int:
        """The model's own rate. Audio at any other is resampled."""
        if isinstance(self.spec.features, StoredOptions):
            raise ConfigError(
                "This model takes stored features, not audio. Make a data directory with `harken "
                "features`, as for its training, and give that to `harken test`."
            )
        return round(self.spec.features.sample_frequency)

    def transcribe(self, audio: Source | ArrayLike, sample_rate: int | None = None) -> Transcript:
        """Transcribe a path, the bytes of a file, or an array at `sample_rate`.

        An array holds floats in [-1, 1] or 16-bit integers. Several channels are mixed.
        """
        return self.transcribe_features([self.features(audio, sample_rate)])[0]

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
        return fbank(samples, self.sample_rate, **self.spec.features.model_dump() | {"dither": 0})

    def transcribe_features(self, features: Sequence[np.ndarray]) -> list[Transcript]:
        """Transcribe (frames, bins) arrays in batches. One with too few frames gives no words."""
        transcripts = [Transcript("")] * len(features)
        for batch in self._batches(features):
            encoded = self._backend.encode([features[index] for index in batch], self.options)
            for index, best in zip(batch, self._search(encoded, self.options), strict=True):
                transcripts[index] = Transcript(self.spec.tokenizer.decode(best.tokens))
        return transcripts

    def ctc_log_probs(self, features: ArrayLike) -> np.ndarray:
        """(frames, bins) features before normalisation to (frames', tokens)."""
        frames = np.asarray(features, np.float32)
        if not self._is_long_enough(frames):
            return np.empty((0, len(self.spec.tokenizer)), np.float32)
        return self._backend.encode([frames], self.options).ctc_log_probs()[0]

    def _is_long_enough(self, frames: np.ndarray) -> bool:
        bins = self.spec.features.size
        if frames.ndim != 2 or frames.shape[1] != bins or not np.isfinite(frames).all():
            raise DataError(
                f"The model takes finite features of shape (frames, {bins}), not {frames.shape}. "
                "Recognizer.features makes them."
            )
        return self.spec.description.output_frames(len(frames)) > 0

    def _batches(self, features: Sequence[np.ndarray]) -> Iterator[list[int]]:
        order = [index for index, frames in enumerate(features) if self._is_long_enough(frames)]
        order.sort(key=lambda index: -len(features[index]))
        start = 0
        while start < len(order):
            size = min(max(1, _BATCH_FRAMES // len(features[order[start]])), _BATCH_UTTERANCES)
            yield order[start : start + size]
            start += size


def load(
    model: str | os.PathLike[str],
    device: str | None = None,
    options: DecodeOptions | None = None,
    *,
    family: str | None = None,
    allow_commands: bool = False,
) -> Recognizer:
    """Open a model folder, or the final model of a run folder.

    Args:
        device: `cpu`, `cuda` or `cuda:N`; None takes CUDA if there is one.
        options: how to decode; what they leave out is taken from the model.
        family: the `module:Class` of a family from outside the package, which the model may then
            import. `allow_commands` lets it import any.
    """
    folder = find_model(model)
    spec = ModelSpec.load(folder, allow_commands, family)
    from harken.models.network import load_network  # PyTorch loads only for a PyTorch model

    return Recognizer(spec, load_network(folder, spec, device), options)
