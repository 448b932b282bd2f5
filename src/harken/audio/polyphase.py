"""A quick resampler for ratios of small numbers, such as a change of speed by a tenth.

It is a Kaiser-windowed sinc: flat to 85 % of the lower Nyquist frequency, and 70 dB down from
105 % on. That is for augmentation. Everything else goes through soxr, which is sharper and slower.
"""

import functools
import math
from fractions import Fraction

import numpy as np

from harken.audio.samples import resample
from harken.simd import LANES, kernel, load, splat, store

_ZERO_CROSSINGS, _CUTOFF, _KAISER_BETA = 23, 0.95, 7.2
_MAX_PERIOD = 200
_UNROLL = 4  # periods that share each load of the weights


@kernel
def _filter(
    padded: np.ndarray, starts: np.ndarray, weights: np.ndarray, step: int, out: np.ndarray
) -> None:
    """Fill (periods, groups * LANES) `out`. A lane is an output; a period takes `step` inputs.

    Group g of a period weighs the inputs from `starts[g]` on by the (taps, LANES) `weights[g]`.
    """
    groups, taps, _ = weights.shape
    width = groups * LANES
    for period in range(0, len(out), _UNROLL):
        for group in range(groups):
            first = period * step + starts[group]
            a = b = c = d = splat(0)
            for tap in range(taps):
                weight = load(weights, (group * taps + tap) * LANES)
                a = a + weight * splat(padded[np.uint64(first + tap)])
                b = b + weight * splat(padded[np.uint64(first + tap + step)])
                c = c + weight * splat(padded[np.uint64(first + tap + 2 * step)])
                d = d + weight * splat(padded[np.uint64(first + tap + 3 * step)])
            offset = period * width + group * LANES
            store(out, offset, a)
            store(out, offset + width, b)
            store(out, offset + 2 * width, c)
            store(out, offset + 3 * width, d)


@functools.lru_cache(maxsize=32)
def _design(ratio: Fraction) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Return the kernel's `starts`, `weights` and `step`, and the length of the left padding."""
    outputs = math.lcm(ratio.denominator, LANES)
    cutoff = _CUTOFF * min(1, 1 / float(ratio))
    half_width = math.ceil(_ZERO_CROSSINGS / cutoff)
    times = (np.arange(outputs) * float(ratio)).reshape(-1, 1, LANES)
    starts = np.floor(times[:, :, :1]).astype(np.int64)
    taps = 2 * half_width + math.ceil(LANES * ratio) + 1
    lags = starts + np.arange(taps)[:, None] - half_width - times
    window = np.i0(_KAISER_BETA * np.sqrt((1 - (lags / half_width) ** 2).clip(min=0)))
    weights = np.where(np.abs(lags) < half_width, window * np.sinc(cutoff * lags), 0)
    weights /= weights.sum(axis=1, keepdims=True)
    return starts.ravel(), weights.astype(np.float32), int(outputs * ratio), half_width


def resample_quickly(samples: np.ndarray, rate: float, new_rate: float) -> np.ndarray:
    """Resample (samples,) float32, falling back on soxr if the ratio is not a simple fraction."""
    if rate == new_rate or min(rate, new_rate) <= 0 or samples.ndim != 1:
        return resample(samples, rate, new_rate)
    ratio = Fraction(rate / new_rate).limit_denominator(_MAX_PERIOD)
    if not math.isclose(ratio, rate / new_rate, rel_tol=1e-9):
        return resample(samples, rate, new_rate)
    starts, weights, step, lead = _design(ratio)
    count, width = round(len(samples) / ratio), len(weights) * LANES
    periods = math.ceil(count / width / _UNROLL) * _UNROLL
    padded = np.empty(max(periods * step, len(samples)) + weights.shape[1], np.float32)
    padded[:lead] = padded[lead + len(samples) :] = 0
    padded[lead : lead + len(samples)] = samples
    out = np.empty((periods, width), np.float32)
    _filter(padded, starts, weights, step, out)
    return out.reshape(-1)[:count]
