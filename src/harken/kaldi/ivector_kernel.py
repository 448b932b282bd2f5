"""Solving for an i-vector every few frames. `IvectorExtractor` builds and checks the arguments."""

import numpy as np
from numpy import ndarray

from harken.kaldi.ivector_files import ExtractorParams
from harken.simd import inline, kernel

_CG_ITERATIONS = 15  # Kaldi's num_cg_iters. An exact solution would differ from Kaldi's result.


@inline
def _add(target: ndarray, weight: float, values: ndarray) -> None:
    for index in range(len(target)):
        target[index] += weight * values[index]


@inline
def _product(quadratic: ndarray, prior_scale: float, vector: ndarray) -> ndarray:
    result, dim = prior_scale * vector, len(vector)
    for row in range(dim):
        _add(result, vector[row], quadratic[row * dim : (row + 1) * dim])
    return result


@inline
def _conjugate_gradient(
    vector: ndarray, quadratic: ndarray, linear: ndarray, prior_scale: float, prior_offset: float
) -> None:
    residual = linear - _product(quadratic, prior_scale, vector)
    residual[0] += prior_scale * prior_offset
    direction, error = residual.copy(), (residual * residual).sum()
    for _ in range(min(_CG_ITERATIONS, len(vector) + 5)):
        if error < 1e-24:
            return
        product = _product(quadratic, prior_scale, direction)
        step = error / (direction * product).sum()
        _add(vector, step, direction)
        _add(residual, -step, product)
        last_error, error = error, (residual * residual).sum()
        direction = residual + error / last_error * direction


@kernel
def estimate(
    frames: ndarray,
    gaussians: ndarray,
    posteriors: ndarray,
    params: ExtractorParams,
    period: int,
    max_count: float,
    stats: tuple[ndarray, ndarray, ndarray],
    out: ndarray,
) -> None:
    """Accumulate the frames in `stats`, and write an i-vector to `out` every `period` frames."""
    linear_terms, quadratic_terms = params.linear, params.quadratic
    linear, quadratic, count = stats
    ivector, counts = np.zeros(len(linear)), np.zeros(len(linear_terms))
    sums = np.zeros(linear_terms.shape[:2])
    ivector[0] = params.prior_offset
    for row in range(len(out)):
        for time in range(max(0, (row - 1) * period + 1), row * period + 1):
            for index, gaussian in enumerate(gaussians[time]):
                counts[gaussian] += posteriors[time, index]
                _add(sums[gaussian], posteriors[time, index], frames[time])
        for gaussian in np.flatnonzero(counts):
            _add(quadratic, counts[gaussian], quadratic_terms[gaussian])
            for feature, value in enumerate(sums[gaussian]):
                _add(linear, value, linear_terms[gaussian, feature])
            count[0] += counts[gaussian]
            counts[gaussian], sums[gaussian] = 0, 0
        # Past `max_count` the prior grows with the count, so that the data cannot swamp it.
        prior_scale = max(count[0] / max_count, 1) if max_count else 1
        _conjugate_gradient(ivector, quadratic, linear, prior_scale, params.prior_offset)
        out[row] = ivector
        out[row, 0] = ivector[0] - params.prior_offset
