"""Mean and variance normalisation."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import PositiveInt, model_validator

from harken.errors import DataError
from harken.features.context import as_frames
from harken.settings import Settings

# A band that a corpus never excites, as above 4 kHz in telephone speech, must not be blown up.
_LEAST_VARIANCE_IN_TRAINING = 1e-2


class _CmvnOptions(Settings):
    norm_means: bool = True
    norm_vars: bool = False
    reverse: bool = False

    @model_validator(mode="after")
    def _check_pair(self) -> Self:
        if self.norm_vars and not self.norm_means:
            raise ValueError("norm_vars needs norm_means")
        return self


class _SlidingOptions(Settings):
    cmn_window: PositiveInt = 600
    min_cmn_window: PositiveInt = 100
    center: bool = False
    norm_vars: bool = False


def cmvn_stats(features: ArrayLike) -> np.ndarray:
    """Kaldi's (2, values + 1) sums with the count, and sums of squares. Add them to pool them."""
    frames = as_frames(features)
    stats = np.zeros((2, frames.shape[1] + 1))
    stats[0, :-1], stats[0, -1] = frames.sum(axis=0, dtype=np.float64), len(frames)
    stats[1, :-1] = np.square(frames).sum(axis=0, dtype=np.float64)
    return stats


def _moments(stats: np.ndarray, least_variance: float) -> tuple[np.ndarray, np.ndarray]:
    mean, squares = stats[[0, -1], :-1] / stats[0, -1]
    return mean, np.sqrt((squares - mean**2).clip(min=least_variance))


def mean_and_deviation(utterances: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Of each bin, over all the frames of the (frames, bins) arrays."""
    return _moments(np.asarray(sum(map(cmvn_stats, utterances))), _LEAST_VARIANCE_IN_TRAINING)


def apply_cmvn(features: ArrayLike, stats: ArrayLike, **options: Any) -> np.ndarray:
    """Kaldi's `apply-cmvn`, with `norm_means=True`, `norm_vars=False` and `reverse=False`.

    Args:
        stats: of the utterance, of its speaker or of a whole corpus.
    """
    settings, frames = _CmvnOptions.parse(options, "apply_cmvn"), as_frames(features)
    if not settings.norm_means or not len(frames):
        return frames.copy()
    stats = np.asarray(stats, np.float64)
    fits = stats.shape in [(rows, frames.shape[1] + 1) for rows in (2, 1 + settings.norm_vars)]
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
    """`apply-cmvn-sliding`: `cmn_window=600`, `min_cmn_window=100`, `center`, `norm_vars`."""
    settings = _SlidingOptions.parse(options, "sliding_cmvn")
    frames = as_frames(features).astype(np.float64)
    total, size = len(frames), min(settings.cmn_window, 2 * len(frames) + 1)
    times = np.arange(total)
    starts = (times - (size // 2 if settings.center else size)).clip(min=0)
    least_end = min(settings.min_cmn_window, 2 * total)
    ends = starts + size if settings.center else (times + 1).clip(min=least_end)
    # A window that would pass the end moves back.
    starts, ends = (starts - (ends - total).clip(min=0)).clip(min=0), ends.clip(max=total)
    frames -= frames[:1]  # smaller running sums lose fewer digits
    mean = window_sums(frames, starts, ends) / (counts := (ends - starts)[:, None])
    if not settings.norm_vars:
        return (frames - mean).astype(np.float32)
    variance = window_sums(frames**2, starts, ends) / counts - mean**2
    return ((frames - mean) * (counts > 1) / np.sqrt(variance.clip(min=1e-10))).astype(np.float32)


def window_sums(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Of `values[start:end]` for each pair."""
    totals = np.insert(values.cumsum(axis=0, dtype=np.float64), 0, 0, axis=0)
    return totals[ends] - totals[starts]
