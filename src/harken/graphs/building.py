"""Decoding graphs from an ARPA file and the way in which a model spells its words."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from harken import files
from harken.cores import usable_memory
from harken.errors import ConfigError
from harken.files.array_cache import Arrays, cached_arrays, pack_words, unpack_words
from harken.graphs.grammars import by_pronunciation, ngram_fst, sentence_fst
from harken.graphs.tree import Spellings, Tree
from harken.kaldi.fst import Fst
from harken.kaldi.mapped_fst import MappedFst
from harken.search.grammar import Grammar, Lookahead
from harken.search.graph import DecodingGraph
from harken.text.arpa import advising_to_prune, open_arpa
from harken.text.phrases import usable

# Of a graph that is composed in advance. The bytes leave room for the rest of the program.
_MOST_STATES, _BYTES_PER_STATE = 2**24 - 1, 400
_BYTES_PER_NGRAM = 350  # while the two halves are made


class Speller(Protocol):
    """How a model's outputs make words.

    Attributes:
        fault: what is wrong with the words that it cannot spell.
        identity: its text changes whenever the graphs would.
    """

    fault: str
    identity: object

    def can_write(self, word: str) -> bool:
        """Whether the word is in the model's own letters and case."""

    def spell(self, words: Sequence[str]) -> Spellings:
        """Those of the words that it can."""

    def transducer(self, tree: Tree) -> tuple[Fst, Lookahead]: ...

    def columns_and_roles(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the transducer's input labels."""


class BuiltGraphs:
    """A `harken.search.graph.GraphSource`."""

    def __init__(self, speller: Speller, lm: Path) -> None:
        if lm.is_dir():
            raise ConfigError("A graph needs an ARPA file as --lm. `harken lm` makes one.")
        self._speller, self._lm, self._ngrams = speller, lm, open_arpa(lm)
        inputs = files.checksum(lm), speller.identity
        with advising_to_prune(lm):
            arrays = cached_arrays("graphs", inputs, self._to_keep)
        self.graph = self._from_kept(arrays)

    def can_add(self, word: str) -> bool:
        return self._speller.can_write(word) and bool(self._speller.spell([word]))

    def with_words(self, words: Sequence[str]) -> DecodingGraph:
        return self._of_ngrams(words)

    def of_sentence(self, words: Sequence[str]) -> DecodingGraph:
        different = list(dict.fromkeys(words))
        spellings = self._speller.spell(different)
        labels = {word: label for label, word in enumerate(different, 1)}
        grammar = sentence_fst([labels[word] for word in words if word in spellings])
        return self._composing(different, spellings, grammar)

    def _of_ngrams(self, new_words: Sequence[str] = ()) -> DecodingGraph:
        if len(self._ngrams.keys) * _BYTES_PER_NGRAM > usable_memory():
            raise MemoryError  # or the system would end the process without a word
        model = self._ngrams.recased(self._speller.can_write)
        spellings = self._speller.spell([*model.real_words, *new_words])
        if not new_words:
            usable(model.real_words, spellings.__contains__, str(self._lm), self._speller.fault)
        grammar = ngram_fst(model, len(new_words))
        return self._composing([*model.words, *new_words], spellings, grammar)

    def _composing(self, words: Sequence[str], spellings: Spellings, grammar: Fst) -> DecodingGraph:
        """One that is composed as the search goes. The grammar's labels count `words` from 1."""
        entries = sorted(
            (units, label, cost)
            for label, word in enumerate(words, 1)
            for units, cost in spellings.get(word, {}).items()
        )
        fst, lookahead = self._speller.transducer(Tree.of([units for units, _, _ in entries]))
        labels, costs = np.reshape([entry[1:] for entry in entries], (-1, 2)).T
        return DecodingGraph(
            self._mapped(fst.final_costs, 4 * fst.first_arcs, fst.arcs.view(np.int32)),
            *self._speller.columns_and_roles(),
            ["", *(word if word in spellings else "" for word in words)],
            grammar=Grammar.of(by_pronunciation(grammar, labels.astype(int), costs)),
            lookahead=lookahead,
        )

    def _mapped(self, final_costs: np.ndarray, firsts: np.ndarray, cells: np.ndarray) -> MappedFst:
        cells = cells.view()
        cells.flags.writeable = False  # as a file's are, so that one kernel serves both
        return MappedFst(f"the graph of {self._lm}", 0, final_costs, firsts, 0, cells)

    def _to_keep(self) -> Arrays:
        """Composed in advance, a graph is searched several times as fast.

        One that is too large for that is kept as its two halves.
        """
        from harken.search.composition import Composition  # loads Numba

        graph = self._of_ngrams()
        grammar = cast(Grammar, graph.grammar)
        most_states = int(min(_MOST_STATES, usable_memory() / _BYTES_PER_STATE))
        whole = Composition(graph).whole(most_states) if len(grammar.labels) < most_states else None
        arrays = {"words": pack_words(graph.words)} | {
            name: getattr(whole or graph.fst, name) for name in ("final_costs", "firsts", "cells")
        }
        if whole:
            return arrays
        return arrays | {
            "ranges": graph.lookahead.ranges,
            "end_and_start": np.array([graph.lookahead.end_label, grammar.start]),
            **{f"grammar_{name}": getattr(grammar, name) for name in Grammar._fields[1:]},
        }

    def _from_kept(self, arrays: Arrays) -> DecodingGraph:
        fst = self._mapped(arrays["final_costs"], arrays["firsts"], arrays["cells"])
        about = fst, *self._speller.columns_and_roles(), unpack_words(arrays["words"])
        if "ranges" not in arrays:
            return DecodingGraph(*about)
        end_label, start = arrays["end_and_start"].tolist()
        return DecodingGraph(
            *about,
            grammar=Grammar(start, *(arrays[f"grammar_{name}"] for name in Grammar._fields[1:])),
            lookahead=Lookahead.of(np.arange(len(fst.firsts)), arrays["ranges"], end_label),
        )
