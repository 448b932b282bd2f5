"""Deltas and splicing. Both repeat the edge frames."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from harken.errors import DataError
from harken.settings import Settings


class _DeltaOptions(Settings):
    delta_order: int = Field(2, ge=0, le=10)
    delta_window: int = Field(2, ge=1, le=100)


class _SpliceOptions(Settings):
    left_context: int = Field(4, ge=0, le=1000)
    right_context: int = Field(4, ge=0, le=1000)


def as_frames(features: ArrayLike) -> np.ndarray:
    frames = np.asarray(features)
    if frames.ndim != 2 or frames.dtype.kind not in "iuf":
        raise DataError(
            f"Expected one (frames, values) array, not {frames.dtype} of shape {frames.shape}."
        )
    return frames.astype(np.float32, copy=False)


def _shifted(frames: np.ndarray, offset: int) -> np.ndarray:
    return frames.take(np.arange(len(frames)) + offset, axis=0, mode="clip")


def add_deltas(features: ArrayLike, **options: Any) -> np.ndarray:
    """Append deltas to (frames, values) features, as Kaldi's `add-deltas` does.

    The options are `delta_order=2` and `delta_window=2`.
    """
    settings, frames = _DeltaOptions.parse(options, "add_deltas"), as_frames(features)
    slope = np.arange(-settings.delta_window, settings.delta_window + 1)
    orders, weights = [frames], np.ones(1)
    for _ in range(settings.delta_order):
        # Each order filters the features themselves, which matters at the edges.
        weights = np.convolve(weights, slope / np.square(slope).sum())
        taps = enumerate(weights.tolist(), -(len(weights) // 2))
        orders.append(sum((weight * _shifted(frames, lag) for lag, weight in taps), 0 * frames))
    return np.hstack(orders)


def splice(features: ArrayLike, **options: Any) -> np.ndarray:
    """Join each frame of (frames, values) with its neighbours, as Kaldi's `splice-feats` does.

    The options are `left_context=4` and `right_context=4`.
    """
    settings, frames = _SpliceOptions.parse(options, "splice"), as_frames(features)
    offsets = range(-settings.left_context, settings.right_context + 1)
    return np.hstack([_shifted(frames, offset) for offset in offsets])
