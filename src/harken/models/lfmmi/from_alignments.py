"""The files of a model that is trained on Kaldi's alignments, and so decodes with Kaldi's graph."""

import shutil
from pathlib import Path

import numpy as np

from harken.errors import ConfigError, DataError
from harken.kaldi import read_transition_model, write_object
from harken.kaldi.alignments import read_alignments
from harken.models.description import TrainingInputs
from harken.models.kaldi.graph import GRAPH, MODEL, graph_files
from harken.text import Tokenizer

PRIORS = "pdf_counts.vec"


def _read_experiment(sources: TrainingInputs) -> tuple[int, dict[str, Path], Tokenizer]:
    if sources.lexicon:
        raise ConfigError(
            "With data.alignments, the lexicon is in the graph. Leave data.lexicon out."
        )
    folder = Path(sources.alignments or "")
    graph = Path(sources.graph or folder / "graph")
    if not (graph / GRAPH).is_file():
        raise DataError(f"{graph} lacks {GRAPH}. Give the folder from mkgraph.sh as data.graph.")
    pdfs = read_transition_model(folder / MODEL).num_pdfs
    return pdfs, *graph_files(folder / MODEL, graph / GRAPH, pdfs)


def make_tokenizer(sources: TrainingInputs) -> Tokenizer:
    return _read_experiment(sources)[2]


def make_files(sources: TrainingInputs) -> None:
    pdfs, paths, _ = _read_experiment(sources)
    counts = np.ones(pdfs)
    for _, labels in read_alignments(Path(sources.alignments or "")):
        counts += np.bincount(labels, minlength=pdfs)
    write_object(sources.folder / PRIORS, counts)
    for name, path in paths.items():
        shutil.copyfile(path, sources.folder / name)
