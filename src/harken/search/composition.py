"""The states and arcs of a composed graph, made as a search reaches them or all in advance."""

import numpy as np

from harken.errors import DataError
from harken.kaldi.mapped_fst import MappedFst
from harken.search import composition_kernel as kernel
from harken.search.graph import DecodingGraph

_FIRST_STATES, _CELLS_PER_STATE, _SLOTS_PER_STATE = 2**14, 16, 2
_STATES_TO_KEEP, _MAX_STATES = 2**20, 2**25  # the second takes 4 GB


class Composition:
    """Owns and grows the arrays that `composition_kernel` fills. State 0 is the start."""

    def __init__(self, graph: DecodingGraph) -> None:
        assert graph.grammar
        fst, self._name = graph.fst, graph.fst.name
        arcs = fst.cells, fst.cells.view(np.float32), graph.index, fst.gap
        lexicon = kernel.Lexicon(*arcs, fst.final_costs, graph.inputs)
        expansion = _empty_expansion(_FIRST_STATES)
        expansion.tuples[0] = fst.start, graph.grammar.start, kernel.FREE, 0, 0
        expansion.pushed[0] = 0
        self.composer = kernel.Composer(lexicon, graph.lookahead, graph.grammar, expansion)
        self._clear()

    def _clear(self) -> None:
        expansion = self.composer.expansion
        expansion.starts[0], expansion.sizes[:] = kernel.UNEXPANDED | 1, (1, 0)
        kernel.index_states(expansion)

    def reset(self) -> None:
        """Prepare for another utterance. The expanded states are kept unless they are many."""
        if self.composer.expansion.sizes[kernel.STATES] > _STATES_TO_KEEP:
            self._clear()

    def grow(self) -> None:
        old = self.composer.expansion
        if len(old.tuples) >= _MAX_STATES:
            raise DataError("The search holds too many paths. Lower --beam or --max-active.")
        expansion = _empty_expansion(2 * len(old.tuples))
        for name in ("tuples", "pushed", "starts", "ends", "cells", "sizes"):
            getattr(expansion, name)[: len(getattr(old, name))] = getattr(old, name)
        kernel.index_states(expansion)
        self.composer = self.composer._replace(expansion=expansion)

    def final_costs(self, states: np.ndarray | slice) -> np.ndarray:
        lexicon, _, grammar, expansion = self.composer
        lex, lm, stages = expansion.tuples[states, : kernel.FIRST].T
        costs = lexicon.final_costs[lex] + grammar.final_costs[lm] - expansion.pushed[states]
        return np.where(stages > 0, np.float32(np.inf), costs)

    def expand_all(self, max_states: int) -> MappedFst | None:
        """The fully expanded graph, or None if it is too large. No search may have run before."""
        done = 0
        while done < (count := self.composer.expansion.sizes[kernel.STATES]):
            if count > max_states:
                return None
            states, costs = np.arange(done, count, dtype=np.int32), np.zeros(count - done, "f4")
            while not kernel.expand(self.composer, states, costs, np.float32(0), 0):
                if len(self.composer.expansion.tuples) > max_states:
                    return None
                self.grow()
            done = count
        firsts = np.append(0, self.composer.expansion.ends[:done] >> 1)
        cells = self.composer.expansion.cells[: firsts[-1]]
        return MappedFst(self._name, 0, self.final_costs(slice(done)), firsts, 0, cells)


def _empty_expansion(states: int) -> kernel.Expansion:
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
