"""Kaldi's pitch tracker (Ghahremani and others, 2014), and the features made from its track."""

import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, NonNegativeInt, model_validator

from harken.errors import ConfigError, DataError
from harken.features.cmvn import window_sums
from harken.features.context import add_deltas, as_frames
from harken.features.signals import Seed, check_finite, one_channel
from harken.features.sinc import resample_like_kaldi, windowed_sinc
from harken.settings import Settings


class PitchOptions(Settings):
    """The options of Kaldi's `compute-kaldi-pitch-feats`, except those that simulate a stream."""

    sample_frequency: int = Field(16000, gt=0, le=10**7, description="Sample rate, in hertz.")
    frame_length: float = Field(25, gt=0, le=1e3, description="Window length, in milliseconds.")
    frame_shift: float = Field(10, gt=0, le=1e3, description="Hop between frames, in milliseconds.")
    preemphasis_coefficient: float = Field(0, ge=0, le=1, description="Pre-emphasis; 0 is none.")
    min_f0: float = Field(50, ge=10, description="Lowest pitch to search for, in hertz.")
    max_f0: float = Field(400, gt=0, description="Highest pitch to search for, in hertz.")
    soft_min_f0: float = Field(10, ge=0, description="Soft floor, in hertz; penalises low pitch.")
    penalty_factor: float = Field(0.1, gt=0, description="Weight of the cost of a pitch change.")
    lowpass_cutoff: float = Field(1000, ge=100, description="Low-pass filter's cutoff, in hertz.")
    resample_frequency: int = Field(4000, gt=0, le=48000, description="Analysis rate, in hertz.")
    delta_pitch: float = Field(0.005, ge=5e-4, description="Relative step between pitch values.")
    nccf_ballast: float = Field(7000, ge=0, description="Damps the correlation of quiet frames.")
    lowpass_filter_width: int = Field(1, ge=1, le=100, description="Low-pass filter's sharpness.")
    upsample_filter_width: int = Field(
        5, ge=1, le=100, description="Sharpness of the filter that interpolates the correlation."
    )
    snip_edges: bool = Field(True, description="Keep only frames that fit within the recording.")

    def samples_in(self, milliseconds: float) -> int:
        return int(self.resample_frequency * milliseconds / 1000)

    @property
    def integer_lags(self) -> range:
        """The lags, in samples, at which the correlation is measured."""
        margin = self.upsample_filter_width / 2
        first, last = (self.resample_frequency / f0 for f0 in (self.max_f0, self.min_f0))
        return range(math.ceil(first - margin), math.floor(last + margin) + 1)

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.min_f0 >= self.max_f0 or self.integer_lags.start < 0:
            raise ValueError("max_f0 must lie above min_f0, and well below resample_frequency")
        if 2 * self.lowpass_cutoff > min(self.sample_frequency, self.resample_frequency):
            raise ValueError("lowpass_cutoff must be at most half of both rates")
        if not self.samples_in(min(self.frame_length, self.frame_shift)):
            raise ValueError("frame_length and frame_shift are in milliseconds, and too short")
        return self


class ProcessPitchOptions(Settings):
    """The options of Kaldi's `process-kaldi-pitch-feats`, but with the noise off by default."""

    pitch_scale: float = Field(2, description="Scale of the normalised log pitch.")
    pov_scale: float = Field(2, description="Scale of the probability-of-voicing feature.")
    pov_offset: float = Field(0, description="Offset added to the probability-of-voicing feature.")
    delta_pitch_scale: float = Field(10, description="Scale of the delta of the log pitch.")
    delta_pitch_noise_stddev: float = Field(0, ge=0, description="Noise added to the delta pitch.")
    normalization_left_context: NonNegativeInt = Field(
        75, le=10**9, description="Earlier frames in the mean that normalises the log pitch."
    )
    normalization_right_context: NonNegativeInt = Field(
        75, le=10**9, description="Later frames in the mean that normalises the log pitch."
    )
    delta_window: int = Field(2, ge=1, le=100, description="Frames on each side for the delta.")
    delay: int = Field(0, ge=0, le=1000, description="Frames by which the output is delayed.")
    add_pov_feature: bool = Field(True, description="Output the probability-of-voicing feature.")
    add_normalized_log_pitch: bool = Field(True, description="Output the normalised log pitch.")
    add_delta_pitch: bool = Field(True, description="Output the delta of the log pitch.")
    add_raw_log_pitch: bool = Field(False, description="Output the log pitch, not normalised.")


