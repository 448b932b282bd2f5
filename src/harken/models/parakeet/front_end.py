"""Parakeet's log-mel frames, which are standardised over each utterance."""

import numpy as np
from pydantic import Field, PositiveInt

from harken.features.front_end import FrontEnd
from harken.features.slaney import mel_energies

_MIN_ENERGY, _MIN_DEVIATION = 2.0**-24, 1e-5


class ParakeetFeatures(FrontEnd):
    size: int = Field(80, ge=8, le=1024, description="Mel bins.")
    sample_frequency: int = Field(16000, ge=1000, le=384_000, description="The sample rate.")
    hop: PositiveInt = Field(160, description="Samples from one frame to the next.")
    window_size: PositiveInt = Field(400, description="Samples in a frame.")
    fft_size: int = Field(512, ge=2, le=2**16, description="Samples in a padded frame.")
    preemphasis: float = Field(0.97, ge=0, le=1, description="The pre-emphasis coefficient.")

    @property
    def frame_shift(self) -> float:
        return 1000 * self.hop / self.sample_frequency

    def frames(self, samples: int) -> int:
        return samples // self.hop

    def compute(self, samples: np.ndarray) -> np.ndarray:
        # One frame has no deviation, and neither has digital silence.
        if (count := self.frames(len(samples))) < 2 or not samples.any():
            return np.empty((0, self.size), np.float32)
        emphasised = np.append(samples[:1], samples[1:] - self.preemphasis * samples[:-1])
        padding = self.fft_size - self.window_size
        window = np.pad(np.hanning(self.window_size), (padding // 2, padding - padding // 2))
        centred = np.pad(emphasised, self.fft_size // 2)
        energies = mel_energies(centred, self.sample_frequency, window, self.hop, self.size)
        logs = np.log(energies[:count].astype(np.float64) + _MIN_ENERGY)
        return _standardise(logs).astype(np.float32)

    def part(self, features: np.ndarray, frames: range) -> np.ndarray:
        return _standardise(super().part(features, frames))


def _standardise(frames: np.ndarray) -> np.ndarray:
    return np.asarray((frames - frames.mean(0)) / (frames.std(0, ddof=1) + _MIN_DEVIATION))
