"""Kaldi's feature options, with underscores. Only `dither` has another default."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from harken.settings import Settings

MAX_FRAME_SAMPLES, MAX_SPECTROGRAM_SAMPLES = 2**16, 2**13
WindowType = Literal["povey", "hamming", "hanning", "rectangular", "sine", "blackman"]
EPSILON = 2.0**-23  # Kaldi's floor for the argument of a logarithm


class FrameOptions(Settings):
    """How samples become windowed frames."""

    sample_frequency: float = Field(16000, gt=0, le=1e7, description="Sample rate, in hertz.")
    frame_length: float = Field(25, gt=0, le=1e4, description="Window length, in milliseconds.")
    frame_shift: float = Field(10, gt=0, le=1e4, description="Hop between frames, in milliseconds.")
    dither: float = Field(0, ge=0, description="Deviation of added noise, on the 16-bit scale.")
    preemphasis_coefficient: float = Field(0.97, ge=0, le=1, description="Pre-emphasis; 0 is none.")
    remove_dc_offset: bool = Field(True, description="Subtract each frame's mean from its samples.")
    window_type: WindowType = Field("povey", description="The window function.")
    blackman_coeff: float = Field(0.42, description="Constant term of the `blackman` window.")
    round_to_power_of_two: bool = Field(True, description="Zero-pad the FFT to a power of two.")
    snip_edges: bool = Field(True, description="Keep only whole frames; false mirrors the edges.")
    allow_downsample: bool = Field(False, description="Resample audio that has a higher rate.")
    allow_upsample: bool = Field(False, description="Resample audio that has a lower rate.")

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
        """Where the first frame starts. Samples before 0 mirror the start of the recording."""
        return 0 if self.snip_edges else self.hop // 2 - self.window_size // 2

    def frames(self, samples: int) -> int:
        """Count the frames that this many samples give."""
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
    """The options that fbank, MFCC and the spectrogram share."""

    energy_floor: float = Field(0, ge=0, description="Floor on a frame's energy, before the log.")
    raw_energy: bool = Field(True, description="Take the energy before pre-emphasis and windowing.")
    subtract_mean: bool = Field(False, description="Subtract the utterance's mean feature vector.")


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
    num_mel_bins: int = Field(23, ge=3, le=1024, description="Number of mel filters.")
    low_freq: float = Field(20, ge=0, description="Lower edge of the mel filters, in hertz.")
    high_freq: float = Field(
        0, description="Upper edge of the mel filters, in hertz; 0 or less is relative to Nyquist."
    )
    vtln_warp: PositiveFloat = Field(1, description="Vocal tract length (VTLN) warp; 1 is none.")
    vtln_low: float = Field(100, description="Lower knee of the VTLN warp, in hertz.")
    vtln_high: float = Field(
        -500, description="Upper knee of the VTLN warp, in hertz; below 0 is relative to Nyquist."
    )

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

    use_energy: bool = Field(False, description="Add the frame's log energy as an extra value.")
    htk_compat: bool = Field(False, description="Put the energy last, as HTK does, and not first.")
    use_log_fbank: bool = Field(True, description="Take the logarithm of the filter outputs.")
    use_power: bool = Field(True, description="Filter the power spectrum, and not the magnitude.")

    @property
    def size(self) -> int:
        return self.num_mel_bins + self.use_energy


class MfccOptions(MelOptions):
    """The options of Kaldi's `compute-mfcc-feats`."""

    num_ceps: int = Field(13, ge=1, description="Number of cepstral coefficients, including C0.")
    use_energy: bool = Field(True, description="Replace C0 with the frame's log energy.")
    cepstral_lifter: float = Field(22, description="Liftering coefficient; 0 is none.")
    htk_compat: bool = Field(False, description="Put the energy or C0 last, scaled as in HTK.")

    @property
    def size(self) -> int:
        return self.num_ceps

    @model_validator(mode="after")
    def _check_cepstra(self) -> Self:
        if self.num_ceps > self.num_mel_bins:
            raise ValueError(f"num_ceps may be at most num_mel_bins, which is {self.num_mel_bins}")
        return self