def pitch(samples: ArrayLike, sample_rate: float, **options: Any) -> np.ndarray:
    """Track pitch as Kaldi's `compute-kaldi-pitch-feats` does, with the `PitchOptions`.

    Returns (frames, 2): the normalised cross-correlation (NCCF) and the pitch in hertz.
    """
    from harken.features import pitch_kernel  # loads Numba

    settings = PitchOptions.parse({"sample_frequency": sample_rate, **options}, "pitch")
    if sample_rate != settings.sample_frequency:
        raise ConfigError(
            f"The samples are at {sample_rate:g} Hz but sample_frequency is "
            f"{settings.sample_frequency}. Resample them, or correct it."
        )
    signal, scale = one_channel(samples)
    rates = settings.sample_frequency, settings.resample_frequency
    lowpass = settings.lowpass_cutoff, settings.lowpass_filter_width
    resampled = resample_like_kaldi(signal.astype(np.float32) * scale, *rates, *lowpass)
    check_finite(resampled)
    size = settings.samples_in(settings.frame_length)
    hop = settings.samples_in(settings.frame_shift)
    integer_lags = settings.integer_lags
    span = size + integer_lags[-1]
    if len(resampled) < size:
        return np.empty((0, 2), np.float32)
    if settings.snip_edges:
        starts = np.arange((len(resampled) - size) // hop + 1) * hop
    else:
        starts = np.arange(int(len(resampled) / hop + 0.5)) * hop + hop // 2 - span // 2
    products, norms = np.empty((2, len(starts), len(integer_lags)), np.float32)
    preemphasis = settings.preemphasis_coefficient
    pitch_kernel.correlate(
        resampled, starts, size, integer_lags.start, preemphasis, products, norms
    )

    lags = _candidate_lags(settings)
    distances = lags[:, None] - np.array(integer_lags) / rates[1]
    weights = windowed_sinc(distances, rates[1] / 2, settings.upsample_filter_width) / rates[1]
    ballasts = _ballasts(resampled, len(signal), starts + span, settings)[:, None]
    states = pitch_kernel.best_path(
        _nccf(products, norms + ballasts),
        weights,
        np.array([np.flatnonzero(row)[[0, -1]] for row in weights]),
        np.float32(settings.soft_min_f0) * lags,
        np.float32(math.log1p(settings.delta_pitch) ** 2 * settings.penalty_factor),
    )
    correlations = np.einsum("tl,tl->t", _nccf(products, norms), weights[states])
    return np.stack([correlations, 1 / lags[states]], axis=1).astype(np.float32)


def _nccf(products: np.ndarray, norms: np.ndarray) -> np.ndarray:
    return np.divide(products, np.sqrt(norms), np.zeros_like(products), where=norms > 0)


def _candidate_lags(settings: PitchOptions) -> np.ndarray:
    """List the searched lags in seconds. Kaldi rounds each to float32 before making the next."""
    lags, factor = [np.float32(1 / settings.max_f0)], 1 + float(np.float32(settings.delta_pitch))
    while (lag := np.float32(float(lags[-1]) * factor)) <= np.float32(1 / settings.min_f0):
        lags.append(lag)
    return np.array(lags)


def _ballasts(
    signal: np.ndarray, samples: int, ends: np.ndarray, settings: PitchOptions
) -> np.ndarray:
    """Compute each frame's NCCF ballast, which keeps quiet frames from correlating."""
    # Kaldi computes most frames before its resampler has flushed the last few samples.
    held_seconds = settings.lowpass_filter_width / (2 * settings.lowpass_cutoff)
    seconds = samples / settings.sample_frequency - held_seconds
    early = max(1, math.ceil(seconds * settings.resample_frequency - 1e-6))
    variances = np.where(ends <= early, signal[:early].var(dtype=float), signal.var(dtype=float))
    return (variances * settings.samples_in(settings.frame_length)) ** 2 * settings.nccf_ballast


def process_pitch(track: ArrayLike, *, seed: Seed = None, **options: Any) -> np.ndarray:
    """Turn the result of `pitch` into features, as Kaldi's `process-kaldi-pitch-feats` does.

    The default `ProcessPitchOptions` give voicing, log pitch and its delta. `seed` fixes any noise.
    """
    settings, frames = ProcessPitchOptions.parse(options, "process_pitch"), as_frames(track)
    if frames.shape[1] != 2 or not (frames[:, 1] > 0).all():
        raise DataError(f"Expected the (frames, 2) that `pitch` gives, not {frames.shape}.")
    correlation, log_pitch = frames[:, 0].astype(float).clip(-1, 1), np.log(frames[:, 1])
    times = np.arange(len(frames))
    starts = (times - settings.normalization_left_context).clip(min=0)
    ends = (times + settings.normalization_right_context + 1).clip(max=len(frames))
    voiced = _voicing_probability(abs(correlation))
    mean = window_sums(voiced * log_pitch, starts, ends) / window_sums(voiced, starts, ends)
    delta = add_deltas(log_pitch[:, None], delta_order=1, delta_window=settings.delta_window)[:, 1]
    noise = np.random.default_rng(seed).normal(0, settings.delta_pitch_noise_stddev, len(frames))
    voicing = settings.pov_scale * ((1.0001 - correlation) ** 0.15 - 1) + settings.pov_offset
    columns = [
        (settings.add_pov_feature, voicing),
        (settings.add_normalized_log_pitch, (log_pitch - mean) * settings.pitch_scale),
        (settings.add_delta_pitch, (delta + noise) * settings.delta_pitch_scale),
        (settings.add_raw_log_pitch, log_pitch),
    ]
    if not (chosen := [column for is_wanted, column in columns if is_wanted]):
        raise ConfigError("process_pitch: every add_ option is false. Choose at least one.")
    features = np.stack(chosen, axis=1).astype(np.float32)
    return np.concatenate([features[:1].repeat(settings.delay, axis=0), features])


def _voicing_probability(strength: np.ndarray) -> np.ndarray:
    """Map the absolute NCCF to a probability, by the paper's fit to the Keele corpus."""
    rises = 5.4 * np.exp(7.5 * (strength - 1)) + 4.2 * np.exp(20 * (strength - 1))
    log_odds = -5.2 + 4.8 * strength - 2 * np.exp(-10 * strength) + rises
    return 1 / (1 + np.exp(-log_odds))
