"""Kaldi's windowed-sinc resampler, for features that must equal Kaldi's after resampling."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def windowed_sinc(seconds: np.ndarray, cutoff: float, zero_crossings: int) -> np.ndarray:
    """Evaluate a Hann-windowed low-pass filter's impulse response at the times `seconds`."""
    turns = 2 * cutoff * seconds
    window = (1 + np.cos(np.pi * (turns / zero_crossings).clip(-1, 1))) / 2
    return window * np.sinc(turns) * 2 * cutoff


def resample_like_kaldi(
    samples: np.ndarray,
    rate: int,
    new_rate: int,
    cutoff: float | None = None,
    zero_crossings: int = 6,
) -> np.ndarray:
    cutoff = cutoff or 0.99 * min(rate, new_rate) / 2
    half_width = zero_crossings / (2 * cutoff)
    radius = math.ceil(half_width * rate) + 1
    common = math.gcd(rate, new_rate)
    period, new_period = rate // common, new_rate // common
    resampled = np.empty(-(-len(samples) * new_rate // rate), np.float32)
    neighbours = sliding_window_view(np.pad(samples, (radius, radius + 1)), 2 * radius + 1)
    # The weights repeat every `new_period` outputs.
    for phase in range(min(new_period, len(resampled))):
        nearest = phase * rate // new_rate
        lags = (nearest + np.arange(-radius, radius + 1)) / rate - phase / new_rate
        weights = windowed_sinc(lags, cutoff, zero_crossings) / rate
        outputs = resampled[phase::new_period]
        outputs[:] = neighbours[nearest::period][: len(outputs)] @ weights.astype(np.float32)
    return resampled
