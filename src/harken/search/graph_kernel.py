"""Token passing through a decoding graph, with Kaldi's rules of pruning.

A token is a state of the graph at a frame, with the least cost of getting there. A frame's costs
count from the best token of the frame before, so that single precision lasts. A link is a way into
a token: its `TOTAL` is the cost by that way, and its `ARC` a place in the graph's cells, inverted
for an epsilon. `GraphDecoder` builds and checks the arguments. With a `Composer`, a state's arcs
are made when a token first needs them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from harken.search.composition_kernel import Composer, expand
from harken.simd import inline, kernel, prefetch

SOURCE, TARGET, TOTAL, ARC = range(4)
NEWEST, TOKENS, LINKS = range(3)  # the first token of the newest frame, and how many there are
FED, NO_ROOM, NO_SLOTS, NO_STATES, NO_WAY = range(5)

_BEAM_SLACK, _INFINITY = np.float32(0.5), np.float32(np.inf)
_AHEAD = 6  # tokens, by which a large graph's arcs are asked for before they are read
_at = np.uint64  # an unsigned index is not tested for counting from the end


class Graph(NamedTuple):
    cells: ndarray
    costs: ndarray  # the cells as floats
    places: ndarray  # the `index` of a `DecodingGraph`
    ends: ndarray  # the same, of the state after each
    gap: int
    columns: ndarray
    word_costs: ndarray
    weight: np.float32  # of the arcs' costs


class Limits(NamedTuple):
    beam: np.float32
    lattice_beam: np.float32
    min_active: int
    max_active: int


class Trellis(NamedTuple):
    """`slots` hashes the newest frame's states to their tokens. An older token's slot is free."""

    states: ndarray
    costs: ndarray
    links: ndarray  # (links, 4) int32
    totals: ndarray  # the links as floats
    slots: ndarray  # (a power of two, 2)
    spare: ndarray  # a float for each token of a frame
    sizes: ndarray


@inline
def _token_of(state: Any, first: int, count: int, slots: ndarray) -> int:
    """The state's token in the frame that starts at `first`; `count` if it is new."""
    mask = _at(len(slots) - 1)
    slot = (_at(state) * _at(0x9E3779B1) >> _at(12)) & mask
    while slots[slot, 1] >= first:
        if slots[slot, 0] == state:
            return int(slots[slot, 1])
        slot = (slot + _at(1)) & mask
    slots[slot, 0], slots[slot, 1] = state, count
    return count


