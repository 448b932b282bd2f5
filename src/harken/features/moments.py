"""Global mean and variance."""

from collections.abc import Iterable

import numpy as np

# A band that a corpus never excites, as above 4 kHz in telephone speech, must not be blown up.
_LEAST_VARIANCE = 1e-2


def mean_and_deviation(utterances: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Of each bin, over all the frames of the (frames, bins) arrays."""
    frames, sums, squares = 0, np.zeros(1), np.zeros(1)
    for features in utterances:
        frames += len(features)
        sums = sums + features.sum(axis=0, dtype=np.float64)
        squares = squares + np.square(features, dtype=np.float64).sum(axis=0)
    mean = sums / frames
    return mean, np.sqrt((squares / frames - mean**2).clip(min=_LEAST_VARIANCE))
