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

# Limits on composing in advance. The bytes leave room for the rest of the program.
_MAX_STATES, _BYTES_PER_STATE = 2**24 - 1, 400
_BYTES_PER_NGRAM = 350  # while the lexicon and the grammar are built


class Speller(Protocol):
    """Maps words to a model's output units, and builds the transducer from frames to words.

    Attributes:
        fault: completes a message about the words that it cannot spell.
        identity: a key for the cache, whose `repr` changes whenever the graphs would.
    """

    fault: str
    identity: object

    def can_write(self, word: str) -> bool:
        """Whether the word is in the model's own letters and case."""

    def spell(self, words: Sequence[str]) -> Spellings:
        """The pronunciations of the words, less those that it cannot spell."""

    def transducer(self, tree: Tree) -> tuple[Fst, Lookahead]: ...

    def columns_and_roles(self) -> tuple[np.ndarray, np.ndarray]:
        """The column and the role of each input label; see `DecodingGraph`."""


class GraphBuilder:
    """A `GraphSource` that builds its graphs from a `Speller` and an ARPA file."""

    def __init__(self, speller: Speller, lm: Path) -> None:
        if lm.is_dir():
            raise ConfigError("A graph needs an ARPA file as --lm. `harken lm` makes one.")
        checksum = files.checksum(lm)
        self._speller, self._lm, self._ngrams = speller, lm, open_arpa(lm, checksum)
        with advising_to_prune(lm):
            arrays = cached_arrays("graphs", (checksum, speller.identity), self._build_arrays)
        self.graph = self._from_arrays(arrays)

    def can_add(self, word: str) -> bool:
        return self._speller.can_write(word) and bool(self._speller.spell([word]))

    def with_words(self, words: Sequence[str]) -> DecodingGraph:
        with advising_to_prune(self._lm):
            return self._of_ngrams(words)

    def of_sentence(self, words: Sequence[str]) -> DecodingGraph:
        distinct = list(dict.fromkeys(words))
        spellings = self._speller.spell(distinct)
        labels = {word: label for label, word in enumerate(distinct, 1)}
        grammar = sentence_fst([labels[word] for word in words if word in spellings])
        return self._on_the_fly(distinct, spellings, grammar)

    def _of_ngrams(self, new_words: Sequence[str] = ()) -> DecodingGraph:
        if len(self._ngrams.keys) * _BYTES_PER_NGRAM > usable_memory():
            raise MemoryError  # or the system would kill the process with no message
        model = self._ngrams.recased(self._speller.can_write)
        spellings = self._speller.spell([*model.vocabulary, *new_words])
        if not new_words:
            usable(model.vocabulary, spellings.__contains__, str(self._lm), self._speller.fault)
        grammar = ngram_fst(model, len(new_words))
        return self._on_the_fly([*model.words, *new_words], spellings, grammar)

    def _on_the_fly(
        self, words: Sequence[str], spellings: Spellings, grammar: Fst
    ) -> DecodingGraph:
        """A graph that the search composes. The grammar's labels index `words` from 1."""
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

    def _build_arrays(self) -> Arrays:
        """The arrays to cache: the whole graph, which is searched several times as fast.

        A graph that is too large to compose in advance is cached as a lexicon and a grammar.
        """
        from harken.search.composition import Composition  # loads Numba

        graph = self._of_ngrams()
        grammar = cast(Grammar, graph.grammar)
        max_states = int(min(_MAX_STATES, usable_memory() / _BYTES_PER_STATE))
        is_small = len(grammar.labels) < max_states
        whole = Composition(graph).expand_all(max_states) if is_small else None
        fst = whole or graph.fst
        arrays = {"final_costs": fst.final_costs, "firsts": fst.firsts, "cells": fst.cells}
        arrays["words"] = pack_words(graph.words)
        if whole:
            return arrays
        return arrays | {
            "ranges": graph.lookahead.ranges,
            "end_and_start": np.array([graph.lookahead.end_label, grammar.start]),
            **{f"grammar_{name}": getattr(grammar, name) for name in Grammar._fields[1:]},
        }

    def _from_arrays(self, arrays: Arrays) -> DecodingGraph:
        fst = self._mapped(arrays["final_costs"], arrays["firsts"], arrays["cells"])
        arguments = fst, *self._speller.columns_and_roles(), unpack_words(arrays["words"])
        if "ranges" not in arrays:
            return DecodingGraph(*arguments)
        end_label, start = arrays["end_and_start"].tolist()
        return DecodingGraph(
            *arguments,
            grammar=Grammar(start, *(arrays[f"grammar_{name}"] for name in Grammar._fields[1:])),
            lookahead=Lookahead.of(np.arange(len(fst.firsts)), arrays["ranges"], end_label),
        )
