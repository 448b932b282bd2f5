"""The pitch tracker's loops. `pitch_tracking` builds their arguments."""

import numpy as np
from numpy import ndarray

from harken.simd import inline, kernel


@kernel
def correlate(
    signal: ndarray,
    starts: ndarray,
    size: int,
    first_lag: int,
    preemphasis: float,
    products: ndarray,
    norms: ndarray,
) -> None:
    """Fill (frames, lags) `products` and `norms`: the NCCF's numerator and squared denominator."""
    lags = products.shape[1]
    frame, sums = np.empty(size + first_lag + lags - 1), np.empty(lags)
    energies = np.zeros(len(frame) + 1)
    for index, start in enumerate(starts):
        frame[:] = 0
        for sample in range(max(start, 0), min(start + len(frame), len(signal))):
            frame[sample - start] = signal[sample] - preemphasis * signal[max(sample - 1, start, 0)]
        frame -= frame[:size].mean()
        for sample in range(len(frame)):
            energies[sample + 1] = energies[sample] + frame[sample] ** 2
        sums[:] = 0
        for sample in range(size):
            value, lagged = frame[sample], frame[sample + first_lag :]
            for lag in range(lags):
                sums[lag] += value * lagged[lag]
        for lag in range(lags):
            products[index, lag] = sums[lag]
            lagged_energy = energies[first_lag + lag + size] - energies[first_lag + lag]
            norms[index, lag] = energies[size] * lagged_energy


@inline
def _viterbi_step(
    previous: ndarray, penalty: np.float32, costs: ndarray, backpointers: ndarray
) -> None:
    """For each i, find the least `previous[j] + penalty * (i - j)**2`, and the first such j.

    That j never falls as i rises, so the states done in a coarser round bound the search.
    """
    states, gap = len(previous), 1
    while 2 * gap <= states:
        gap *= 2
    while gap:
        for state in range(gap - 1, states, 2 * gap):
            low = backpointers[state - gap] if state >= gap else 0
            high = backpointers[state + gap] if state + gap < states else states - 1
            costs[state], backpointers[state] = np.inf, low
            for source in range(low, high + 1):
                cost = np.float32((state - source) ** 2) * penalty + previous[source]
                if cost < costs[state]:
                    costs[state], backpointers[state] = cost, source
        gap //= 2


@kernel
def best_path(
    correlations: ndarray,
    weights: ndarray,
    bounds: ndarray,
    discounts: ndarray,
    penalty: np.float32,
) -> ndarray:
    """Find each frame's state on the Viterbi path, which favours high and smooth correlations.

    In silence many paths cost nearly the same, and rounding chooses among them. So the costs are
    summed in single precision and in Kaldi's order.

    Args:
        correlations: (frames, lags).
        weights: (states, lags), to interpolate them; zero outside a state's (states, 2) `bounds`.
        discounts: (states,) the share of its correlation that a low pitch loses.
    """
    frames, states = len(correlations), len(weights)
    backpointers, costs = np.empty((frames, states), np.int16), np.zeros(states, np.float32)
    for frame in range(frames):
        _viterbi_step(costs - costs.min(), penalty, costs, backpointers[frame])
        for state in range(states):
            total = 0.0
            for lag in range(bounds[state, 0], bounds[state, 1] + 1):
                total += weights[state, lag] * correlations[frame, lag]
            correlation = np.float32(total)
            costs[state] += (np.float32(1) - correlation) + discounts[state] * correlation
    path, state = np.empty(frames, np.int64), int(costs.argmin())
    for frame in range(frames - 1, -1, -1):
        path[frame], state = state, backpointers[frame, state]
    return path
