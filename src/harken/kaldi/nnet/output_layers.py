"""The layers that options add to or remove from a network's output: softmax, log and priors."""

import numpy as np
from torch import Tensor, sigmoid

from harken.errors import ConfigError
from harken.kaldi.nnet import builders, operations
from harken.kaldi.nnet.descriptors import NodeRef
from harken.kaldi.nnet.fields import as_tensor
from harken.kaldi.nnet.graph import Graph
from harken.kaldi.nnet.layer import Layer
from harken.kaldi.nnet.options import NnetOptions
from harken.kaldi.tables import read_object
from harken.settings import suggestion

_PROBABILITY_FUNCTIONS = (operations.softmax, operations.block_softmax, operations.sum_groups)
# nnet1 rules out a class that training never saw, by giving it this log prior.
_PRIOR_FLOOR, _UNSEEN_LOG_PRIOR = 1e-10, np.sqrt(np.finfo(np.float32).max)


def add_output_layers(graph: Graph, options: NnetOptions, where: str) -> str:
    """Change `graph` as the options ask, and return the name of its last node."""
    name = options.output_node
    if name not in graph.nodes:
        hint = suggestion(name, [*graph.outputs, *graph.nodes])
        raise ConfigError(f"{where} has no node {name!r} for output_node. {hint}")
    last, dim = _last_layer_node(graph, name), graph.nodes[name].dim
    layer = graph.nodes[last].layer
    function = layer.function if layer else None
    if options.no_softmax and function in (operations.softmax, operations.log_softmax):
        graph.nodes[last], function = graph.nodes[last]._replace(layer=None), None
    gives_probabilities = function in _PROBABILITY_FUNCTIONS
    needs_probabilities = options.apply_log or options.divide_by_priors
    if needs_probabilities and not (gives_probabilities or function is sigmoid):
        raise ConfigError(
            f"{where}: {name!r} gives no probabilities, but scores or their logarithms. Leave out "
            "apply_log and divide_by_priors."
        )
    layers = {}
    if options.divide_by_priors:
        scales = (-_log_priors(graph, options, dim, where)).exp()
        layers["DivideByPriors"] = Layer(operations.renormalised, dim, scales=scales)
    is_chain_model = graph.priors is not None and not len(graph.priors)
    subtracts = options.class_frame_counts or (options.use_priors and not is_chain_model)
    if options.apply_log or (subtracts and gives_probabilities):
        layers["Log"] = Layer(operations.log, dim)
    if subtracts:
        offsets = -_log_priors(graph, options, dim, where)
        layers["SubtractLogPriors"] = builders.scale_and_offset(offsets=offsets)
    for kind, step in layers.items():
        name = graph.add_next(step, NodeRef(name, dim), kind).name
    return name


def _last_layer_node(graph: Graph, name: str) -> str:
    """Return the node that an output node copies, perhaps with a delay, or else `name` itself."""
    node = graph.nodes[name]
    sources = node.operands[0].names()
    is_copy = node.layer is None and len(sources) == 1 and sources[0] in graph.nodes
    return sources[0] if is_copy else name


def _log_priors(graph: Graph, options: NnetOptions, dim: int, where: str) -> Tensor:
    with np.errstate(divide="ignore", invalid="ignore"):
        if options.class_frame_counts:
            where = str(options.class_frame_counts)
            counts = read_object(where, "vector").astype(np.float64)
            priors = counts / counts.sum()
            log_priors = np.where(priors < _PRIOR_FLOOR, _UNSEEN_LOG_PRIOR, np.log(priors))
        else:
            log_priors = np.log([] if graph.priors is None else graph.priors)
    if len(log_priors) != dim or not np.isfinite(log_priors).all():
        raise ConfigError(
            f"{where} has {np.isfinite(log_priors).sum()} usable priors for {dim} outputs. Give a "
            "final.mdl with priors, or for nnet1 the class_frame_counts of this network."
        )
    return as_tensor(log_priors)
