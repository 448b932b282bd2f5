"""The words of a CTC model, as a transducer (the T and L of Miao and others, 2015)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harken.graphs.tree import Spellings, Transducer, Tree, columns_and_roles, unit_label
from harken.kaldi.fst import Fst
from harken.search.grammar import Lookahead
from harken.search.graph import PAUSE
from harken.search.interfaces import BLANK_ID
from harken.text import Tokenizer
from harken.text.lexicon import read_lexicon
from harken.text.phrases import usable
from harken.text.tokenizer import SPACE

# Above this, CTC's rule for repeats is relaxed between words: it takes an arc for each token pair.
MAX_EXACT_TOKENS = 250


class CtcSpeller:
    """A `Speller` for CTC's tokens. Without a lexicon, the tokenizer spells each word."""

    def __init__(self, tokenizer: Tokenizer, lexicon: Path | None = None) -> None:
        self._tokenizer, self._space = tokenizer, tokenizer.ids.get(SPACE)
        self._lexicon = _read_spellings(lexicon, tokenizer) if lexicon else None
        self.identity: object = tokenizer.identity, self._lexicon, MAX_EXACT_TOKENS
        self.fault = (
            f"have no pronunciation in {lexicon} that the model's tokens can give"
            if lexicon
            else "hold what the model cannot produce"
        )

    def can_write(self, word: str) -> bool:
        return self._tokenizer.can_spell(word) if self._lexicon is None else word in self._lexicon

    def spell(self, words: Sequence[str]) -> Spellings:
        if self._lexicon is not None:
            return {word: self._lexicon[word] for word in words if self._lexicon.get(word)}
        unknown = self._tokenizer.unknown_id
        encoded = ((word, tuple(self._tokenizer.encode(word))) for word in words)
        return {word: {ids: 0} for word, ids in encoded if ids and unknown not in ids}

    def columns_and_roles(self) -> tuple[np.ndarray, np.ndarray]:
        columns, roles = columns_and_roles(len(self._tokenizer))
        roles[np.isin(columns, [BLANK_ID, self._space or BLANK_ID])] = PAUSE
        return columns, roles

    def transducer(self, tree: Tree) -> tuple[Fst, Lookahead]:
        """Each node has a state for its token's frames, and one for the blanks after them."""
        graph, blank, units = Transducer(tree), unit_label(BLANK_ID), tree.units
        nodes, first, later = np.arange(len(units)), tree.first_nodes, tree.later_nodes
        on_token, on_blank = graph.states(nodes), graph.states(nodes)
        graph.arcs(on_token[1:], on_token[1:], unit_label(units[1:]))
        for sources in (on_token, on_blank):
            graph.arcs(sources[1:], on_blank[1:], blank)
        no_repeat = later[units[later] != units[tree.parents[later]]]
        for sources, children in ((on_token, no_repeat), (on_blank, later)):
            labels = unit_label(units[children]), tree.outputs[children]
            graph.arcs(sources[tree.parents[children]], on_token[children], *labels)

        # There is a root for each preceding token, which a word may not repeat without a blank.
        is_exact = len(self._tokenizer) <= MAX_EXACT_TOKENS
        roots = graph.states(np.zeros(len(self._tokenizer) if is_exact else 1))
        previous, indices = np.nonzero(np.arange(len(roots))[:, None] != units[first])
        children = first[indices]
        labels = unit_label(units[children], True), tree.outputs[children]
        graph.arcs(roots[previous], on_token[children], *labels)
        leaves, outputs = tree.leaves, tree.last_outputs
        graph.arcs(on_token[leaves], roots[units[leaves] if is_exact else 0], 0, outputs)
        graph.arcs(on_blank[leaves], roots[BLANK_ID], 0, outputs)
        graph.arcs(graph.start, graph.start, blank)
        graph.arcs(graph.start, roots[BLANK_ID])

        if self._space:  # a space may stand before, between and after words
            space, pause = unit_label(self._space), np.array([on_token[0], on_blank[0]])
            graph.arcs([on_token[leaves], on_blank[leaves]], on_token[0], space, outputs)
            graph.arcs([*graph.start, on_token[0]], on_token[0], space)
            graph.arcs(pause, on_blank[0], blank)
            graph.arcs(pause, roots[BLANK_ID])
        return graph.finish(roots)


def _read_spellings(path: Path, tokenizer: Tokenizer) -> Spellings:
    lexicon, ids = read_lexicon(path), tokenizer.ids
    units = sorted({unit for prons in lexicon.values() for pron in prons for unit in pron})
    known = set(usable(units, ids.__contains__, str(path), "are no tokens of the model"))
    return {
        word: {tuple(map(ids.__getitem__, p)): prons[p] for p in prons if known >= set(p)}
        for word, prons in lexicon.items()
    }
