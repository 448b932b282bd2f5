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
    """Fill (frames, lags) with each frame's product with its lagged self, and their energies'."""
    lags = products.shape[1]
    frame, sums = np.empty(size + first_lag + lags - 1), np.empty(lags)
    energies = np.zeros(len(frame) + 1)
    for index, start in enumerate(starts):
        frame[:] = 0
        for at in range(max(start, 0), min(start + len(frame), len(signal))):
            frame[at - start] = signal[at] - preemphasis * signal[max(at - 1, start, 0)]
        frame -= frame[:size].mean()
        for at in range(len(frame)):
            energies[at + 1] = energies[at] + frame[at] ** 2
        sums[:] = 0
        for at in range(size):
            value, lagged = frame[at], frame[at + first_lag :]
            for lag in range(lags):
                sums[lag] += value * lagged[lag]
        for lag in range(lags):
            products[index, lag] = sums[lag]
            lagged_energy = energies[first_lag + lag + size] - energies[first_lag + lag]
            norms[index, lag] = energies[size] * lagged_energy


@inline
def _cheapest_sources(
    earlier: ndarray, penalty: np.float32, costs: ndarray, sources: ndarray
) -> None:
    """For each i, the least `earlier[j] + penalty * (i - j)**2`, and the first j that gives it.

    That j never falls as i rises, so the states done in a coarser round bound the search.
    """
    states, gap = len(earlier), 1
    while 2 * gap <= states:
        gap *= 2
    while gap:
        for state in range(gap - 1, states, 2 * gap):
            low = sources[state - gap] if state >= gap else 0
            high = sources[state + gap] if state + gap < states else states - 1
            costs[state], sources[state] = np.inf, low
            for source in range(low, high + 1):
                cost = np.float32((state - source) ** 2) * penalty + earlier[source]
                if cost < costs[state]:
                    costs[state], sources[state] = cost, source
        gap //= 2


@kernel
def best_path(
    correlations: ndarray,
    weights: ndarray,
    bounds: ndarray,
    discounts: ndarray,
    penalty: np.float32,
) -> ndarray:
    """The state of each frame on the smoothest path through high correlations.

    In silence many paths cost nearly the same, and rounding chooses among them. So the costs are
    summed in single precision and in Kaldi's order.

    Args:
        correlations: (frames, lags).
        weights: (states, lags), to interpolate them; zero outside a state's (states, 2) `bounds`.
        discounts: (states,) the share of its correlation that a low pitch loses.
    """
    frames, states = len(correlations), len(weights)
    sources, costs = np.empty((frames, states), np.int16), np.zeros(states, np.float32)
    for frame in range(frames):
        _cheapest_sources(costs - costs.min(), penalty, costs, sources[frame])
        for state in range(states):
            total = 0.0
            for lag in range(bounds[state, 0], bounds[state, 1] + 1):
                total += weights[state, lag] * correlations[frame, lag]
            correlation = np.float32(total)
            costs[state] += (np.float32(1) - correlation) + discounts[state] * correlation
    path, state = np.empty(frames, np.int64), int(costs.argmin())
    for frame in range(frames - 1, -1, -1):
        path[frame], state = state, sources[frame, state]
    return path
