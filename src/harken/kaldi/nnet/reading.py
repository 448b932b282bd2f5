"""Detecting which of the three formats a file has, and reading the other parts of a `final.mdl`."""

import os

import numpy as np

from harken.kaldi.nnet import MAX_NODES, GraphError, nnet1
from harken.kaldi.nnet.components import NNET2, read_component
from harken.kaldi.nnet.descriptors import Descriptor, NodeRef
from harken.kaldi.nnet.fields import Fields
from harken.kaldi.nnet.graph import INPUT, OUTPUT, Graph
from harken.kaldi.nnet.nnet3 import read_nnet3
from harken.kaldi.streams import open_reader
from harken.kaldi.tokens import Reader
from harken.kaldi.transitions import read_transitions

Location = str | os.PathLike[str]


def read_graph(path: Location, feature_transform: Location | None = None) -> Graph:
    graph, source = Graph("nnet1"), None
    if feature_transform is not None:
        with open_reader(os.fspath(feature_transform)) as reader:
            _read_header(reader)
            is_enclosed = reader.accept_token("<Nnet>")
            source = nnet1.read_nnet1(reader, graph, None, is_enclosed=is_enclosed)
    with open_reader(os.fspath(path)) as reader:
        _read_header(reader)
        has_transitions = Fields(reader).next_tag() == "TransitionModel"
        transitions = read_transitions(reader) if has_transitions else None
        if transitions and Fields(reader).next_tag() not in ("Nnet", "Nnet3"):
            reader.fail(
                "expected a network after the transition model. If this is nnet1, give its "
                "final.nnet; if it is a GMM, Harken cannot run it; otherwise it is damaged."
            )
        tag = "" if nnet1.starts_component(reader) else reader.expect("<Nnet3>", "<Nnet>")
        if tag == "<Nnet3>" or reader.accept_token("<NumComponents>"):
            if source:
                reader.fail("only nnet1 takes a feature_transform, and this is not nnet1.", 0)
            graph = read_nnet3(reader) if tag == "<Nnet3>" else _read_nnet2(reader)
            graph.priors = _read_priors(reader, graph) if transitions else None
        else:
            graph.add_output(OUTPUT, nnet1.read_nnet1(reader, graph, source, is_enclosed=bool(tag)))
    graph.transition_model = transitions
    return graph


def _read_header(reader: Reader) -> None:
    reader.accept(b"\xef\xbb\xbf")
    reader.start_object()


def _read_nnet2(reader: Reader) -> Graph:
    graph, count = Graph("nnet2"), reader.count("the number of components", MAX_NODES - 1)
    reader.expect("<Components>")
    source: Descriptor | None = None
    for number in range(1, max(count, 1) + 1):
        start, layer = reader.offset, read_component(reader, NNET2, f"component {number}")
        source = source or NodeRef(INPUT, graph.inputs.setdefault(INPUT, layer.input_dim or 1))
        try:
            source = graph.add_next(layer, source)
        except GraphError as error:
            reader.fail(f"component {number} does not fit: {error}. The file is damaged.", start)
    reader.expect("</Components>")
    reader.expect("</Nnet>")
    graph.add_output(OUTPUT, source)  # type: ignore[arg-type]
    return graph


def _read_priors(reader: Reader, graph: Graph) -> np.ndarray:
    if graph.format == "nnet3":
        for tag in ("<LeftContext>", "<RightContext>"):
            reader.expect(tag)
            reader.integer()
        reader.expect("<Priors>")
    return reader.vector()
