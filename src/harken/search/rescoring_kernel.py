"""Taking one language model's costs out of a lattice, and putting another's in.

A node is split into variants, one for each pair of the two models' states with which it is reached.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from harken.kaldi.const_arpa import ConstArpa
from harken.search.composition_kernel import first_from
from harken.search.grammar import Grammar
from harken.simd import inline, kernel

_UNKNOWN_COST, _MOST_BACKOFFS = 100.0, 20


class Links(NamedTuple):
    """Of a `Lattice`, with its nodes in `order`."""

    order: ndarray
    firsts: ndarray
    targets: ndarray
    regrets: ndarray
    words: ndarray
    endings: ndarray


@inline
def _old_step(old: Grammar, state: int, word: int) -> tuple[float, int]:
    """The cost of a word, or with 0 of the end, and the state after it."""
    cost = 0.0
    for _ in range(_MOST_BACKOFFS):
        first, end = old.firsts[state], old.firsts[state + 1]
        if not word and old.final_costs[state] < np.inf:
            return cost + old.final_costs[state], state
        arc = first_from(old.labels, first, end, word)
        if word and arc < end and old.labels[arc] == word:
            return cost + old.costs[arc], np.int64(old.targets[arc])  # type: ignore[return-value]
        if first == end or old.labels[first]:
            break
        cost, state = cost + old.costs[first], np.int64(old.targets[first])  # type: ignore[assignment]
    return cost, state


@inline
def _as_float(cell: Any) -> float:
    return float(np.int32(cell).view(np.float32))


@inline
def _find(new: ConstArpa, words: ndarray) -> tuple[float, int]:
    """The n-gram's log-probability, or NaN; and the place of its cells, or -1."""
    cells, log_prob = new.cells, np.nan
    place = new.unigrams[words[0]] - 1 if 0 <= words[0] < len(new.unigrams) else -1
    for at in range(1, len(words) + 1):
        if not 0 <= place < len(cells) - 2:
            return (log_prob if at == len(words) else np.nan), -1
        if at == len(words):
            return _as_float(cells[place]), place
        count = min(max(cells[place + 2], 0), (len(cells) - place - 3) // 2)
        children = cells[place + 3 : place + 3 + 2 * count : 2]
        child = first_from(children, 0, count, words[at])
        if child == count or children[child] != words[at]:
            break
        value = np.int64(cells[place + 4 + 2 * child])
        if value % 2 == 0:
            log_prob, place = _as_float(value), -1
        elif value > 1:
            place += value // 2
        else:
            place = new.far[abs(value) // 2] - 1 if abs(value) // 2 < len(new.far) else -1
    return np.nan, -1


@inline
def _new_step(new: ConstArpa, history: ndarray, word: int, later: ndarray) -> float:
    """The word's cost. A history ends with its latest word, and has -1 for forgotten ones."""
    later[:-1], later[-1] = history[1:], word
    if np.isnan(_find(new, later[-1:])[0]):
        later[-1] = new.unknown
    cost = 0.0
    for first in range(len(later)):
        log_prob, place = _find(new, later[first:])
        if not np.isnan(log_prob):
            cost -= log_prob
            break
        if first == len(later) - 1:
            cost += _UNKNOWN_COST
            break
        _, place = _find(new, later[first:-1])
        cost -= _as_float(new.cells[place + 1]) if place >= 0 else 0
    for first in range(len(later)):
        if first and _find(new, later[first:])[1] >= 0:
            break
        later[first] = -1
    return cost if abs(cost) < np.inf else _UNKNOWN_COST


@inline
def _step(old: Grammar, new: ConstArpa, state: ndarray, word: int, later: ndarray) -> float:
    """What the change of models adds. A state is the old model's, then the new one's history."""
    cost, later[0] = _old_step(old, np.int64(state[0]), word)  # type: ignore[arg-type]
    return _new_step(new, state[1:], word if word else new.end, later[1:]) - cost


@inline
def _variant(states: ndarray, costs: ndarray, wanted: ndarray) -> int:
    for variant in range(len(costs)):
        at = 0
        while costs[variant] < np.inf and states[variant, at] == wanted[at]:
            at += 1
            if at == len(wanted):
                return variant
    return -1


@kernel
def rescore(
    links: Links, old: Grammar, new: ConstArpa, weight: float, most: int
) -> tuple[list[tuple[int, int, int, float]], ndarray]:
    """Each node keeps its `most` cheapest variants. Variant v of node n is number n * most + v.

    Returns:
        The source, target, old link and regret of each link that leads to an end; and for each
        variant, how much more than the old best path it costs to end there.
    """
    order, firsts, targets, regrets, words, endings = links
    states = np.full((len(endings), most, 1 + new.order), -1, np.int32)
    costs, later = np.full((len(endings), most), np.inf), np.empty(1 + new.order, np.int32)
    states[0, 0, 0], states[0, 0, -1], costs[0, 0] = old.start, new.start, 0
    ends, is_alive = np.full(costs.shape, np.inf), np.zeros(costs.shape, np.bool_)
    kept = [(0, 0, 0, 0.0) for _ in range(0)]
    # Forwards to choose the variants, and backwards to link those that lead to an end.
    for turn, node in enumerate(np.concatenate((order, order[::-1]))):
        is_forwards = turn < len(order)
        for variant in range(most):
            cost = costs[node, variant]
            if cost == np.inf:
                break
            if is_forwards and endings[node] < np.inf:
                change = weight * _step(old, new, states[node, variant], 0, later)
                ends[node, variant], is_alive[node, variant] = cost + endings[node] + change, True
            for link in range(firsts[node], firsts[node + 1]):
                total, target = cost + regrets[link], targets[link]
                later[:] = states[node, variant]
                if words[link]:
                    total += weight * _step(old, new, states[node, variant], words[link], later)
                own = _variant(states[target], costs[target], later)
                if is_forwards:
                    own = costs[target].argmax() if own < 0 else own
                    if total < costs[target, own]:
                        costs[target, own], states[target, own] = total, later
                elif own >= 0 and is_alive[target, own]:
                    is_alive[node, variant], regret = True, total - costs[target, own]
                    kept.append((node * most + variant, target * most + own, link, regret))
    return kept, ends.ravel()
