"""Token passing through a decoding graph, with Kaldi's rules of pruning.

A token is a state of the graph at a frame, with the lowest cost of getting there. A frame's costs
are relative to the previous frame's best token, so that single precision suffices. A link is an arc
taken into a token: `TOTAL` is the cost by that link, and `ARC` the arc's offset in the graph's
cells, bit-inverted for an epsilon. `GraphDecoder` builds and checks the arguments. With a
`Composer`, a state's arcs are made when a token first needs them.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from harken.search.composition_kernel import Composer, expand
from harken.simd import inline, kernel, prefetch

SOURCE, TARGET, TOTAL, ARC = range(4)
NEWEST, TOKENS, LINKS = range(3)  # in `sizes`: the newest frame's first token, then two counts
OK, NO_ROOM, NO_SLOTS, NO_STATES, NO_PATH = range(5)

_BEAM_SLACK, _INFINITY = np.float32(0.5), np.float32(np.inf)
_PREFETCH = 6  # a token's arcs are prefetched this many tokens ahead
_u64 = np.uint64  # Numba skips its test for negative indices if they are unsigned


class Graph(NamedTuple):
    cells: ndarray
    costs: ndarray  # `cells` viewed as floats
    starts: ndarray  # the `index` of a `DecodingGraph`
    ends: ndarray  # the same, for the next state
    gap: int
    columns: ndarray
    word_costs: ndarray
    weight: np.float32  # scales the arcs' costs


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
    totals: ndarray  # `links` viewed as floats
    slots: ndarray  # (a power of two, 2)
    scratch: ndarray  # a float for each token of a frame
    sizes: ndarray


@inline
def _token_of(state: Any, first: int, count: int, slots: ndarray) -> int:
    """The state's token in the frame that starts at `first`; `count` if it is new."""
    mask = _u64(len(slots) - 1)
    slot = (_u64(state) * _u64(0x9E3779B1) >> _u64(12)) & mask
    while slots[slot, 1] >= first:
        if slots[slot, 0] == state:
            return int(slots[slot, 1])
        slot = (slot + _u64(1)) & mask
    slots[slot, 0], slots[slot, 1] = state, count
    return count


