"""The base class of all front ends, and the two front ends that most families share."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveFloat

from harken.errors import DataError, UtteranceError
from harken.features.cmvn import apply_cmvn
from harken.features.options import FbankOptions
from harken.features.spectral import fbank
from harken.features.stream import FeatureStream
from harken.settings import Settings


class FrontEnd(Settings):
    """A model's `features` settings.

    A subclass also has a `size` (the values in a frame), a `frame_shift` in milliseconds and, if
    it takes audio, a `sample_frequency`.

    Attributes:
        takes_audio: if false, it takes frames that a corpus has stored; see `from_stored`.
    """

    takes_audio: ClassVar[bool] = True

    @property
    def max_seconds(self) -> float:
        """The longest audio that the front end takes at once."""
        return math.inf

    def frames(self, samples: int) -> int:
        """Count the frames that this many samples give."""
        raise NotImplementedError

    def compute(self, samples: np.ndarray) -> np.ndarray:
        """Turn (samples,) float32 in [-1, 1] into (frames, size), deterministically."""
        raise NotImplementedError

    def without_padding(self, features: np.ndarray) -> np.ndarray:
        """Drop any frames that `compute` added as padding."""
        return features

    def part(self, features: np.ndarray, frames: range) -> np.ndarray:
        """Cut some frames out of the result of `compute`, as a network's input of their own."""
        return features[frames.start : frames.stop]

    def compute_for_training(
        self, samples: np.ndarray, random: Callable[[], np.random.Generator]
    ) -> np.ndarray:
        """Like `compute`, but with any noise that only training adds."""
        return self.compute(samples)

    def stream(self) -> FeatureStream | None:
        """Return a streaming form of `compute`, or None if it needs the whole utterance."""
        return None

    def check_source(self, stored_size: int, frame_rate: int) -> None:
        """Refuse an utterance of the wrong kind. `stored_size` is 0 for a recording."""
        if stored_size:
            detail = "the corpus has only its features. Add a wav.scp, or use a model of those."
            raise UtteranceError("missing audio", detail)

    def from_stored(self, frames: np.ndarray, statistics: np.ndarray) -> np.ndarray:
        """Prepare stored (frames, size) for the network, given the speaker's CMVN statistics."""
        raise NotImplementedError


class Fbank(FbankOptions, FrontEnd):
    """Kaldi's log-mel frames. Only training has dither."""

    num_mel_bins: int = Field(80, ge=3, le=1024, description="Number of mel filters.")

    def compute(self, samples: np.ndarray) -> np.ndarray:
        return fbank(samples, self.sample_frequency, **self.model_dump() | {"dither": 0})

    def compute_for_training(
        self, samples: np.ndarray, random: Callable[[], np.random.Generator]
    ) -> np.ndarray:
        seed = random() if self.dither else None
        return fbank(samples, self.sample_frequency, seed=seed, **self.model_dump())

    def stream(self) -> FeatureStream:
        return FeatureStream("fbank", self.sample_frequency, **self.model_dump() | {"dither": 0})


class StoredFeatures(FrontEnd):
    """Features that are read from a Kaldi data directory."""

    takes_audio: ClassVar[bool] = False

    size: int = Field(80, ge=1, description="Number of values in a frame.")
    frame_shift: PositiveFloat = Field(10, description="Hop between frames, in milliseconds.")
    norm_means: bool = Field(True, description="Subtract the speaker's mean, from `cmvn.scp`.")
    norm_vars: bool = Field(False, description="Also divide by the speaker's standard deviation.")

    def check_source(self, stored_size: int, frame_rate: int) -> None:
        remedy = "Give a data directory whose feats.scp was computed as in training."
        if stored_size != self.size:
            has = f"{stored_size} values in a frame" if stored_size else "audio, not features"
            detail = f"it has {has}, and the model takes {self.size}. {remedy}"
            raise UtteranceError("features of the wrong size", detail)
        if frame_rate != (wanted := round(1000 / self.frame_shift)):
            detail = f"it has {frame_rate} frames a second, and the model takes {wanted}. {remedy}"
            raise UtteranceError("features at the wrong rate", detail)

    def from_stored(self, frames: np.ndarray, statistics: np.ndarray) -> np.ndarray:
        if not self.norm_means:
            return frames
        if not statistics.size:
            raise UtteranceError(
                "missing CMVN statistics",
                "its speaker is not in cmvn.scp. Run `harken features`, or compute_cmvn_stats.sh.",
            )
        try:
            return apply_cmvn(frames, statistics, norm_vars=self.norm_vars)
        except DataError as error:
            raise UtteranceError("wrong CMVN statistics", str(error)) from None
