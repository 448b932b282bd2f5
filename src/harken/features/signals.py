"""The samples that features take: one channel of finite numbers, on the 16-bit scale."""

import numpy as np
from numpy.typing import ArrayLike

from harken.errors import DataError

FULL_SCALE = 32768
Seed = int | np.random.Generator | None  # seeds the dither


def one_channel(samples: ArrayLike) -> tuple[np.ndarray, int]:
    """Return the samples as a 1-D array, and the factor that brings them to the 16-bit scale."""
    signal = np.asarray(samples)
    if signal.ndim == 2 and 1 in signal.shape:
        signal = signal.reshape(-1)
    if signal.ndim != 1 or signal.dtype.kind not in "iuf":
        raise DataError(
            f"Features take one channel of numbers, not {signal.dtype} of shape {signal.shape}. "
            "harken.audio.read gives that."
        )
    return signal, FULL_SCALE if signal.dtype.kind == "f" else 1


def check_finite(values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise DataError("The samples hold NaN, infinity or huge values. Check what made them.")
