"""Fbank, MFCC and the spectrogram of a whole recording."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from harken.errors import ConfigError
from harken.features.analysis import analysis_for
from harken.features.options import FrameOptions
from harken.features.signals import Seed, one_channel
from harken.features.sinc import resample_like_kaldi

if TYPE_CHECKING:
    from harken.features.spectra import Spectra


def fbank(
    samples: ArrayLike, sample_rate: float, *, seed: Seed = None, **options: Any
) -> np.ndarray:
    """Compute (frames, bins) float32 mel filterbank features, as `compute-fbank-feats` does.

    Args:
        samples: one channel. Integers are taken as they are; floats are scaled by 32768.
        sample_rate: the rate of the samples in hertz; also the default of `sample_frequency`.
        seed: fixes the dither.
        options: the fields of `FbankOptions`.
    """
    return compute("fbank", samples, sample_rate, seed, options)


def mfcc(
    samples: ArrayLike, sample_rate: float, *, seed: Seed = None, **options: Any
) -> np.ndarray:
    """Compute MFCCs as Kaldi does. The arguments are those of `fbank`, with `MfccOptions`."""
    return compute("mfcc", samples, sample_rate, seed, options)


def spectrogram(
    samples: ArrayLike, sample_rate: float, *, seed: Seed = None, **options: Any
) -> np.ndarray:
    """Compute Kaldi's log power spectrogram. Call it like `fbank`, with `SpectrogramOptions`."""
    return compute("spectrogram", samples, sample_rate, seed, options)


def compute(
    kind: str, samples: ArrayLike, sample_rate: float, seed: Seed, options: dict[str, Any]
) -> np.ndarray:
    spectra = prepare(kind, **{"sample_frequency": sample_rate, **options})
    settings, (signal, scale) = spectra.analysis.options, one_channel(samples)
    if sample_rate != settings.sample_frequency:
        signal = _resample(signal, sample_rate, settings)
    frames = settings.frames(len(signal))
    if frames and not settings.snip_edges:
        mirrored = np.pad(signal, settings.window_size, "symmetric")
        signal = mirrored[settings.window_size + settings.first_sample :]
    features = spectra(signal, scale, frames, spectra.draw_noise(seed, frames))
    if settings.subtract_mean and frames:
        features -= features.mean(axis=0, dtype=np.float64)
    return features


@functools.lru_cache(maxsize=64)
def prepare(kind: str, /, **options: Any) -> "Spectra":
    # Importing Numba takes half a second, which readers of the options alone need not pay.
    from harken.features.spectra import Spectra

    return Spectra(analysis_for(kind, options))


def _resample(signal: np.ndarray, rate: float, settings: FrameOptions) -> np.ndarray:
    switch = "allow_downsample" if rate > settings.sample_frequency else "allow_upsample"
    if rate < 1 or not getattr(settings, switch):
        raise ConfigError(
            f"The samples are at {rate:g} Hz but sample_frequency is "
            f"{settings.sample_frequency:g}. Resample them, or set {switch}."
        )
    return resample_like_kaldi(signal.astype(np.float32), int(rate), int(settings.sample_frequency))
