"""The graphs of LF-MMI as tensors, alone and in batches. The names are PyChain's."""

import os
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from harken.collate.lists import collate_frames
from harken.errors import ConfigError, DataError
from harken.kaldi import Fst, read_object

_WALK_STEPS = 100
_ARC_FIELDS = ("transitions", "transition_probs")


class _Tensors:
    """Probabilities are logarithms if `log_domain`. In a batch, each has one more axis in front.

    Attributes:
        forward_transitions: (arcs, 3): source, target and pdf, sorted by the source.
        backward_transitions: the same, sorted by the target.
        forward_transition_indices, backward_transition_indices: (states, 2): each state's range.
        leaky_probs: (states,): where a random walk spends its first 100 steps. All 0 in the log
            domain, where nothing leaks.
    """

    forward_transitions: Tensor
    forward_transition_probs: Tensor
    forward_transition_indices: Tensor
    backward_transitions: Tensor
    backward_transition_probs: Tensor
    backward_transition_indices: Tensor
    initial_probs: Tensor
    final_probs: Tensor
    leaky_probs: Tensor
    log_domain: bool
    num_states: int
    num_transitions: int


_FIELDS = [name for name, kind in _Tensors.__annotations__.items() if kind is Tensor]


class ChainGraph(_Tensors):
    """An LF-MMI graph as tensors, from an FST or its file whose input labels are pdfs plus 1.

    A numerator is `ChainGraph(fst, log_domain=True)`, and a denominator, such as Kaldi's `den.fst`,
    is `ChainGraph(fst, "leaky", "ones")`: it may start and end in any state.
    """

    def __init__(
        self,
        fst: Fst | str | os.PathLike[str],
        initial_mode: Literal["fst", "leaky"] = "fst",
        final_mode: Literal["fst", "ones"] = "fst",
        log_domain: bool = False,
    ) -> None:
        if initial_mode not in ("fst", "leaky") or final_mode not in ("fst", "ones"):
            raise ConfigError("initial_mode is `fst` or `leaky`, and final_mode `fst` or `ones`.")
        if log_domain and initial_mode == "leaky":
            raise ConfigError("A leaky graph is a denominator. Leave log_domain out.")
        name = "The FST" if isinstance(fst, Fst) else os.fspath(fst)
        graph: Fst = fst if isinstance(fst, Fst) else read_object(name, "fst")
        arcs, states = graph.arcs, graph.num_states
        if (arcs["ilabel"] < 1).any():
            raise DataError(
                f"{name} has epsilons, but each arc must take a frame. Use fstrmepsilon."
            )
        if not (np.append(arcs["cost"], graph.final_costs) > -np.inf).all():
            raise DataError(f"{name} has costs that are no numbers. Make it again.")
        self.num_states, self.num_transitions = states, len(arcs)
        self.start_state, self.log_domain = graph.start, log_domain

        def weights(costs: np.ndarray) -> Tensor:
            return torch.from_numpy((-costs if log_domain else np.exp(-costs)).astype(np.float32))

        rows = np.stack([graph.sources, arcs["next_state"], arcs["ilabel"] - 1], 1).astype(np.int32)
        for column, way in enumerate(("forward", "backward")):
            order = np.argsort(rows[:, column], kind="stable")
            ranges = np.searchsorted(rows[order, column], np.arange(states)[:, None] + [0, 1])
            setattr(self, f"{way}_transitions", torch.from_numpy(rows[order]))
            setattr(self, f"{way}_transition_probs", weights(arcs["cost"][order]))
            setattr(self, f"{way}_transition_indices", torch.from_numpy(ranges.astype(np.int32)))
        leaky = np.zeros(states) if log_domain else _walk_occupancy(graph)
        self.leaky_probs = torch.from_numpy(leaky.astype(np.float32))
        at_start = weights(np.where(np.arange(states) == graph.start, 0, np.inf))
        self.initial_probs = self.leaky_probs if initial_mode == "leaky" else at_start
        self.final_probs = weights(graph.final_costs if final_mode == "fst" else np.zeros(states))

    @property
    def is_empty(self) -> bool:
        """Whether the graph has no arcs."""
        return not self.num_transitions


def _walk_occupancy(graph: Fst) -> np.ndarray:
    sources, states = graph.sources, graph.num_states
    probs = np.exp(-graph.arcs["cost"].astype(float))
    finals = np.exp(-graph.final_costs.astype(float))
    shares = probs / (np.bincount(sources, probs, states) + finals)[sources].clip(min=1e-300)
    current, total = (np.arange(states) == graph.start).astype(float), np.zeros(states)
    for _ in range(_WALK_STEPS):
        total += current
        current = np.bincount(graph.arcs["next_state"], current[sources] * shares, states)
        current = current / (current.sum() or 1)
    return total / _WALK_STEPS


class ChainGraphBatch(_Tensors):
    """A batch of `ChainGraph`s, whose tensors have the batch as their first axis.

    One graph is repeated `batch_size` times without copying. A list is padded with arcs and states
    of probability 0, to at least `max_num_transitions` and `max_num_states`.
    """

    def __init__(
        self,
        graphs: ChainGraph | Sequence[ChainGraph],
        batch_size: int | None = None,
        max_num_transitions: int | None = None,
        max_num_states: int | None = None,
    ) -> None:
        self.shared = graphs if isinstance(graphs, ChainGraph) else None
        members = [graphs] * (batch_size or 0) if isinstance(graphs, ChainGraph) else graphs
        domains = {graph.log_domain for graph in members}
        if len(domains) != 1 or batch_size not in (None, len(members)):
            raise ConfigError(
                "Give one graph and a batch_size, or a list of graphs with the same log_domain."
            )
        self.batch_size, self.log_domain = len(members), members[0].log_domain
        self.start_state = torch.tensor([graph.start_state for graph in members])
        for name in _FIELDS:
            values = [getattr(graph, name) for graph in members]
            if self.shared:
                batch = values[0].expand(len(values), *values[0].shape)
            else:
                is_log = self.log_domain and name.endswith("probs") and name != "leaky_probs"
                size = max_num_transitions if name.endswith(_ARC_FIELDS) else max_num_states
                batch = collate_frames(values, -np.inf if is_log else 0, pad_to_length=size)
            setattr(self, name, batch)
        self.num_states = self.final_probs.shape[1]
        self.num_transitions = self.forward_transitions.shape[1]

    def reorder(self, order: Tensor | Sequence[int]) -> None:
        """Put the graphs into this order, in place. An index may be repeated or left out."""
        index = torch.as_tensor(order, dtype=torch.int64, device="cpu")
        self.batch_size, self.start_state = len(index), self.start_state[index]
        for name in _FIELDS:
            old = getattr(self, name)
            batch = old[0].expand(len(index), *old.shape[1:]) if self.shared else old[index]
            setattr(self, name, batch)
