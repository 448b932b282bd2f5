"""A graph that Kaldi made, with the transition model and the tables that explain it."""

from pathlib import Path

import numpy as np

from harken import files
from harken.errors import ConfigError, DataError
from harken.kaldi import symbols
from harken.kaldi.mapped_fst import map_fst
from harken.kaldi.transitions import TransitionModel, read_transition_model
from harken.models.folder import ModelSpec
from harken.search import DecodeOptions
from harken.search.graph import INSIDE_WORD, PAUSE, WORD_START, DecodingGraph
from harken.text.tokenizer import BLANK, END, UNKNOWN, Tokenizer

FILES = MODEL, GRAPH, BOUNDARIES, SILENCES = (
    "final.mdl",
    "HCLG.fst",
    "word_boundary.int",
    "silence.csl",
)


def graph_files(model: Path, graph: Path, pdfs: int) -> tuple[dict[str, Path], Tokenizer]:
    """Where those of `FILES` are that exist, and the graph's words as tokens."""
    folder = graph.parent
    if (path := folder / "num_pdfs").is_file() and (own := files.read_text(path).strip()) != str(
        pdfs
    ):
        raise DataError(
            f"{graph} was made for {own[:20]} pdfs, and {model} has {pdfs}. Use the graph that was "
            "made for this model."
        )
    for path in (graph, folder / "words.txt"):
        if not path.is_file():
            raise DataError(f"{folder} lacks {path.name}. Copy it there from the experiment.")
    lists = [place / "phones.txt" for place in (model.parent, folder)]
    if all(path.is_file() for path in lists) and _phones(lists[0]) != _phones(lists[1]):
        raise DataError(
            f"{lists[0]} and {lists[1]} differ. Use the graph that was made for this model."
        )
    tables = (
        place / name for place in (folder, folder / "phones") for name in (BOUNDARIES, SILENCES)
    )
    paths = {MODEL: model, GRAPH: graph} | {path.name: path for path in tables if path.is_file()}
    words = [BLANK, *symbols.read_symbols(folder / "words.txt")[1:]]
    return paths, Tokenizer("words", words + [each for each in (UNKNOWN, END) if each not in words])


def _phones(path: Path) -> list[str]:
    """Without the marks for homophones, whose number depends on the lexicon."""
    return [each for each in symbols.read_symbols(path) if not each.startswith("#")]


def refuse_other_words(options: DecodeOptions) -> None:
    if options.lm or options.lexicon:
        raise ConfigError(
            "This model's language model and lexicon are inside its graph. Make another with "
            "Kaldi's mkgraph.sh, and import or train the model with that."
        )


def open_graph(spec: ModelSpec, scale: float, repeats: int = 1) -> DecodingGraph:
    transitions = read_transition_model(spec.file(MODEL))
    fst, roles = map_fst(spec.file(GRAPH)), _roles(transitions, spec)
    return DecodingGraph(fst, transitions.pdfs, roles, spec.tokenizer.tokens, scale, repeats)


def _roles(transitions: TransitionModel, spec: ModelSpec) -> np.ndarray:
    places = {}
    if path := spec.files.get(BOUNDARIES):
        places = symbols.read_word_boundaries(path)
        if lacking := set(transitions.phones[1:].tolist()) - places.keys():
            raise DataError(
                f"{path} lacks the network's phone {min(lacking)}. Use the graph that was made for "
                "this network."
            )
    elif path := spec.files.get(SILENCES):
        places = dict.fromkeys(symbols.read_phone_list(path), "nonword")

    def is_at(*wanted: str) -> np.ndarray:
        return np.isin(transitions.phones, [phone for phone in places if places[phone] in wanted])

    starts = is_at("begin", "singleton") & transitions.enters_phone
    return np.select([is_at("nonword"), starts], [PAUSE, WORD_START], INSIDE_WORD)
