"""A decoding graph, checked so that the kernels may trust it."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from harken.errors import DataError
from harken.search.grammar import NO_LOOKAHEAD, Grammar, Lookahead

if TYPE_CHECKING:
    from harken.kaldi.mapped_fst import MappedFst
    from harken.search.lattice import Lattice

# The role of an input label, from which word boundaries are found.
PAUSE, WORD_START, INSIDE_WORD = range(3)


class DecodingGraph:
    """A transducer from frames to words (Kaldi's HCLG). An arc with an input label takes a frame.

    Args:
        columns: for each input label, its column in a frame of scores. Label 0 is epsilon.
        roles: for each input label, `PAUSE`, `WORD_START` or `INSIDE_WORD`.
        words: the word of each output label.
        scale: the acoustic scale.
        repeats: how many of the graph's frames each frame of scores stands for.
        grammar: if given, `fst` is only the lexicon, and the search composes the two on the fly.
        lookahead: that lexicon's look-ahead tables.
        disambig: that lexicon's disambiguation symbols, which are input labels that take no frame.
        rescorer: gives a finished lattice the costs of another language model, times a weight.
    """

    def __init__(
        self,
        fst: "MappedFst",
        columns: np.ndarray,
        roles: np.ndarray,
        words: Sequence[str],
        scale: float = 1,
        repeats: int = 1,
        *,
        grammar: Grammar | None = None,
        lookahead: Lookahead = NO_LOOKAHEAD,
        disambig: Sequence[int] = (),
        rescorer: "Callable[[Lattice, float], Lattice] | None" = None,
    ) -> None:
        from harken.search import graph_checks  # loads Numba

        self.fst, self.roles, self.words, self.scale = fst, roles, words, scale
        self.repeats, self.grammar, self.lookahead = repeats, grammar, lookahead
        self.rescorer = rescorer
        # Maps an input label to itself, to 0 if it takes no frame, or to -1 if it is invalid.
        self.inputs = np.full(max([len(columns) - 1, *disambig]) + 1, -1, np.int32)
        self.inputs[: len(columns)], self.inputs[list(disambig)] = np.arange(len(columns)), 0
        if grammar:
            grammar.check(words, f"The grammar of {fst.name}")
        self.columns = np.append(0, columns[1:]).astype(np.int32)
        self.width = int(self.columns.max()) + 1
        if self.columns.min() < 0 or len(roles) != len(columns):
            raise ValueError("each input label needs a column and a role")
        states = len(fst.final_costs)
        if not 0 <= fst.start < states:
            raise DataError(f"{fst.name} is empty, or has no start. Make the graph again.")
        if not (fst.final_costs > graph_checks.MIN_COST).all():
            raise DataError(f"{fst.name} has final costs that are no numbers. Make it again.")
        # Twice the offset of a state's first arc, plus 1 if it has epsilons: one read for both.
        self.index = 2 * fst.firsts
        is_word = np.array([] if grammar else [True, *map(bool, words[1:])], bool)
        degrees = np.zeros(states, np.int32)
        arcs = fst.cells, self.index, fst.gap, self.inputs
        if (cell := graph_checks.scan_arcs(*arcs, is_word, degrees)) >= 0:
            state = np.searchsorted(fst.firsts, cell, "right") - 1
            raise DataError(f"{fst.name}, state {state}: {self._describe_bad_arc(cell)}")
        if graph_checks.has_epsilon_cycle(*arcs, degrees):
            raise DataError(
                f"{fst.name} has a loop of arcs that take no frame. Remove its epsilons, or make "
                "it again with mkgraph.sh."
            )

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return {word: id for id, word in enumerate(self.words) if id and word}

    def with_grammar(self, grammar: Grammar) -> "DecodingGraph":
        """A copy whose `fst` is composed with this grammar, in place of any that it had."""
        graph = copy.copy(self)
        graph.grammar, graph.rescorer = grammar, None
        return graph

    def _describe_bad_arc(self, cell: int) -> str:
        label, word, _, target = self.fst.cells[cell : cell + 4].tolist()
        if not 0 <= label < len(self.inputs) or self.inputs[label] < 0:
            return (
                f"it has the input {label}, and the model's end at {len(self.columns) - 1}. Use "
                "the graph that was made for this network."
            )
        if word and not self.grammar and not (0 < word < len(self.words) and self.words[word]):
            return (
                f"it has the word {word}, which the list of words lacks. Use the words.txt that "
                "was made with this graph."
            )
        return f"its arc to state {target} leads nowhere or has no cost. Copy the file again."


class GraphSource(Protocol):
    """A model's decoding graph, and further graphs that use the same lexicon."""

    graph: DecodingGraph

    def can_add(self, word: str) -> bool:
        """Whether `with_words` takes this word, which the graph lacks."""

    def with_words(self, words: Sequence[str]) -> DecodingGraph:
        """The graph with these words added to its vocabulary."""

    def of_sentence(self, words: Sequence[str]) -> DecodingGraph:
        """A graph that outputs just these words in order, less those that it cannot pronounce."""
