"""Log mel filterbank features."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from harken.errors import ConfigError, DataError
from harken.features.mel import mel_filters
from harken.features.options import EPSILON, FbankOptions
from harken.features.sinc import resample_like_kaldi

FULL_SCALE = 32768


def fbank(
    samples: ArrayLike,
    sample_rate: float,
    *,
    seed: int | np.random.Generator | None = None,
    **options: Any,
) -> np.ndarray:
    """What Kaldi's `compute-fbank-feats` gives, as (frames, bins) float32.

    Args:
        samples: one channel. Integers are taken as they are; floats are scaled by 32768.
        sample_rate: of the samples, in hertz; also the default of `sample_frequency`.
        seed: fixes the dither.
        options: the fields of `FbankOptions`.
    """
    settings, spectra = _prepare(**{"sample_frequency": sample_rate, **options})
    signal = _one_channel(samples)
    scale = FULL_SCALE if signal.dtype.kind == "f" else 1
    if sample_rate != settings.sample_frequency:
        signal = _resample(signal, sample_rate, settings)
    features, energies = spectra(
        signal, scale, use_log=settings.use_log_fbank, with_energy=settings.use_energy, seed=seed
    )
    # One bad sample spoils every bin of its frame.
    if not np.isfinite(features[:, 0]).all():
        raise DataError("The samples hold NaN, infinity or huge values. Check what made them.")
    if settings.use_energy:
        energy = energies[0 if settings.raw_energy else 1, :, None]
        energy = np.log(energy.clip(min=max(EPSILON, settings.energy_floor)))
        features = np.hstack([features, energy] if settings.htk_compat else [energy, features])
    if settings.subtract_mean and len(features):
        features -= features.mean(axis=0, dtype=np.float64)
    return features


@functools.lru_cache(maxsize=32)
def _prepare(**options: Any) -> tuple[FbankOptions, Any]:
    # Importing Numba takes half a second, which readers of the options alone need not pay.
    from harken.features.spectra import Spectra

    settings = FbankOptions.parse(options, "fbank")
    return settings, Spectra(settings, mel_filters(settings), use_power=settings.use_power)


def _one_channel(samples: ArrayLike) -> np.ndarray:
    signal = np.asarray(samples)
    if signal.ndim == 2 and 1 in signal.shape:
        signal = signal.reshape(-1)
    if signal.ndim != 1 or signal.dtype.kind not in "iuf":
        raise DataError(
            f"fbank takes one channel of numbers, not {signal.dtype} of shape {signal.shape}. "
            "harken.audio.read gives that."
        )
    return signal


def _resample(signal: np.ndarray, rate: float, settings: FbankOptions) -> np.ndarray:
    switch = "allow_downsample" if rate > settings.sample_frequency else "allow_upsample"
    if rate < 1 or not getattr(settings, switch):
        raise ConfigError(
            f"The samples are at {rate:g} Hz but sample_frequency is "
            f"{settings.sample_frequency:g}. Resample them, or set {switch}."
        )
    return resample_like_kaldi(signal.astype(np.float32), int(rate), int(settings.sample_frequency))
