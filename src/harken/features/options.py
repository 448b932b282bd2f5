"""Kaldi's feature options, with underscores. Only `dither` has another default."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from harken.settings import Settings

MAX_FRAME_SAMPLES, MAX_SPECTROGRAM_SAMPLES = 2**16, 2**13
EPSILON = 2.0**-23  # what Kaldi raises a value to before it takes the logarithm


class FrameOptions(Settings):
    """How samples become windowed frames."""

    sample_frequency: float = Field(16000, gt=0, le=1e7, description="In hertz.")
    frame_length: float = Field(25, gt=0, le=1e4, description="In milliseconds.")
    frame_shift: float = Field(10, gt=0, le=1e4, description="In milliseconds.")
    dither: float = Field(0, ge=0, description="Deviation of added noise, on the 16-bit scale.")
    preemphasis_coefficient: float = Field(0.97, ge=0, le=1)
    remove_dc_offset: bool = True
    window_type: Literal["povey", "hamming", "hanning", "rectangular", "sine", "blackman"] = "povey"
    blackman_coeff: float = 0.42
    round_to_power_of_two: bool = True
    snip_edges: bool = True
    allow_downsample: bool = False
    allow_upsample: bool = False

    def _samples_in(self, milliseconds: float) -> int:
        # Kaldi holds its options in single precision, which can decide the last sample.
        return int(self.sample_frequency * 0.001 * float(np.float32(milliseconds)))

    @property
    def window_size(self) -> int:
        return self._samples_in(self.frame_length)

    @property
    def hop(self) -> int:
        return self._samples_in(self.frame_shift)

    @property
    def fft_size(self) -> int:
        size = self.window_size
        return 1 << (size - 1).bit_length() if self.round_to_power_of_two else size

    @property
    def first_sample(self) -> int:
        """Of the first frame. What lies before the recording is its mirror image."""
        return 0 if self.snip_edges else self.hop // 2 - self.window_size // 2

    def frames(self, samples: int) -> int:
        """How many frames so many samples give."""
        if self.snip_edges:
            return max(0, (samples - self.window_size) // self.hop + 1)
        return (samples + self.hop // 2) // self.hop

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if not (2 <= self.window_size <= MAX_FRAME_SAMPLES and 1 <= self.hop <= MAX_FRAME_SAMPLES):
            raise ValueError(
                f"frame_length and frame_shift come to {self.window_size} and {self.hop} samples; "
                f"give milliseconds that make 2 to {MAX_FRAME_SAMPLES} and 1 to {MAX_FRAME_SAMPLES}"
            )
        if self.fft_size % 2:
            raise ValueError(
                f"a frame of {self.fft_size} samples is odd; change frame_length or "
                "set round_to_power_of_two"
            )
        return self


class SpectralOptions(FrameOptions):
    """What fbank, MFCC and the spectrogram share."""

    energy_floor: float = Field(0, ge=0)
    raw_energy: bool = True
    subtract_mean: bool = False


class SpectrogramOptions(SpectralOptions):
    """The options of Kaldi's `compute-spectrogram-feats`."""

    @property
    def size(self) -> int:
        """Values in a frame."""
        return self.fft_size // 2 + 1

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.fft_size > MAX_SPECTROGRAM_SAMPLES:
            raise ValueError(f"frame_length may come to {MAX_SPECTROGRAM_SAMPLES} samples at most")
        return self


class MelOptions(SpectralOptions):
    """The triangular filters."""

    num_mel_bins: int = Field(23, ge=3, le=1024)
    low_freq: float = Field(20, ge=0, description="In hertz.")
    high_freq: float = Field(0, description="In hertz; 0 or less counts from half the rate.")
    vtln_warp: PositiveFloat = 1
    vtln_low: float = 100
    vtln_high: float = -500

    @property
    def top_frequency(self) -> float:
        return self.high_freq if self.high_freq > 0 else self.sample_frequency / 2 + self.high_freq

    @model_validator(mode="after")
    def _check_band(self) -> Self:
        if not self.low_freq < self.top_frequency <= self.sample_frequency / 2:
            raise ValueError(
                f"low_freq and high_freq give {self.low_freq:g} to {self.top_frequency:g} Hz; "
                f"choose a band below {self.sample_frequency / 2:g} Hz"
            )
        return self


class FbankOptions(MelOptions):
    """The options of Kaldi's `compute-fbank-feats`."""

    use_energy: bool = False
    htk_compat: bool = False
    use_log_fbank: bool = True
    use_power: bool = True

    @property
    def size(self) -> int:
        """Values in a frame."""
        return self.num_mel_bins + self.use_energy


class MfccOptions(MelOptions):
    """The options of Kaldi's `compute-mfcc-feats`."""

    num_ceps: int = Field(13, ge=1)
    use_energy: bool = True
    cepstral_lifter: float = 22
    htk_compat: bool = False

    @property
    def size(self) -> int:
        """Values in a frame."""
        return self.num_ceps

    @model_validator(mode="after")
    def _check_cepstra(self) -> Self:
        if self.num_ceps > self.num_mel_bins:
            raise ValueError(f"num_ceps may be at most num_mel_bins, which is {self.num_mel_bins}")
        return self
