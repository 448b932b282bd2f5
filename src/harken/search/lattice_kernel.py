"""Passes over a `Lattice`, which describes the arguments."""

import numpy as np
from numpy import ndarray

from harken.simd import kernel


@kernel
def topological_order(firsts: ndarray, targets: ndarray) -> ndarray:
    degrees, order = np.zeros(len(firsts) - 1, np.int32), np.zeros(len(firsts) - 1, np.int32)
    for target in targets:
        degrees[target] += 1
    done, count = 0, 1
    while done < count:
        for target in targets[firsts[order[done]] : firsts[order[done] + 1]]:
            degrees[target] -= 1
            if not degrees[target]:
                order[count] = target
                count += 1
        done += 1
    return order[:count]


@kernel
def backward_pass(
    firsts: ndarray, targets: ndarray, extra_costs: ndarray, words: ndarray, final_costs: ndarray
) -> tuple[ndarray, ndarray, ndarray, int]:
    """Run Viterbi and the backward algorithm from the ends of the lattice to its start.

    Returns:
        Each node's lowest extra cost to an end; the link to take for that, or -1 to stop; each
        link's probability of being taken from its node; and the most words on any path.
    """
    lowest, best = final_costs.astype(np.float64), np.full(len(final_costs), -1, np.int32)
    summed, longest = lowest.copy(), np.zeros(len(final_costs), np.int32)
    probs = np.zeros(len(targets))
    for node in topological_order(firsts, targets)[::-1]:
        links, peak = range(firsts[node], firsts[node + 1]), summed[node]
        for link in links:
            target = targets[link]
            if extra_costs[link] + lowest[target] < lowest[node]:
                lowest[node], best[node] = extra_costs[link] + lowest[target], link
            longest[node] = max(longest[node], longest[target] + (words[link] != 0))
            peak = min(peak, extra_costs[link] + summed[target])
        total = np.exp(peak - summed[node])
        for link in links:
            probs[link] = np.exp(peak - extra_costs[link] - summed[targets[link]])
            total += probs[link]
        for link in links:
            probs[link] /= total
        summed[node] = peak - np.log(total)
    return lowest, best, probs, longest[0]


@kernel
def best_links(best: ndarray, targets: ndarray) -> ndarray:
    links, node, count = np.empty(len(best), np.int32), 0, 0
    while best[node] >= 0:
        links[count], node = best[node], targets[best[node]]
        count += 1
    return links[:count]


@kernel
def sample_paths(
    firsts: ndarray, targets: ndarray, words: ndarray, probs: ndarray, out: ndarray
) -> None:
    """Put the words of a random path into each row of `out`, with a fixed seed."""
    seed = np.uint64(1)
    for row in out:
        node, count = 0, 0
        while True:
            seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            remaining = (seed >> np.uint64(11)) * 2.0**-53
            link, end = firsts[node], firsts[node + 1]
            while link < end and (remaining := remaining - probs[link]) >= 0:
                link += 1
            if link == end:
                break
            if words[link]:
                row[count] = words[link]
                count += 1
            node = targets[link]
