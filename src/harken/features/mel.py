"""Kaldi's triangular mel filters."""

import numpy as np

from harken.errors import ConfigError
from harken.features.options import MelOptions


def _to_mel(hertz: np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)


def _warp(mels: np.ndarray, options: MelOptions) -> np.ndarray:
    """Stretch the middle of the band by the vocal tract's factor, keeping its ends in place."""
    factor, low, high = options.vtln_warp, options.low_freq, options.top_frequency
    upper = options.vtln_high + (options.sample_frequency / 2 if options.vtln_high < 0 else 0)
    lower, upper = options.vtln_low * max(1, factor), upper * min(1, factor)
    if not low < lower < upper < high:
        raise ConfigError(f"vtln_low and vtln_high must lie inside {low:g} to {high:g} Hz.")
    hertz = 700 * np.expm1(mels / 1127)
    knees, moved = [low, lower, upper, high], [low, lower / factor, upper / factor, high]
    return _to_mel(np.interp(hertz, knees, moved))


def mel_filters(options: MelOptions) -> np.ndarray:
    """(num_mel_bins, fft_size // 2 + 1) weights. As in Kaldi, the last column is zero."""
    low, high = _to_mel(np.array([options.low_freq, options.top_frequency]))
    edges = np.linspace(low, high, options.num_mel_bins + 2)[:, None]
    if options.vtln_warp != 1:
        edges = _warp(edges, options)
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    mels = _to_mel(np.fft.rfftfreq(options.fft_size, 1 / options.sample_frequency))
    weights = np.minimum((mels - left) / (centre - left), (right - mels) / (right - centre))
    weights = weights.clip(min=0)
    weights[:, -1] = 0
    if not weights.any(axis=1).all():
        raise ConfigError(
            f"num_mel_bins={options.num_mel_bins} leaves a filter empty at "
            f"{options.sample_frequency:g} Hz with frames of {options.frame_length:g} ms. "
            "Use fewer bins or longer frames."
        )
    return weights
