"""Fbank, MFCC and the spectrogram described as matrices, so that one computation serves all."""

import math
from typing import Any, NamedTuple

import numpy as np

from harken.errors import ConfigError
from harken.features.options import (
    EPSILON,
    FbankOptions,
    FrameOptions,
    MelOptions,
    MfccOptions,
    SpectralOptions,
    SpectrogramOptions,
)
from harken.settings import suggestion


class Analysis(NamedTuple):
    """Features are `filters` times the spectrum, then perhaps a log, then perhaps `projection`.

    Attributes:
        filters: (filters, fft_size // 2 + 1).
        projection: (values, filters), or None.
        energy_column: the column that is overwritten with the frame's log energy, if any.
    """

    options: SpectralOptions
    filters: np.ndarray
    energy_column: int | None
    projection: np.ndarray | None = None
    use_power: bool = True
    use_log: bool = True

    @property
    def size(self) -> int:
        return len(self.filters if self.projection is None else self.projection)

    @property
    def energy_floor(self) -> float:
        return max(EPSILON, self.options.energy_floor)


def window(options: FrameOptions) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, options.window_size)
    hann, blackman = 0.5 - 0.5 * np.cos(angle), options.blackman_coeff
    return {
        "povey": hann**0.85,
        "hanning": hann,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "sine": np.sin(angle / 2),
        "rectangular": np.ones_like(angle),
        "blackman": blackman - 0.5 * np.cos(angle) + (0.5 - blackman) * np.cos(2 * angle),
    }[options.window_type]


def _to_mel(hertz: np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)


def _warp(mels: np.ndarray, options: MelOptions) -> np.ndarray:
    """Stretch the middle of the band by the VTLN warp factor, keeping its ends in place."""
    factor, low, high = options.vtln_warp, options.low_freq, options.top_frequency
    upper = options.vtln_high + (options.sample_frequency / 2 if options.vtln_high < 0 else 0)
    lower, upper = options.vtln_low * max(1, factor), upper * min(1, factor)
    if not low < lower < upper < high:
        raise ConfigError(f"vtln_low and vtln_high must lie inside {low:g} to {high:g} Hz.")
    hertz = 700 * np.expm1(mels / 1127)
    knees, moved = [low, lower, upper, high], [low, lower / factor, upper / factor, high]
    return _to_mel(np.interp(hertz, knees, moved))


def _mel_filters(options: MelOptions) -> np.ndarray:
    """Return (num_mel_bins, fft_size // 2 + 1) weights. As in Kaldi, the last column is zero."""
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


def _fbank(options: FbankOptions) -> Analysis:
    filters, column = _mel_filters(options), None
    if options.use_energy:
        column = len(filters) if options.htk_compat else 0
        filters = np.insert(filters, column, filters[0], axis=0)  # a placeholder for the energy
    return Analysis(options, filters, column, None, options.use_power, options.use_log_fbank)


def _mfcc(options: MfccOptions) -> Analysis:
    bins, orders = options.num_mel_bins, np.arange(options.num_ceps)[:, None]
    cosines = np.cos(np.pi / bins * (np.arange(bins) + 0.5) * orders) * math.sqrt(2 / bins)
    if lifter := options.cepstral_lifter:
        cosines *= 1 + lifter / 2 * np.sin(np.pi * orders / lifter)
    if options.htk_compat:
        cosines, column = np.roll(cosines, -1, axis=0), len(cosines) - 1
    else:
        cosines[0], column = cosines[0] / math.sqrt(2), 0
    return Analysis(options, _mel_filters(options), column if options.use_energy else None, cosines)


def _spectrogram(options: SpectrogramOptions) -> Analysis:
    return Analysis(options, np.eye(options.size, dtype=np.float32), 0)


KINDS: dict[str, tuple[type[SpectralOptions], Any]] = {
    "fbank": (FbankOptions, _fbank),
    "mfcc": (MfccOptions, _mfcc),
    "spectrogram": (SpectrogramOptions, _spectrogram),
}


def analysis_for(kind: str, options: dict[str, Any], where: str | None = None) -> Analysis:
    if kind not in KINDS:
        raise ConfigError(f"Unknown kind of features {kind!r}. {suggestion(kind, KINDS)}")
    settings, describe = KINDS[kind]
    analysis: Analysis = describe(settings.parse(options, where or kind))
    return analysis
