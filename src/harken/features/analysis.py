"""Fbank, MFCC and the spectrogram as data, so that one computation serves all three."""

import math
from typing import Any, NamedTuple

import numpy as np

from harken.errors import ConfigError
from harken.features.mel import mel_filters
from harken.features.options import (
    EPSILON,
    FbankOptions,
    FrameOptions,
    MfccOptions,
    SpectralOptions,
    SpectrogramOptions,
)
from harken.settings import suggestion


class Analysis(NamedTuple):
    """A frame's spectrum is weighed by `filters`; the sums, or their logs, by `projection`.

    Attributes:
        filters: (filters, fft_size // 2 + 1).
        projection: (values, filters), or None.
        energy_column: the value that the frame's log energy then replaces, if any.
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
    def least_energy(self) -> float:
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


def _fbank(options: FbankOptions) -> Analysis:
    filters, column = mel_filters(options), None
    if options.use_energy:
        column = len(filters) if options.htk_compat else 0
        filters = np.insert(filters, column, filters[0], axis=0)  # holds the energy's place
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
    return Analysis(options, mel_filters(options), column if options.use_energy else None, cosines)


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
