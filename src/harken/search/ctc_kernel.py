"""The inner loop of CTC prefix beam search.

Prefixes are the nodes of a tree, so equal prefixes have equal ids. A row of `nodes` is
(parent, last token, first child, next sibling), with -1 for none; node 0 is the empty prefix.
A row of `scores` has the log-probabilities of a prefix's paths that end in a blank, and of those
that end in its last token.
"""

import math

import numpy as np
from numpy import ndarray

from harken.search.interfaces import BLANK_ID
from harken.simd import inline, kernel

PARENT, TOKEN, FIRST_CHILD, NEXT_SIBLING = range(4)


@inline
def _log_add(a: float, b: float) -> float:
    low, high = min(a, b), max(a, b)
    return high if low == -np.inf else high + math.log1p(math.exp(low - high))


@inline
def _insert(
    best: ndarray, choices: ndarray, count: int, total: float, slot: int, token: int
) -> int:
    """Insert into the descending list of the best; return its new length."""
    if total == -np.inf or (count == len(best) and total <= best[-1]):
        return count
    index = min(count, len(best) - 1)
    while index and best[index - 1] < total:
        best[index] = best[index - 1]
        choices[index, 0], choices[index, 1] = choices[index - 1, 0], choices[index - 1, 1]
        index -= 1
    best[index], choices[index, 0], choices[index, 1] = total, slot, token
    return min(count + 1, len(best))


@inline
def _child(nodes: ndarray, node_count: int, parent: int, token: int) -> tuple[int, int]:
    """The node of `parent` extended by `token`, made if need be, and the new node count."""
    child = nodes[parent, FIRST_CHILD]
    while child >= 0 and nodes[child, TOKEN] != token:
        child = nodes[child, NEXT_SIBLING]
    if child >= 0:
        return child, node_count
    nodes[node_count, PARENT], nodes[node_count, TOKEN] = parent, token
    nodes[node_count, FIRST_CHILD] = -1
    nodes[node_count, NEXT_SIBLING] = nodes[parent, FIRST_CHILD]
    nodes[parent, FIRST_CHILD] = node_count
    return node_count, node_count + 1


@kernel
def advance(
    log_probs: ndarray,
    tokens: ndarray,
    gains: ndarray,
    nodes: ndarray,
    node_count: int,
    prefixes: ndarray,
    scores: ndarray,
    live: int,
    choices: ndarray,
) -> tuple[int, int]:
    """Update the first `live` of `prefixes` and `scores`; return the new `node_count` and `live`.

    Args:
        gains: (live, count), added when a prefix grows by a candidate. All 0, or for one frame.
        nodes: must have room for one new node for each frame and slot of the beam.
        choices: receives each prefix's slot before the last frame, and the token that it added.
    """
    beam, width = len(prefixes), tokens.shape[1]
    previous, totals = np.empty(beam, np.int64), np.empty(beam)
    staying = np.empty((beam, 2))
    merged = np.empty((beam, width), np.bool_)
    best, max_gain = np.empty(beam), gains.max()
    for frame in range(len(tokens)):
        for slot in range(live):
            previous[slot], totals[slot] = (
                prefixes[slot],
                _log_add(scores[slot, 0], scores[slot, 1]),
            )
        merged[:] = False

        # Prefixes that stay: by a blank, by a repeat, or by growing from a parent in the beam.
        count = 0
        for slot in range(live):
            parent, last = nodes[previous[slot], PARENT], nodes[previous[slot], TOKEN]
            by_blank = by_token = -np.inf
            for rank in range(width):
                log_prob = log_probs[frame, rank]
                if tokens[frame, rank] == BLANK_ID:
                    by_blank = totals[slot] + log_prob
                elif tokens[frame, rank] == last:
                    by_token = scores[slot, 1] + log_prob
                    for other in range(live):
                        if previous[other] == parent:
                            start = (
                                scores[other, 0] if nodes[parent, TOKEN] == last else totals[other]
                            )
                            by_token = _log_add(by_token, start + log_prob + gains[other, rank])
                            merged[other, rank] = True
            staying[slot, 0], staying[slot, 1] = by_blank, by_token
            count = _insert(best, choices, count, _log_add(by_blank, by_token), slot, BLANK_ID)

        # Prefixes that are new to the beam.
        for slot in range(live):
            last = nodes[previous[slot], TOKEN]
            for rank in range(width):
                token, log_prob = tokens[frame, rank], log_probs[frame, rank]
                if count == beam and totals[slot] + log_prob + max_gain <= best[-1]:
                    break
                if token != BLANK_ID and not merged[slot, rank]:
                    start = scores[slot, 0] if token == last else totals[slot]
                    total = start + log_prob + gains[slot, rank]
                    count = _insert(best, choices, count, total, slot, token)

        live = count
        for index in range(live):
            slot, token = choices[index, 0], choices[index, 1]
            if token == BLANK_ID:
                prefixes[index] = previous[slot]
                scores[index, 0], scores[index, 1] = staying[slot, 0], staying[slot, 1]
            else:
                prefixes[index], node_count = _child(nodes, node_count, previous[slot], token)
                scores[index, 0], scores[index, 1] = -np.inf, best[index]
    return node_count, live
