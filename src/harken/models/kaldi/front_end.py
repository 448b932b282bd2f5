"""The features that a Kaldi recipe computes for its network."""

from typing import Self

import numpy as np
from pydantic import model_validator

from harken.features.front_end import FrontEnd
from harken.features.options import FbankOptions, MfccOptions
from harken.features.pitch_tracking import PitchOptions, ProcessPitchOptions, pitch, process_pitch
from harken.features.spectral import fbank, mfcc
from harken.features.stream import FeatureStream
from harken.kaldi import ivectors

PITCH_SIZE = 3
# Where a model folder keeps the global CMVN statistics, and each of the i-vector extractor's files.
STATS = "global_cmvn.stats"
EXTRACTOR = {name: f"ivector/{name}" for name in ivectors.FILES}


class KaldiFrontEnd(FrontEnd):
    """Either `mfcc` or `fbank`, optionally followed by pitch features."""

    mfcc: MfccOptions | None = None
    fbank: FbankOptions | None = None
    pitch: PitchOptions | None = None
    process_pitch: ProcessPitchOptions = ProcessPitchOptions()

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if (self.mfcc is None) == (self.fbank is None):
            raise ValueError("give one of mfcc and fbank")
        if self.pitch and self.pitch.sample_frequency != self.sample_frequency:
            raise ValueError("the pitch has another sample_frequency than the rest")
        return self

    @property
    def spectral(self) -> MfccOptions | FbankOptions:
        return self.mfcc or self.fbank or FbankOptions()

    @property
    def sample_frequency(self) -> float:
        return self.spectral.sample_frequency

    @property
    def frame_shift(self) -> float:
        return self.spectral.frame_shift

    @property
    def size(self) -> int:
        return self.spectral.size + (PITCH_SIZE if self.pitch else 0)

    def compute(self, samples: np.ndarray) -> np.ndarray:
        """Dither with a fixed seed, since the network has never seen digital silence."""
        rate, extract = self.sample_frequency, mfcc if self.mfcc else fbank
        frames = extract(samples, rate, seed=0, **self.spectral.model_dump())
        if not self.pitch:
            return frames
        track = pitch(samples, rate, **self.pitch.model_dump())
        track = process_pitch(track, seed=0, **self.process_pitch.model_dump())
        return np.hstack([frames[: len(track)], track[: len(frames)]])

    def stream(self) -> FeatureStream | None:
        """Stream with the same dither as for a whole recording. Pitch cannot be streamed."""
        if self.pitch:
            return None
        kind = "mfcc" if self.mfcc else "fbank"
        return FeatureStream(kind, self.sample_frequency, seed=0, **self.spectral.model_dump())
