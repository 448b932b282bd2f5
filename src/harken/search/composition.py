"""The states and arcs of a composed graph that one search has come to, or all of them."""

import numpy as np

from harken.errors import DataError
from harken.kaldi.mapped_fst import MappedFst
from harken.search import composition_kernel as kernel
from harken.search.graph import DecodingGraph

_FIRST_STATES, _CELLS_PER_STATE, _SLOTS_PER_STATE = 2**14, 16, 2
_STATES_TO_KEEP, _MOST_STATES = 2**20, 2**25  # the second takes 4 GB


class Composition:
    """State 0 is the start."""

    def __init__(self, graph: DecodingGraph) -> None:
        assert graph.grammar
        fst, self._name = graph.fst, graph.fst.name
        arcs = fst.cells, fst.cells.view(np.float32), graph.index, fst.gap
        lexicon, made = kernel.Lexicon(*arcs, fst.final_costs, graph.inputs), _empty(_FIRST_STATES)
        made.parts[0], made.prepaid[0] = (fst.start, graph.grammar.start, kernel.FREE, 0, 0), 0
        self.composer = kernel.Composer(lexicon, graph.lookahead, graph.grammar, made)
        self._forget()

    def _forget(self) -> None:
        made = self.composer.made
        made.places[0], made.sizes[:] = kernel.UNEXPANDED | 1, (1, 0)
        kernel.index_states(made)

    def reset(self) -> None:
        """Between utterances. What was made serves the next one too, unless it is a lot."""
        if self.composer.made.sizes[kernel.STATES] > _STATES_TO_KEEP:
            self._forget()

    def grow(self) -> None:
        old = self.composer.made
        if len(old.parts) >= _MOST_STATES:
            raise DataError("The search holds too many paths. Lower --beam or --max-active.")
        made = _empty(2 * len(old.parts))
        for name in ("parts", "prepaid", "places", "ends", "cells", "sizes"):
            getattr(made, name)[: len(getattr(old, name))] = getattr(old, name)
        kernel.index_states(made)
        self.composer = self.composer._replace(made=made)

    def final_costs(self, states: np.ndarray | slice) -> np.ndarray:
        lexicon, _, grammar, made = self.composer
        own, other, stages = made.parts[states, : kernel.FIRST].T
        costs = lexicon.final_costs[own] + grammar.final_costs[other] - made.prepaid[states]
        return np.where(stages > 0, np.float32(np.inf), costs)

    def whole(self, most_states: int) -> MappedFst | None:
        """Every state with its arcs, unless there are too many. No search may have used it."""
        done = 0
        while done < (count := self.composer.made.sizes[kernel.STATES]):
            if count > most_states:
                return None
            states, costs = np.arange(done, count, dtype=np.int32), np.zeros(count - done, "f4")
            while not kernel.expand(self.composer, states, costs, np.float32(0), 0):
                if len(self.composer.made.parts) > most_states:
                    return None
                self.grow()
            done = count
        made = self.composer.made
        firsts = np.append(0, made.ends[:done] >> 1)
        return MappedFst(
            self._name, 0, self.final_costs(slice(done)), firsts, 0, made.cells[: firsts[-1]]
        )


def _empty(states: int) -> kernel.Expansion:
    cells = np.empty(_CELLS_PER_STATE * states, np.int32)
    return kernel.Expansion(
        np.empty((states, 5), np.int32),
        np.empty(states, np.float32),
        np.empty(states, np.int64),
        np.empty(states, np.int64),
        np.empty((_SLOTS_PER_STATE * states, 4), np.int32),
        cells,
        cells.view(np.float32),
        np.zeros(2, np.int64),
    )
