"""Solving for an i-vector every few frames. `IvectorExtractor` builds and checks the arguments."""

import numpy as np
from numpy import ndarray

from harken.simd import inline, kernel

_STEPS = 15  # of conjugate gradients. Kaldi stops here, so an exact solution would differ from its.


@inline
def _add(target: ndarray, weight: float, values: ndarray) -> None:
    for place in range(len(target)):
        target[place] += weight * values[place]


@inline
def _product(quadratic: ndarray, prior: float, vector: ndarray) -> ndarray:
    result, dim = prior * vector, len(vector)
    for row in range(dim):
        _add(result, vector[row], quadratic[row * dim : (row + 1) * dim])
    return result


@inline
def _improve(
    vector: ndarray, quadratic: ndarray, linear: ndarray, prior: float, offset: float
) -> None:
    residual = linear - _product(quadratic, prior, vector)
    residual[0] += prior * offset
    direction, error = residual.copy(), (residual * residual).sum()
    for _ in range(min(_STEPS, len(vector) + 5)):
        if error < 1e-24:
            return
        moved = _product(quadratic, prior, direction)
        step = error / (direction * moved).sum()
        _add(vector, step, direction)
        _add(residual, -step, moved)
        before, error = error, (residual * residual).sum()
        direction = residual + error / before * direction


@kernel
def estimate(
    frames: ndarray,
    gaussians: ndarray,
    shares: ndarray,
    subspace: tuple[ndarray, ndarray, float],
    rules: tuple[int, float],
    terms: tuple[ndarray, ndarray, ndarray],
    out: ndarray,
) -> None:
    """Add the frames to the `terms`, and fill each row of `out` on the way."""
    (linear_terms, quadratic_terms, offset), (period, max_count) = subspace, rules
    linear, quadratic, count = terms
    vector, weights = np.zeros(len(linear)), np.zeros(len(linear_terms))
    sums = np.zeros(linear_terms.shape[:2])
    vector[0] = offset
    for row in range(len(out)):
        for time in range(max(0, (row - 1) * period + 1), row * period + 1):
            for place, gaussian in enumerate(gaussians[time]):
                weights[gaussian] += shares[time, place]
                _add(sums[gaussian], shares[time, place], frames[time])
        for gaussian in np.flatnonzero(weights):
            _add(quadratic, weights[gaussian], quadratic_terms[gaussian])
            for feature, value in enumerate(sums[gaussian]):
                _add(linear, value, linear_terms[gaussian, feature])
            count[0] += weights[gaussian]
            weights[gaussian], sums[gaussian] = 0, 0
        # Past `max_count` the prior grows with the data, so that it keeps its say.
        _improve(
            vector, quadratic, linear, max(count[0] / max_count, 1) if max_count else 1, offset
        )
        out[row] = vector
        out[row, 0] = vector[0] - offset
