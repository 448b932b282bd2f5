"""Mel energies on Slaney's scale, as in librosa, which most models outside Kaldi's line use."""

import functools

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

# The scale is linear up to 1 kHz, which is 15 mels, and then takes 27 mels for each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27
_BINS_AT_ONCE = 8


def _to_mels(hertz: float) -> float:
    if hertz < _KNEE_HERTZ:
        return hertz * _KNEE_MELS / _KNEE_HERTZ
    return float(_KNEE_MELS + np.log(hertz / _KNEE_HERTZ) / _LOG_STEP)


@functools.cache
def _filters(rate: int, fft_size: int, bins: int) -> np.ndarray:
    """Return (fft_size / 2 + 1, bins) triangular filters of equal area."""
    mels = np.linspace(0, _to_mels(rate / 2), bins + 2)
    above = _KNEE_HERTZ * np.exp(_LOG_STEP * (mels - _KNEE_MELS))
    edges = np.where(mels < _KNEE_MELS, mels * _KNEE_HERTZ / _KNEE_MELS, above)
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(fft_size, 1 / rate)[:, None]
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    return (triangles.clip(min=0) * 2 / (high - low)).astype(np.float32)


def mel_energies(
    samples: np.ndarray, rate: int, window: np.ndarray, hop: int, bins: int
) -> np.ndarray:
    """(samples,) to (frames, bins). A frame starts at each hop, and is as long as the window."""
    frames = sliding_window_view(samples, len(window))[::hop] * window.astype(np.float32)
    spectra = scipy.fft.rfft(frames)  # NumPy's takes one frame at a time
    power = (spectra.real**2 + spectra.imag**2).astype(np.float32, copy=False)
    filters, energies = _filters(rate, len(window), bins), np.empty((bins, len(power)), np.float32)
    by_frequency = np.ascontiguousarray(power.T)
    # BLAS would wake threads that compete with the network's, and most weights are 0 anyway.
    for first in range(0, bins, _BINS_AT_ONCE):
        group = slice(first, first + _BINS_AT_ONCE)
        used = np.flatnonzero(filters[:, group].any(1))
        np.einsum("fb,ft->bt", filters[used, group], by_frequency[used], out=energies[group])
    return np.ascontiguousarray(energies.T)
