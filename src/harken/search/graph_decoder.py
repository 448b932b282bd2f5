"""Beam search through a decoding graph, fed any number of frames at a time."""

import numpy as np

from harken.errors import DataError
from harken.search import graph_kernel as kernel
from harken.search.composition import Composition
from harken.search.composition_kernel import Composer
from harken.search.graph import DecodingGraph
from harken.search.lattice import Lattice
from harken.search.options import DecodeOptions

_FIRST_TOKENS, _FIRST_SLOTS = 2**17, 2**12
_SLOTS_PER_TOKEN, _LINKS_PER_TOKEN = 4, 2
_MAX_TOKENS = 2**27  # with their links, 5 GB


class GraphDecoder:
    """Decodes one utterance at a time, holding only the paths within `lattice_beam` of a live one.

    Args:
        options: `alpha` scales the graph's costs, and `beta` is a bonus for each word.
        bonuses: a further bonus for each of the graph's words.
    """

    def __init__(
        self, graph: DecodingGraph, options: DecodeOptions, bonuses: np.ndarray | float = 0
    ) -> None:
        alpha, beta = options.weights(alpha=1, beta=0)
        costs = np.full(len(graph.words), -(beta + bonuses), np.float32)
        costs[0] = 0
        self.graph, self._word_costs, self._weight = graph, costs, np.float32(alpha)
        self._composition = Composition(graph) if graph.grammar else None
        self._limits = kernel.Limits(
            np.float32(options.beam),
            np.float32(options.lattice_beam),
            min(options.min_active, options.max_active),
            options.max_active,
        )
        self._trellis = _empty_trellis(_FIRST_TOKENS, _FIRST_SLOTS)
        self.reset()

    @property
    def _composer(self) -> Composer | None:
        return self._composition.composer if self._composition else None

    @property
    def _arrays(self) -> kernel.Graph:
        graph = self.graph
        cells, starts, ends, gap = graph.fst.cells, graph.index, graph.index[1:], graph.fst.gap
        if composer := self._composer:
            expansion = composer.expansion
            cells, starts, ends, gap = expansion.cells, expansion.starts, expansion.ends, 0
        arcs = cells, cells.view(np.float32), starts, ends, gap
        return kernel.Graph(*arcs, graph.columns, self._word_costs, self._weight)

    def reset(self) -> None:
        """Begin another utterance."""
        self._cost, self._is_stuck, start = 0.0, False, self.graph.fst.start
        if self._composition:
            self._composition.reset()
            start = 0
        while True:
            trellis = self._trellis
            trellis.states[0], trellis.costs[0] = start, 0
            trellis.sizes[:] = 0, 1, 0
            trellis.slots.fill(-1)
            status = kernel.follow_epsilons(
                self._arrays, self._limits, trellis, np.float32(np.inf), self._composer
            )
            if status == kernel.OK:
                return
            self._make_room(status, must_grow=True)

    def advance(self, scores: np.ndarray) -> None:
        """Take (time, columns) log-likelihoods."""
        if scores.ndim != 2 or scores.shape[1] < self.graph.width:
            raise ValueError(f"the graph needs (time, {self.graph.width}) scores: {scores.shape}")
        frames = np.multiply(scores, -self.graph.scale, dtype=np.float32, order="C")
        frames = frames.repeat(self.graph.repeats, 0) if self.graph.repeats > 1 else frames
        if not frames.min(initial=0) > -np.inf:
            raise DataError("The network's scores hold NaN or infinity. Check its weights.")
        status = kernel.OK
        while len(frames) and not self._is_stuck:
            last_status = status
            status, taken, cost = kernel.advance(
                self._arrays, self._limits, self._trellis, frames, self._composer
            )
            frames, self._is_stuck = frames[taken:], status == kernel.NO_PATH
            self._cost += cost
            if status in (kernel.NO_ROOM, kernel.NO_SLOTS, kernel.NO_STATES):
                self._make_room(status, must_grow=not taken and last_status == status)

    def _make_room(self, status: int, must_grow: bool) -> None:
        old = self._trellis
        if self._composition and status == kernel.NO_STATES:
            self._composition.grow()
            old.slots.fill(-1)
            return
        newest = old.sizes[kernel.TOKENS] - old.sizes[kernel.NEWEST]
        tokens, links = kernel.prune(old, np.zeros(newest, np.float32), self._limits.lattice_beam)
        room, slots = len(old.states), len(old.slots)
        if status == kernel.NO_SLOTS:
            slots *= 2
        elif must_grow or 4 * max(len(tokens), len(links) // _LINKS_PER_TOKEN) > room:
            room *= 2
        if room > _MAX_TOKENS:
            raise DataError("The search holds too many paths. Lower --beam or --max-active.")
        is_same = (room, slots) == (len(old.states), len(old.slots))
        self._trellis = new = old if is_same else _empty_trellis(room, slots)
        new.states[: len(tokens)], new.costs[: len(tokens)] = old.states[tokens], old.costs[tokens]
        new.links[: len(links)] = links
        new.sizes[:] = len(tokens) - newest, len(tokens), len(links)
        new.slots.fill(-1)

    def lattice(self, has_ended: bool = True) -> Lattice:
        """The paths so far. At the end they stop in a final state, unless none has reached one."""
        trellis = self._trellis
        newest = slice(trellis.sizes[kernel.NEWEST], trellis.sizes[kernel.TOKENS])
        costs, states, cells = trellis.costs[newest], trellis.states[newest], self._arrays.cells
        if self._composition:
            finals = costs + self._weight * self._composition.final_costs(states)
        else:
            finals = costs + self._weight * self.graph.fst.final_costs[states]
        is_complete = has_ended and not self._is_stuck and bool(finals.min() < np.inf)
        costs = finals if is_complete else costs
        extra_costs, beam = costs - costs.min(), self._limits.lattice_beam
        tokens, links = kernel.prune(trellis, extra_costs, beam)
        final_extra, is_last = np.full(len(tokens), np.inf, np.float32), tokens >= newest.start
        final_extra[is_last] = extra_costs[tokens[is_last] - newest.start]

        # A token's epsilons are linked again each time its cost improves. Keep the last copies.
        arcs = np.maximum(links[:, kernel.ARC], ~links[:, kernel.ARC])
        keys = links[:, kernel.SOURCE].astype(np.int64) << 32 | arcs
        chosen = len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]
        (sources, targets, totals, _), arcs = links[chosen].T.copy(), arcs[chosen]
        lattice = Lattice(
            np.searchsorted(sources, np.arange(len(tokens) + 1)),
            targets,
            totals.view(np.float32) - trellis.costs[tokens[targets]],
            cells[arcs],
            cells[arcs + 1],
            final_extra,
            self._cost + float(costs.min()),
            is_complete,
        )
        rescore = self.graph.rescorer
        return rescore(lattice, float(self._weight)) if rescore and has_ended else lattice


def _empty_trellis(tokens: int, slots: int) -> kernel.Trellis:
    links = np.empty((_LINKS_PER_TOKEN * tokens, 4), np.int32)
    return kernel.Trellis(
        np.empty(tokens, np.int32),
        np.empty(tokens, np.float32),
        links,
        links.view(np.float32),
        np.empty((slots, 2), np.int32),
        np.empty(slots // _SLOTS_PER_TOKEN, np.float32),
        np.zeros(3, np.int64),
    )
