"""Taking one language model's costs out of a lattice, and putting another's in.

A node is split into variants, one for each pair of the two models' states with which it is reached.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from harken.kaldi.const_arpa import ConstArpa
from harken.search.composition_kernel import lower_bound
from harken.search.grammar import MAX_BACKOFFS, Grammar
from harken.simd import inline, kernel

_UNKNOWN_COST = 100.0
_END: Any = np.int32(0)  # typed as words are, so that `_step` is compiled only once


class Links(NamedTuple):
    """The arrays of a `Lattice`, and the topological `order` of its nodes."""

    order: ndarray
    firsts: ndarray
    targets: ndarray
    extra_costs: ndarray
    words: ndarray
    final_costs: ndarray


@inline
def _old_step(old: Grammar, state: int, word: int) -> tuple[float, int]:
    """The cost of a word, or of the end if `word` is 0, and the state after it."""
    cost = 0.0
    for _ in range(MAX_BACKOFFS):
        first, end = old.firsts[state], old.firsts[state + 1]
        if not word and old.final_costs[state] < np.inf:
            return cost + old.final_costs[state], state
        arc = lower_bound(old.labels, first, end, word)
        if word and arc < end and old.labels[arc] == word:
            return cost + old.costs[arc], np.int64(old.targets[arc])  # type: ignore[return-value]
        if first == end or old.labels[first]:
            break
        cost, state = cost + old.costs[first], np.int64(old.targets[first])  # type: ignore[assignment]
    return cost, state


@inline
def _copy(source: ndarray, out: ndarray) -> None:
    """Numba takes seconds to compile an assignment of an array to a slice."""
    for index in range(len(source)):
        out[index] = source[index]


@inline
def _as_float(cell: Any) -> float:
    return float(np.int32(cell).view(np.float32))


@inline
def _find(new: ConstArpa, words: ndarray) -> tuple[float, int]:
    """The n-gram's log-probability, or NaN; and the offset of its cells, or -1."""
    cells, log_prob = new.cells, np.nan
    offset = new.unigrams[words[0]] - 1 if 0 <= words[0] < len(new.unigrams) else -1
    for index in range(1, len(words) + 1):
        if not 0 <= offset < len(cells) - 2:
            return (log_prob if index == len(words) else np.nan), -1
        if index == len(words):
            return _as_float(cells[offset]), offset
        count = min(max(cells[offset + 2], 0), (len(cells) - offset - 3) // 2)
        children = cells[offset + 3 : offset + 3 + 2 * count : 2]
        child = lower_bound(children, 0, count, words[index])
        if child == count or children[child] != words[index]:
            break
        value = np.int64(cells[offset + 4 + 2 * child])
        if value % 2 == 0:
            log_prob, offset = _as_float(value), -1
        elif value > 1:
            offset += value // 2
        else:
            offset = (
                new.overflow[abs(value) // 2] - 1 if abs(value) // 2 < len(new.overflow) else -1
            )
    return np.nan, -1


@inline
def _new_step(new: ConstArpa, history: ndarray, word: int, out: ndarray) -> float:
    """The word's cost. `out` gets the next history: latest word last, -1 for dropped words."""
    _copy(history[1:], out)
    out[-1] = word
    if np.isnan(_find(new, out[-1:])[0]):
        out[-1] = new.unknown
    cost = 0.0
    for first in range(len(out)):
        log_prob, offset = _find(new, out[first:])
        if not np.isnan(log_prob):
            cost -= log_prob
            break
        if first == len(out) - 1:
            cost += _UNKNOWN_COST
            break
        _, offset = _find(new, out[first:-1])
        cost -= _as_float(new.cells[offset + 1]) if offset >= 0 else 0
    for first in range(len(out)):
        if first and _find(new, out[first:])[1] >= 0:
            break
        out[first] = -1
    return cost if abs(cost) < np.inf else _UNKNOWN_COST


@inline
def _step(old: Grammar, new: ConstArpa, state: ndarray, word: int, out: ndarray) -> float:
    """The new cost minus the old. A state is the old model's, then the new model's history."""
    cost, out[0] = _old_step(old, np.int64(state[0]), word)  # type: ignore[arg-type]
    return _new_step(new, state[1:], word if word else new.end, out[1:]) - cost


@inline
def _variant(states: ndarray, costs: ndarray, state: ndarray) -> int:
    for variant in range(len(costs)):
        index = 0
        while costs[variant] < np.inf and states[variant, index] == state[index]:
            index += 1
            if index == len(state):
                return variant
    return -1


@kernel
def rescore(
    links: Links, old: Grammar, new: ConstArpa, weight: float, limit: int
) -> tuple[list[tuple[int, int, int, float]], ndarray]:
    """Each node keeps its `limit` best variants. Variant v of node n is number n * limit + v.

    Returns:
        The source, target, old link and extra cost of each link that leads to an end; and for each
        variant, how much more than the old best path it costs to end there.
    """
    order, firsts, targets, extra_costs, words, final_costs = links
    states = np.full((len(final_costs), limit, 1 + new.order), -1, np.int32)
    costs, state = np.full((len(final_costs), limit), np.inf), np.empty(1 + new.order, np.int32)
    states[0, 0, 0], states[0, 0, -1], costs[0, 0] = old.start, new.start, 0
    ends, is_alive = np.full(costs.shape, np.inf), np.zeros(costs.shape, np.bool_)
    kept = [(0, 0, 0, 0.0) for _ in range(0)]
    # Forwards to choose the variants, and backwards to link those that lead to an end.
    for step in range(2 * len(order)):
        is_forwards = step < len(order)
        node = order[step if is_forwards else 2 * len(order) - 1 - step]
        for variant in range(limit):
            cost = costs[node, variant]
            if cost == np.inf:
                break
            if is_forwards and final_costs[node] < np.inf:
                change = weight * _step(old, new, states[node, variant], _END, state)
                ends[node, variant] = cost + final_costs[node] + change
                is_alive[node, variant] = True
            for link in range(firsts[node], firsts[node + 1]):
                total, target = cost + extra_costs[link], targets[link]
                _copy(states[node, variant], state)
                if words[link]:
                    total += weight * _step(old, new, states[node, variant], words[link], state)
                slot = _variant(states[target], costs[target], state)
                if is_forwards:
                    slot = costs[target].argmax() if slot < 0 else slot
                    if total < costs[target, slot]:
                        costs[target, slot] = total
                        _copy(state, states[target, slot])
                elif slot >= 0 and is_alive[target, slot]:
                    is_alive[node, variant], extra = True, total - costs[target, slot]
                    kept.append((node * limit + variant, target * limit + slot, link, extra))
    return kept, ends.ravel()
