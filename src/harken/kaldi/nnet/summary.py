"""What `harken inspect` shows of a network."""

import os
from pathlib import Path
from typing import Any

from harken.kaldi.nnet import GraphError
from harken.kaldi.nnet.graph import OUTPUT, Node
from harken.kaldi.nnet.plan import Subgraph
from harken.kaldi.nnet.reading import read_graph
from harken.kaldi.tokens import Error


def describe_nnet(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Describe every node, whichever output it serves. The context is that of the main output."""
    graph = read_graph(path)
    try:
        if not graph.outputs:
            raise GraphError("it has no output node")
        subgraph = Subgraph(graph, OUTPUT if OUTPUT in graph.outputs else graph.outputs[0])
    except GraphError as error:
        raise Error(f"{path}: {error}. Check it with Kaldi's own tools.") from None
    layers = {id(node.layer): node for node in graph.nodes.values()}
    transitions = graph.transition_model
    return {
        "format": graph.format,
        "inputs": graph.inputs,
        "outputs": {name: graph.nodes[name].dim for name in graph.outputs},
        "left_context": subgraph.left_context,
        "right_context": subgraph.right_context,
        "recurrent": any(group.delays for group in subgraph.groups),
        "bidirectional": any(offset > 0 for group in subgraph.groups for _, offset in group.delays),
        "parameters": sum(map(_parameters, layers.values())),
        "bytes": Path(path).stat().st_size,
        "pdfs": transitions.num_pdfs if transitions else None,
        "priors": graph.priors is not None and len(graph.priors) > 0,
        "layers": [
            {
                "name": name,
                "type": node.layer.kind if node.layer else "",
                "dim": node.dim,
                "parameters": _parameters(node),
                "input": node.text,
            }
            for name, node in graph.nodes.items()
        ],
    }


def _parameters(node: Node) -> int:
    return sum(parameter.numel() for parameter in node.layer.parameters()) if node.layer else 0