@inline
def _nth_smallest(values: ndarray, rank: int) -> Any:
    """The value at `rank` if they were sorted, by branchless quickselect in place."""
    low, high = 0, len(values)
    while True:
        pivot, below = values[(low + high) // 2], low
        for index in range(low, high):
            value = values[_u64(index)]
            values[_u64(index)], values[_u64(below)] = values[_u64(below)], value
            below += value < pivot
        if rank < below:
            high = below
            continue
        low = below
        for index in range(below, high):
            value = values[_u64(index)]
            values[_u64(index)], values[_u64(low)] = values[_u64(low)], value
            low += value <= pivot
        if rank < low or low == below:
            return pivot


@inline
def _cutoff(costs: ndarray, lowest: Any, limits: Limits, scratch: ndarray) -> tuple[Any, Any]:
    """The highest cost that survives pruning, and the adaptive beam for the next frame."""
    bound, within = lowest + limits.beam, 0
    for index in range(len(costs)):
        scratch[index] = costs[index]
        within += costs[index] <= bound
    if limits.min_active < within <= limits.max_active:
        return bound, limits.beam
    rank = limits.max_active if within > limits.max_active else limits.min_active
    bound = _nth_smallest(scratch[: len(costs)], rank) if rank < len(costs) else _INFINITY
    return bound, bound - lowest + _BEAM_SLACK


@kernel
def follow_epsilons(
    graph: Graph, limits: Limits, trellis: Trellis, cutoff: Any, composer: Composer | None
) -> int:
    """Add the newest frame's epsilon closure. Unless the status is `OK`, `sizes` is unchanged."""
    cells, arc_costs, starts, ends, gap, _, word_costs, weight = graph
    states, costs, links, totals, slots, expanded_at, sizes = trellis
    first, count, num_links = sizes[NEWEST], sizes[TOKENS], sizes[LINKS]
    expanded_at[: count - first] = _INFINITY
    restart = first
    while restart < count:
        token, restart = restart - 1, len(states)
        while (token := token + 1) < count:
            if token + _PREFETCH < count:
                prefetch(cells, starts[_u64(states[_u64(token + _PREFETCH)])] >> 1)
            state, cost = _u64(states[_u64(token)]), costs[_u64(token)]
            if not starts[state] & 1 or cost >= min(cutoff, expanded_at[_u64(token - first)]):
                continue
            if composer is not None:  # noqa: SIM102  # so that Numba can drop the branch
                if starts[state] < 0 and not expand(
                    composer, states[token:count], costs[token:count], cutoff, 1
                ):
                    return NO_STATES
            expanded_at[_u64(token - first)] = cost
            for arc in range(starts[state] >> 1, (ends[state] >> 1) - gap, 4):
                if cells[_u64(arc)]:
                    continue
                total = cost + weight * arc_costs[_u64(arc + 2)]
                total += word_costs[_u64(cells[_u64(arc + 1)])]
                if not total < cutoff:
                    continue
                if count == len(states) or num_links == len(links):
                    return NO_ROOM
                if count - first == len(expanded_at):
                    return NO_SLOTS
                target = _token_of(cells[_u64(arc + 3)], first, count, slots)
                if target == count:
                    states[count], costs[count] = cells[_u64(arc + 3)], total
                    expanded_at[count - first] = _INFINITY
                    count += 1
                elif total < costs[target]:
                    costs[target] = total
                    restart = min(restart, target) if target < token else restart
                elif total >= costs[target] + limits.lattice_beam:
                    continue
                links[num_links, SOURCE], links[num_links, TARGET] = token, target
                totals[num_links, TOTAL], links[num_links, ARC] = total, ~arc
                num_links += 1
    sizes[TOKENS], sizes[LINKS] = count, num_links
    return OK


@kernel
def _follow_emitting(
    graph: Graph, limits: Limits, trellis: Trellis, frame: ndarray, composer: Composer | None
) -> tuple[int, Any, Any]:
    """Take one frame of costs. Returns a status, the previous best cost and the new cutoff."""
    cells, arc_costs, starts, ends, gap, columns, word_costs, weight = graph
    states, costs, links, totals, slots, scratch, sizes = trellis
    previous, first, num_links = sizes[NEWEST], sizes[TOKENS], sizes[LINKS]
    best = previous + costs[previous:first].argmin()
    lowest, count, cutoff = costs[best], first, _INFINITY
    bound, beam = _cutoff(costs[previous:first], lowest, limits, scratch)
    if composer is not None:  # noqa: SIM102
        if not expand(composer, states[previous:first], costs[previous:first], bound, 0):
            return NO_STATES, lowest, cutoff
    # The best token goes first, so that the cutoff is tight from the start.
    for position in range(previous - 1, first):
        token = best if position < previous else position
        if position + _PREFETCH < first:
            prefetch(cells, starts[_u64(states[_u64(position + _PREFETCH)])] >> 1)
        if costs[_u64(token)] > bound or position == best:
            continue
        state, cost = _u64(states[_u64(token)]), costs[_u64(token)] - lowest
        start, end = starts[state] >> 1, (ends[state] >> 1) - gap
        num_arcs = (end - start) >> 2
        if count + num_arcs > len(states) or num_links + num_arcs > len(links):
            return NO_ROOM, lowest, cutoff
        if count + num_arcs - first > len(scratch):
            return NO_SLOTS, lowest, cutoff
        for arc in range(start, end, 4):
            label = cells[_u64(arc)]
            total = cost + weight * arc_costs[_u64(arc + 2)] + frame[_u64(columns[_u64(label)])]
            total += word_costs[_u64(cells[_u64(arc + 1)])]
            if not (total < cutoff and label):
                continue
            cutoff, next_state = min(cutoff, total + beam), cells[_u64(arc + 3)]
            target = _token_of(next_state, first, count, slots)
            if target == count:
                states[_u64(count)], costs[_u64(count)] = next_state, total
                prefetch(starts, next_state)
                count += 1
            elif total < costs[_u64(target)]:
                costs[_u64(target)] = total
            elif total >= costs[_u64(target)] + limits.lattice_beam:
                continue
            row = _u64(num_links)
            links[row, SOURCE], links[row, TARGET] = token, target
            totals[row, TOTAL], links[row, ARC] = total, arc
            num_links += 1
    sizes[NEWEST], sizes[TOKENS], sizes[LINKS] = first, count, num_links
    return OK if count > first else NO_PATH, lowest, cutoff


@kernel
def advance(
    graph: Graph, limits: Limits, trellis: Trellis, frames: ndarray, composer: Composer | None
) -> tuple[int, int, float]:
    """Returns a status, the number of frames completed, and the cost subtracted from them."""
    sizes, offset = trellis.sizes, 0.0
    for time in range(len(frames)):
        previous = sizes[NEWEST], sizes[TOKENS], sizes[LINKS]
        status, lowest, cutoff = _follow_emitting(graph, limits, trellis, frames[time], composer)
        if status == OK:
            status = follow_epsilons(graph, limits, trellis, cutoff, composer)
        if status != OK:
            sizes[NEWEST], sizes[TOKENS], sizes[LINKS] = previous
            return status, time, offset
        offset += lowest
    return OK, len(frames), offset


@kernel
def prune(trellis: Trellis, final_extra: ndarray, beam: Any) -> tuple[ndarray, ndarray]:
    """The tokens and links of the paths that cost at most `beam` more than the best.

    Args:
        final_extra: how much more than the best each token of the newest frame costs.

    Returns:
        The tokens, and a copy of the links in which the tokens are renumbered.
    """
    _, costs, links, totals, _, _, sizes = trellis
    extra_costs = np.full(sizes[TOKENS], _INFINITY)
    extra_costs[sizes[NEWEST] :] = final_extra
    kept, count, end = np.empty(sizes[LINKS], np.int32), 0, sizes[LINKS]
    while end:
        # A frame's epsilons are in no order, so they are relaxed until nothing changes.
        start, is_epsilon, checkpoint = end, links[end - 1, ARC] < 0, count
        while start and (links[_u64(start - 1), ARC] < 0) == is_epsilon:
            start -= 1
        changed = True
        while changed:
            changed, count = False, checkpoint
            for link in range(end - 1, start - 1, -1):
                source, target = _u64(links[_u64(link), SOURCE]), _u64(links[_u64(link), TARGET])
                extra = extra_costs[target] + (totals[_u64(link), TOTAL] - costs[target])
                if extra <= beam:
                    kept[count] = link
                    count += 1
                    if extra < extra_costs[source]:
                        extra_costs[source], changed = extra, is_epsilon
        end = start
    tokens, result = np.flatnonzero(extra_costs <= beam), np.empty((count, 4), np.int32)
    new_ids = extra_costs.view(np.int32)
    for new_id, token in enumerate(tokens):
        new_ids[token] = new_id
    for row in range(count):
        link = kept[count - 1 - row]
        result[row, SOURCE] = new_ids[links[link, SOURCE]]
        result[row, TARGET] = new_ids[links[link, TARGET]]
        result[row, TOTAL], result[row, ARC] = links[link, TOTAL], links[link, ARC]
    return tokens, result
