"""Mean and variance normalisation."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, PositiveInt, model_validator

from harken.errors import DataError
from harken.features.context import as_frames
from harken.settings import Settings

# A band that a corpus never excites, as above 4 kHz in telephone speech, must not be amplified.
_TRAINING_VARIANCE_FLOOR = 1e-2


class NormOptions(Settings):
    norm_means: bool = Field(True, description="Subtract the mean.")
    norm_vars: bool = Field(False, description="Also divide by the standard deviation.")

    @model_validator(mode="after")
    def _check_pair(self) -> Self:
        if self.norm_vars and not self.norm_means:
            raise ValueError("norm_vars needs norm_means")
        return self


class _CmvnOptions(NormOptions):
    reverse: bool = False


class _SlidingOptions(Settings):
    cmn_window: PositiveInt = 600
    min_cmn_window: PositiveInt = 100
    center: bool = False
    norm_vars: bool = False


def cmvn_stats(features: ArrayLike) -> np.ndarray:
    """Accumulate the CMVN statistics of (frames, values) features, as `compute-cmvn-stats` does.

    The (2, values + 1) result has the sums and the count, then the sums of squares. Add to pool.
    """
    frames = as_frames(features)
    stats = np.zeros((2, frames.shape[1] + 1))
    stats[0, :-1], stats[0, -1] = frames.sum(axis=0, dtype=np.float64), len(frames)
    stats[1, :-1] = np.square(frames).sum(axis=0, dtype=np.float64)
    return stats


def _moments(stats: np.ndarray, variance_floor: float) -> tuple[np.ndarray, np.ndarray]:
    mean, squares = stats[[0, -1], :-1] / stats[0, -1]
    return mean, np.sqrt((squares - mean**2).clip(min=variance_floor))


def mean_and_deviation(utterances: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Compute each bin's mean and standard deviation over all the (frames, bins) arrays."""
    return _moments(np.asarray(sum(map(cmvn_stats, utterances))), _TRAINING_VARIANCE_FLOOR)


def apply_cmvn(features: ArrayLike, stats: ArrayLike, **options: Any) -> np.ndarray:
    """Normalise features by an utterance's, speaker's or corpus's `cmvn_stats`.

    This is Kaldi's `apply-cmvn`, with `norm_means=True`, `norm_vars=False` and `reverse=False`.
    """
    settings, frames = _CmvnOptions.parse(options, "apply_cmvn"), as_frames(features)
    if not settings.norm_means or not len(frames):
        return frames.copy()
    stats = np.asarray(stats, np.float64)
    allowed_rows = (2,) if settings.norm_vars else (1, 2)
    fits = stats.shape in [(rows, frames.shape[1] + 1) for rows in allowed_rows]
    if not fits or not np.isfinite(stats).all() or stats[0, -1] < 1:
        raise DataError(
            f"Features with {frames.shape[1]} values need finite statistics of shape "
            f"(2, {frames.shape[1] + 1}) from at least one frame; these have the shape "
            f"{stats.shape}. Compute them from the same features."
        )
    mean, deviation = _moments(stats, 1e-20)
    scale = deviation if settings.norm_vars else 1
    result = frames * scale + mean if settings.reverse else (frames - mean) / scale
    return result.astype(np.float32)


def sliding_cmvn(features: ArrayLike, **options: Any) -> np.ndarray:
    """Normalise each frame over a sliding window, as Kaldi's `apply-cmvn-sliding` does.

    The options are `cmn_window=600`, `min_cmn_window=100`, `center=False` and `norm_vars=False`.
    """
    settings = _SlidingOptions.parse(options, "sliding_cmvn")
    frames = as_frames(features).astype(np.float64)
    total, size = len(frames), min(settings.cmn_window, 2 * len(frames) + 1)
    times = np.arange(total)
    starts = (times - (size // 2 if settings.center else size)).clip(min=0)
    min_end = min(settings.min_cmn_window, 2 * total)
    ends = starts + size if settings.center else (times + 1).clip(min=min_end)
    # A window that would pass the end moves back.
    starts, ends = (starts - (ends - total).clip(min=0)).clip(min=0), ends.clip(max=total)
    frames -= frames[:1]  # smaller running sums lose fewer digits
    mean = window_sums(frames, starts, ends) / (counts := (ends - starts)[:, None])
    if not settings.norm_vars:
        return (frames - mean).astype(np.float32)
    variance = window_sums(frames**2, starts, ends) / counts - mean**2
    return ((frames - mean) * (counts > 1) / np.sqrt(variance.clip(min=1e-10))).astype(np.float32)


def window_sums(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Sum `values[start:end]` for each start and end."""
    totals = np.insert(values.cumsum(axis=0, dtype=np.float64), 0, 0, axis=0)
    return totals[ends] - totals[starts]
