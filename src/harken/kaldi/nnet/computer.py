"""One forward pass through a planned network."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from harken.kaldi.nnet.descriptors import Intervals
from harken.kaldi.nnet.graph import INPUT, IVECTOR
from harken.kaldi.nnet.plan import Group, Plan, Subgraph
from harken.kaldi.nnet.recurrence import Recurrence
from harken.kaldi.nnet.times import Interval, Span


class NnetComputer:
    """Computes the nodes in order, and holds the frames of those that are still to be read.

    Args:
        features: (batch, time, dim), at the times of the input's span.
        ivector: (batch, dim); or (batch, time, dim), from the time 0 on.
        window: returns the times at which Kaldi would supply each item's input.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        plan: Plan,
        width: int,
        window: Callable[[], Interval],
        features: Tensor,
        ivector: Tensor | None,
    ) -> None:
        self.bounds: Intervals = plan.bounds
        self._subgraph, self._plan, self._width, self._window = subgraph, plan, width, window
        self._features, self._ivector = features, ivector
        self.per_frame_inputs = [IVECTOR] if ivector is not None and ivector.dim() == 3 else None
        self._values = {INPUT: features}

    @functools.cached_property
    def computable_times(self) -> Intervals:
        return self._subgraph.computable_times(self._window())

    def times(self, span: Span) -> Tensor:
        steps = torch.arange(span.count(self._width), device=self._features.device)
        return span.first + span.stride * steps[None]

    def constant(self, value: float, span: Span, dim: int) -> Tensor:
        shape = self._features.shape[0], span.count(self._width), dim
        return self._features.new_full((), value).expand(shape)

    def read_node(self, name: str, span: Span) -> Tensor:
        if name == IVECTOR and self._ivector is not None:
            if self.per_frame_inputs:
                return self._ivector[:, self.times(span)[0].clamp(0, self._ivector.shape[1] - 1)]
            return self._ivector[:, None].expand(-1, span.count(self._width), -1)
        return self._plan.spans[name].cut(self._values[name], span)

    def output(self, span: Span) -> Tensor:
        subgraph, plan = self._subgraph, self._plan
        for group, last_reads in zip(subgraph.groups, plan.last_reads, strict=True):
            name = group.names[0]
            if group.delays:
                self._run_recurrence(group)
            else:
                layer, operands, _ = subgraph.nodes[name]
                frames = [operand.read(self, plan.spans[name]) for operand in operands]
                self._values[name] = frames[0] if layer is None else layer(*frames)
            for name in last_reads:
                self._values.pop(name, None)
        return self.read_node(subgraph.output, span)

    def _run_recurrence(self, group: Group) -> None:
        read_later = {self._subgraph.output}.union(*self._plan.last_reads)
        nodes = {name: self._subgraph.nodes[name] for name in group.names}
        names = [name for name in group.names if name in read_later]
        results = Recurrence(nodes, group.step, self, self._plan.spans[names[0]]).run(names)
        self._values |= zip(names, results, strict=True)
