"""One pass through a planned network."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from harken.kaldi.nnet.descriptors import Validity
from harken.kaldi.nnet.graph import INPUT, IVECTOR
from harken.kaldi.nnet.plan import Group, Plan, Wiring
from harken.kaldi.nnet.recurrence import Recurrence
from harken.kaldi.nnet.times import Interval, Span


class Run:
    """Holds the frames of the nodes that are still to be read.

    Args:
        features: (batch, time, dim), at the times of the input's span.
        ivector: (batch, dim); or (batch, time, dim), from the time 0 on.
        window: gives the times at which Kaldi would give each item its input.
    """

    def __init__(
        self,
        wiring: Wiring,
        plan: Plan,
        width: int,
        window: Callable[[], Interval],
        features: Tensor,
        ivector: Tensor | None,
    ) -> None:
        self.reach: Validity = plan.reach
        self._wiring, self._plan, self._width, self._window = wiring, plan, width, window
        self._like, self._ivector = features, ivector
        self.moving = [IVECTOR] if ivector is not None and ivector.dim() == 3 else None
        self._values = {INPUT: features}

    @functools.cached_property
    def validity(self) -> Validity:
        return self._wiring.validity(self._window())

    def times(self, span: Span) -> Tensor:
        steps = torch.arange(span.count(self._width), device=self._like.device)
        return span.first + span.stride * steps[None]

    def filled(self, value: float, span: Span, dim: int) -> Tensor:
        shape = self._like.shape[0], span.count(self._width), dim
        return self._like.new_full((), value).expand(shape)

    def of_node(self, name: str, span: Span) -> Tensor:
        if name == IVECTOR and self._ivector is not None:
            if self.moving:
                return self._ivector[:, self.times(span)[0].clamp(0, self._ivector.shape[1] - 1)]
            return self._ivector[:, None].expand(-1, span.count(self._width), -1)
        return self._plan.spans[name].cut(self._values[name], span)

    def output(self, span: Span) -> Tensor:
        wiring, plan = self._wiring, self._plan
        for group, finished in zip(wiring.groups, plan.finished, strict=True):
            name = group.names[0]
            if group.delays:
                self._run_recurrence(group)
            else:
                layer, operands, _ = wiring.nodes[name]
                frames = [operand.read(self, plan.spans[name]) for operand in operands]
                self._values[name] = frames[0] if layer is None else layer(*frames)
            for name in finished:
                self._values.pop(name, None)
        return self.of_node(wiring.output, span)

    def _run_recurrence(self, group: Group) -> None:
        wanted = {self._wiring.output, *(name for names in self._plan.finished for name in names)}
        nodes = {name: self._wiring.nodes[name] for name in group.names}
        names = [name for name in group.names if name in wanted]
        results = Recurrence(nodes, group.step, self, self._plan.spans[names[0]]).run(names)
        self._values |= zip(names, results, strict=True)
