"""A network as it is stored: named nodes that read each other."""

import dataclasses
from typing import NamedTuple

import numpy as np

from harken.kaldi.nnet import MAX_DIM, MAX_NODES, GraphError
from harken.kaldi.nnet.descriptors import Descriptor, NodeRef
from harken.kaldi.nnet.layer import Layer
from harken.kaldi.transitions import TransitionModel

INPUT, IVECTOR, OUTPUT = "input", "ivector", "output"


class Node(NamedTuple):
    """A layer and its operands; without a layer, the value of its one operand.

    Attributes:
        text: its input descriptor, for display.
    """

    layer: Layer | None
    operands: list[Descriptor]
    text: str

    @property
    def dim(self) -> int:
        return self.layer.output_dim if self.layer else self.operands[0].dim


@dataclasses.dataclass
class Graph:
    """The nodes of a network, with what else its file holds.

    Attributes:
        format: nnet1, nnet2 or nnet3.
        inputs: the dimension of each input node.
        outputs: the names of the output nodes.
        priors: None without a transition model; empty in a chain model.
    """

    format: str
    inputs: dict[str, int] = dataclasses.field(default_factory=dict)
    nodes: dict[str, Node] = dataclasses.field(default_factory=dict)
    outputs: list[str] = dataclasses.field(default_factory=list)
    transition_model: TransitionModel | None = None
    priors: np.ndarray | None = None

    def _check_is_new(self, name: str) -> None:
        if name in self.nodes or name in self.inputs:
            raise GraphError(f"two nodes are called {name!r}")

    def add_input(self, name: str, dim: int) -> None:
        self._check_is_new(name)
        self.inputs[name] = dim

    def add(self, name: str, layer: Layer | None, source: Descriptor, text: str = "") -> NodeRef:
        self._check_is_new(name)
        if len(self.nodes) >= MAX_NODES or source.dim > MAX_DIM:
            raise GraphError(f"it has over {MAX_NODES:,} nodes or {MAX_DIM:,} values in a frame")
        text = text or ", ".join(dict.fromkeys(source.names()))
        node = self.nodes[name] = Node(layer, layer.operands(source) if layer else [source], text)
        return NodeRef(name, node.dim)

    def add_next(self, layer: Layer, source: Descriptor, kind: str | None = None) -> NodeRef:
        """Add a layer under a numbered name, for the formats whose components have no names."""
        layer.kind = kind or layer.kind
        return self.add(f"component{len(self.nodes) + 1}", layer, source)

    def add_output(self, name: str, source: Descriptor, text: str = "") -> None:
        self.add(name, None, source, text)
        self.outputs.append(name)