@inline
def _smallest(values: ndarray, rank: int) -> Any:
    """The value at `rank` if they were sorted. Partitions in place, without branching on them."""
    low, high = 0, len(values)
    while True:
        pivot, below = values[(low + high) // 2], low
        for place in range(low, high):
            value = values[_at(place)]
            values[_at(place)], values[_at(below)] = values[_at(below)], value
            below += value < pivot
        if rank < below:
            high = below
            continue
        low = below
        for place in range(below, high):
            value = values[_at(place)]
            values[_at(place)], values[_at(low)] = values[_at(low)], value
            low += value <= pivot
        if rank < low or low == below:
            return pivot


@inline
def _cutoff(costs: ndarray, least: Any, limits: Limits, spare: ndarray) -> tuple[Any, Any]:
    """The highest cost that goes on, and the beam for the next frame."""
    edge, within = least + limits.beam, 0
    for place in range(len(costs)):
        spare[place] = costs[place]
        within += costs[place] <= edge
    if limits.min_active < within <= limits.max_active:
        return edge, limits.beam
    rank = limits.max_active if within > limits.max_active else limits.min_active
    edge = _smallest(spare[: len(costs)], rank) if rank < len(costs) else _INFINITY
    return edge, edge - least + _BEAM_SLACK


@kernel
def follow_epsilons(
    graph: Graph, limits: Limits, trellis: Trellis, cutoff: Any, composer: Composer | None
) -> int:
    """Complete the newest frame. Unless the result is `FED`, `sizes` is as it was."""
    cells, arc_costs, places, ends, gap, _, word_costs, weight = graph
    states, costs, links, totals, slots, expanded_at, sizes = trellis
    first, count, linked = sizes[NEWEST], sizes[TOKENS], sizes[LINKS]
    expanded_at[: count - first] = _INFINITY
    again = first
    while again < count:
        token, again = again - 1, len(states)
        while (token := token + 1) < count:
            if token + _AHEAD < count:
                prefetch(cells, places[_at(states[_at(token + _AHEAD)])] >> 1)
            state, cost = _at(states[_at(token)]), costs[_at(token)]
            if not places[state] & 1 or cost >= min(cutoff, expanded_at[_at(token - first)]):
                continue
            if composer is not None:  # noqa: SIM102  # alone, so that Numba can leave it out
                if places[state] < 0 and not expand(
                    composer, states[token:count], costs[token:count], cutoff, 1
                ):
                    return NO_STATES
            expanded_at[_at(token - first)] = cost
            for arc in range(places[state] >> 1, (ends[state] >> 1) - gap, 4):
                if cells[_at(arc)]:
                    continue
                total = (
                    cost + weight * arc_costs[_at(arc + 2)] + word_costs[_at(cells[_at(arc + 1)])]
                )
                if not total < cutoff:
                    continue
                if count == len(states) or linked == len(links):
                    return NO_ROOM
                if count - first == len(expanded_at):
                    return NO_SLOTS
                target = _token_of(cells[_at(arc + 3)], first, count, slots)
                if target == count:
                    states[count], costs[count] = cells[_at(arc + 3)], total
                    expanded_at[count - first] = _INFINITY
                    count += 1
                elif total < costs[target]:
                    costs[target] = total
                    again = min(again, target) if target < token else again
                elif total >= costs[target] + limits.lattice_beam:
                    continue
                links[linked, SOURCE], links[linked, TARGET] = token, target
                totals[linked, TOTAL], links[linked, ARC] = total, ~arc
                linked += 1
    sizes[TOKENS], sizes[LINKS] = count, linked
    return FED


@kernel
def _take_frame(
    graph: Graph, limits: Limits, trellis: Trellis, frame: ndarray, composer: Composer | None
) -> tuple[int, Any, Any]:
    """Follow the arcs that take a frame of costs. Gives a status, the old best and a cutoff."""
    cells, arc_costs, places, ends, gap, columns, word_costs, weight = graph
    states, costs, links, totals, slots, spare, sizes = trellis
    before, first, linked = sizes[NEWEST], sizes[TOKENS], sizes[LINKS]
    best = before + costs[before:first].argmin()
    least, count, cutoff = costs[best], first, _INFINITY
    edge, beam = _cutoff(costs[before:first], least, limits, spare)
    if composer is not None:  # noqa: SIM102
        if not expand(composer, states[before:first], costs[before:first], edge, 0):
            return NO_STATES, least, cutoff
    # The best token goes first, so that the cutoff is tight from the start.
    for turn in range(before - 1, first):
        token = best if turn < before else turn
        if turn + _AHEAD < first:
            prefetch(cells, places[_at(states[_at(turn + _AHEAD)])] >> 1)
        if costs[_at(token)] > edge or turn == best:
            continue
        state, cost = _at(states[_at(token)]), costs[_at(token)] - least
        start, end = places[state] >> 1, (ends[state] >> 1) - gap
        most = (end - start) >> 2
        if count + most > len(states) or linked + most > len(links):
            return NO_ROOM, least, cutoff
        if count + most - first > len(spare):
            return NO_SLOTS, least, cutoff
        for arc in range(start, end, 4):
            label = cells[_at(arc)]
            total = cost + weight * arc_costs[_at(arc + 2)] + frame[_at(columns[_at(label)])]
            total += word_costs[_at(cells[_at(arc + 1)])]
            if not (total < cutoff and label):
                continue
            cutoff, next_state = min(cutoff, total + beam), cells[_at(arc + 3)]
            target = _token_of(next_state, first, count, slots)
            if target == count:
                states[_at(count)], costs[_at(count)] = next_state, total
                prefetch(places, next_state)
                count += 1
            elif total < costs[_at(target)]:
                costs[_at(target)] = total
            elif total >= costs[_at(target)] + limits.lattice_beam:
                continue
            row = _at(linked)
            links[row, SOURCE], links[row, TARGET] = token, target
            totals[row, TOTAL], links[row, ARC] = total, arc
            linked += 1
    sizes[NEWEST], sizes[TOKENS], sizes[LINKS] = first, count, linked
    return FED if count > first else NO_WAY, least, cutoff


@kernel
def advance(
    graph: Graph, limits: Limits, trellis: Trellis, frames: ndarray, composer: Composer | None
) -> tuple[int, int, float]:
    """Gives a status, the frames that were taken whole, and the cost that they set aside."""
    sizes, set_aside = trellis.sizes, 0.0
    for time in range(len(frames)):
        before = sizes[NEWEST], sizes[TOKENS], sizes[LINKS]
        status, least, cutoff = _take_frame(graph, limits, trellis, frames[time], composer)
        if status == FED:
            status = follow_epsilons(graph, limits, trellis, cutoff, composer)
        if status != FED:
            sizes[NEWEST], sizes[TOKENS], sizes[LINKS] = before
            return status, time, set_aside
        set_aside += least
    return FED, len(frames), set_aside


@kernel
def prune(trellis: Trellis, endings: ndarray, beam: Any) -> tuple[ndarray, ndarray]:
    """The tokens and links of the paths that cost at most `beam` more than the best.

    Args:
        endings: by how much each token of the newest frame is behind the best.

    Returns:
        The tokens, and a copy of the links that numbers them anew.
    """
    _, costs, links, totals, _, _, sizes = trellis
    behind = np.full(sizes[TOKENS], _INFINITY)
    behind[sizes[NEWEST] :] = endings
    kept, count, end = np.empty(sizes[LINKS], np.int32), 0, sizes[LINKS]
    while end:
        # A frame's epsilons are in no order, so they are gone through until nothing changes.
        start, is_epsilon, found = end, links[end - 1, ARC] < 0, count
        while start and (links[_at(start - 1), ARC] < 0) == is_epsilon:
            start -= 1
        changed = True
        while changed:
            changed, count = False, found
            for link in range(end - 1, start - 1, -1):
                source, target = _at(links[_at(link), SOURCE]), _at(links[_at(link), TARGET])
                extra = behind[target] + (totals[_at(link), TOTAL] - costs[target])
                if extra <= beam:
                    kept[count] = link
                    count += 1
                    if extra < behind[source]:
                        behind[source], changed = extra, is_epsilon
        end = start
    tokens, result = np.flatnonzero(behind <= beam), np.empty((count, 4), np.int32)
    numbers = behind.view(np.int32)
    for number, token in enumerate(tokens):
        numbers[token] = number
    for row in range(count):
        link = kept[count - 1 - row]
        result[row, SOURCE] = numbers[links[link, SOURCE]]
        result[row, TARGET] = numbers[links[link, TARGET]]
        result[row, TOTAL], result[row, ARC] = links[link, TOTAL], links[link, ARC]
    return tokens, result
