"""Kaldi's windowed-sinc resampler, for features that must equal Kaldi's after resampling."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_ZERO_CROSSINGS = 6


def resample_like_kaldi(samples: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    cutoff = 0.99 * min(rate, new_rate) / 2
    half_width = _ZERO_CROSSINGS / (2 * cutoff)
    reach = math.ceil(half_width * rate) + 1
    common = math.gcd(rate, new_rate)
    period, new_period = rate // common, new_rate // common
    resampled = np.empty(-(-len(samples) * new_rate // rate), np.float32)
    neighbours = sliding_window_view(np.pad(samples, (reach, reach + 1)), 2 * reach + 1)
    # The weights repeat every `new_period` outputs.
    for phase in range(min(new_period, len(resampled))):
        nearest = phase * rate // new_rate
        lags = (nearest + np.arange(-reach, reach + 1)) / rate - phase / new_rate
        window = (1 + np.cos(np.pi * (lags / half_width).clip(-1, 1))) / 2
        weights = window * np.sinc(2 * cutoff * lags) * 2 * cutoff / rate
        outputs = resampled[phase::new_period]
        outputs[:] = neighbours[nearest::period][: len(outputs)] @ weights.astype(np.float32)
    return resampled
