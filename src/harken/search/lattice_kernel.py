"""Passes over a `Lattice`, which describes the arguments."""

import numpy as np
from numpy import ndarray

from harken.simd import kernel


@kernel
def in_order(firsts: ndarray, targets: ndarray) -> ndarray:
    """The nodes, each after all that lead to it."""
    entering, order = np.zeros(len(firsts) - 1, np.int32), np.zeros(len(firsts) - 1, np.int32)
    for target in targets:
        entering[target] += 1
    done, count = 0, 1
    while done < count:
        for target in targets[firsts[order[done]] : firsts[order[done] + 1]]:
            entering[target] -= 1
            if not entering[target]:
                order[count] = target
                count += 1
        done += 1
    return order[:count]


@kernel
def look_ahead(
    firsts: ndarray, targets: ndarray, regrets: ndarray, words: ndarray, endings: ndarray
) -> tuple[ndarray, ndarray, ndarray, int]:
    """What lies between each node and the end.

    Returns:
        Each node's least regret; the link to take for that, or -1 to stop; each link's chance of
        being taken from its node; and the most words on a path.
    """
    least, best = endings.astype(np.float64), np.full(len(endings), -1, np.int32)
    summed, longest = least.copy(), np.zeros(len(endings), np.int32)
    chances = np.zeros(len(targets))
    for node in in_order(firsts, targets)[::-1]:
        links, peak = range(firsts[node], firsts[node + 1]), summed[node]
        for link in links:
            target = targets[link]
            if regrets[link] + least[target] < least[node]:
                least[node], best[node] = regrets[link] + least[target], link
            longest[node] = max(longest[node], longest[target] + (words[link] != 0))
            peak = min(peak, regrets[link] + summed[target])
        total = np.exp(peak - summed[node])
        for link in links:
            chances[link] = np.exp(peak - regrets[link] - summed[targets[link]])
            total += chances[link]
        for link in links:
            chances[link] /= total
        summed[node] = peak - np.log(total)
    return least, best, chances, longest[0]


@kernel
def follow(best: ndarray, targets: ndarray) -> ndarray:
    links, node, count = np.empty(len(best), np.int32), 0, 0
    while best[node] >= 0:
        links[count], node = best[node], targets[best[node]]
        count += 1
    return links[:count]


@kernel
def draw(firsts: ndarray, targets: ndarray, words: ndarray, chances: ndarray, out: ndarray) -> None:
    """Put the words of a random path into each row of `out`, the same ones every time."""
    seed = np.uint64(1)
    for row in out:
        node, count = 0, 0
        while True:
            seed = seed * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            left, link, end = (seed >> np.uint64(11)) * 2.0**-53, firsts[node], firsts[node + 1]
            while link < end and (left := left - chances[link]) >= 0:
                link += 1
            if link == end:
                break
            if words[link]:
                row[count] = words[link]
                count += 1
            node = targets[link]
