"""A graph that Kaldi made, with the transition model and the tables that explain it."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harken import files
from harken.errors import ConfigError, DataError
from harken.foreign.kaldi_layout import require_file
from harken.graphs.grammars import sentence_fst
from harken.kaldi import symbols
from harken.kaldi.const_arpa import read_const_arpa
from harken.kaldi.lookahead import read_grammar, read_lookahead, read_words
from harken.kaldi.mapped_fst import map_fst
from harken.kaldi.transitions import TransitionModel, read_transition_model
from harken.models.description import ModelSpec
from harken.search import DecodeOptions
from harken.search.grammar import Grammar, Lookahead
from harken.search.graph import INSIDE_WORD, PAUSE, WORD_START, DecodingGraph
from harken.text.tokenizer import BLANK, END, UNKNOWN, Tokenizer

MODEL, GRAPH = "final.mdl", "HCLG.fst"
BOUNDARIES, SILENCES = "word_boundary.int", "silence.csl"
_LOOKAHEAD = LEXICON, GRAMMAR, DISAMBIG = "HCLr.fst", "Gr.fst", "disambig_tid.int"
RESCORING = OLD_LM, NEW_LM = "rescore/G.fst", "rescore/G.carpa"
FILES = (MODEL, GRAPH, BOUNDARIES, SILENCES, *_LOOKAHEAD, *RESCORING)

_UNKNOWN_WORDS = ("<unk>", "<UNK>", "[unk]")
_MAX_DISAMBIG = 10**6


def graph_files(model: Path, graph: Path, pdfs: int) -> tuple[dict[str, Path], Tokenizer]:
    """Return the paths of those `FILES` that exist, and the graph's words as a tokenizer."""
    folder = graph.parent
    path = folder / "num_pdfs"
    if path.is_file() and (count := files.read_text(path).strip()) != str(pdfs):
        raise DataError(
            f"{graph} was made for {count[:20]} pdfs, and {model} has {pdfs}. Use the graph that "
            "was made for this model."
        )
    paths = {GRAPH: graph}
    if graph.name == LEXICON:
        paths = {name: require_file(folder, name) for name in _LOOKAHEAD}
    # As in Vosk, a grammar's own symbol table is preferred to words.txt.
    listed = read_words(paths[GRAMMAR]) if GRAMMAR in paths else None
    listed = listed or symbols.read_symbols(require_file(folder, "words.txt"))
    lists = [place / "phones.txt" for place in (model.parent, folder)]
    if all(path.is_file() for path in lists) and _phones(lists[0]) != _phones(lists[1]):
        raise DataError(
            f"{lists[0]} and {lists[1]} differ. Use the graph that was made for this model."
        )
    folders = folder, folder / "phones"
    tables = (place / name for place in folders for name in (BOUNDARIES, SILENCES))
    paths |= {MODEL: model} | {path.name: path for path in tables if path.is_file()}
    words = [BLANK, *listed[1:]]
    return paths, Tokenizer("words", words + [each for each in (UNKNOWN, END) if each not in words])


def _phones(path: Path) -> list[str]:
    """Read the phones without the disambiguation symbols, whose number depends on the lexicon."""
    return [each for each in symbols.read_symbols(path) if not each.startswith("#")]


def refuse_other_words(options: DecodeOptions) -> None:
    if options.lm or options.lexicon:
        raise ConfigError(
            "This model's language model and lexicon are inside its graph. Make another with "
            "Kaldi's mkgraph.sh, and import or train the model with that."
        )


class KaldiGraphs:
    """Implements `GraphSource` for a graph that Kaldi made. No words can be added to it."""

    def __init__(self, spec: ModelSpec, scale: float, repeats: int = 1) -> None:
        transitions, words = read_transition_model(spec.file(MODEL)), spec.tokenizer.tokens
        parts: dict[str, Any] = {"rescorer": _rescorer(spec)}
        if LEXICON in spec.files:
            fst, firsts, ranges, end_label = read_lookahead(spec.file(LEXICON))
            parts["lookahead"] = Lookahead.of(firsts, ranges, end_label)
            parts["grammar"] = Grammar.of(read_grammar(spec.file(GRAMMAR)))
            parts["disambig"] = _disambiguation_ids(spec.file(DISAMBIG), len(transitions.pdfs))
        else:
            fst = map_fst(spec.file(GRAPH))
        roles = _roles(transitions, spec)
        self.graph = DecodingGraph(fst, transitions.pdfs, roles, words, scale, repeats, **parts)

    def can_add(self, word: str) -> bool:
        return False

    def with_words(self, words: Sequence[str]) -> DecodingGraph:
        return self.graph

    @functools.cached_property
    def _labels(self) -> np.ndarray:
        """The label that the lexicon gives for each word, or 0."""
        graph = self.graph
        labels = np.zeros(len(graph.words), int)
        if graph.grammar:
            labels[graph.grammar.words] = graph.grammar.labels
        else:
            outputs = graph.fst.outputs()
            labels[outputs] = outputs
        return labels

    def of_sentence(self, words: Sequence[str]) -> DecodingGraph:
        """Return the graph for one transcript. Missing words become the unknown word, if any."""
        ids = {word: self.graph.ids.get(word, 0) for word in (*words, *_UNKNOWN_WORDS)}
        ids = {word: id for word, id in ids.items() if id and self._labels[id]}
        unknown = next((ids[word] for word in _UNKNOWN_WORDS if word in ids), 0)
        sentence = [id for word in words if (id := ids.get(word, unknown))]
        fst = sentence_fst(self._labels[sentence].tolist(), sentence)
        return self.graph.with_grammar(Grammar.of(fst))


def _disambiguation_ids(path: Path, labels: int) -> list[int]:
    ids = symbols.read_integers(path)
    if not all(labels <= id < labels + _MAX_DISAMBIG for id in ids):
        raise DataError(
            f"{path} was made for another network. Use the files of one model together."
        )
    return ids


def _rescorer(spec: ModelSpec) -> Any:
    if NEW_LM not in spec.files:
        return None
    from harken.search.rescoring import rescore  # loads Numba

    fst = read_grammar(spec.file(OLD_LM))
    fst.arcs["ilabel"] = fst.arcs["olabel"]  # so that backing off has the label 0
    old = Grammar.of(fst)
    old.check(spec.tokenizer.tokens, str(spec.file(OLD_LM)))
    return functools.partial(rescore, old, read_const_arpa(spec.file(NEW_LM)))


def _roles(transitions: TransitionModel, spec: ModelSpec) -> np.ndarray:
    """Return each transition id's role in a word: a pause, its start, or inside it."""
    positions = {}
    if path := spec.files.get(BOUNDARIES):
        positions = symbols.read_word_boundaries(path)
        if lacking := set(transitions.phones[1:].tolist()) - positions.keys():
            raise DataError(
                f"{path} lacks the network's phone {min(lacking)}. Use the graph that was made for "
                "this network."
            )
    elif path := spec.files.get(SILENCES):
        positions = dict.fromkeys(symbols.read_integers(path), "nonword")

    def is_at(*wanted: str) -> np.ndarray:
        return np.isin(transitions.phones, [id for id in positions if positions[id] in wanted])

    starts = is_at("begin", "singleton") & transitions.enters_phone
    return np.select([is_at("nonword"), starts], [PAUSE, WORD_START], INSIDE_WORD)
