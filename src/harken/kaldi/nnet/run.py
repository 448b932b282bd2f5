"""One pass through a planned network."""

import functools

import torch
from torch import Tensor

from harken.kaldi.nnet.descriptors import Validity
from harken.kaldi.nnet.graph import INPUT, IVECTOR
from harken.kaldi.nnet.plan import Plan, Wiring
from harken.kaldi.nnet.recurrence import Recurrence
from harken.kaldi.nnet.times import Interval, Span


class Run:
    """Holds the frames of the nodes that are still to be read.

    Args:
        features: (batch, time, dim), at the times of the input's span.
        ivector: (batch, dim).
        window: the times at which Kaldi would give each item its input.
    """

    def __init__(
        self,
        wiring: Wiring,
        plan: Plan,
        width: int,
        window: Interval,
        features: Tensor,
        ivector: Tensor | None,
    ) -> None:
        self.reach: Validity = plan.reach
        self._wiring, self._plan, self._width, self._window = wiring, plan, width, window
        self._like, self._ivector = features, ivector
        self._values = {INPUT: features}

    @functools.cached_property
    def validity(self) -> Validity:
        return self._wiring.validity(self._window)

    def times(self, span: Span) -> Tensor:
        steps = torch.arange(span.count(self._width), device=self._like.device)
        return span.first + span.stride * steps[None]

    def filled(self, value: float, span: Span, dim: int) -> Tensor:
        shape = self._like.shape[0], span.count(self._width), dim
        return self._like.new_full((), value).expand(shape)

    def of_node(self, name: str, span: Span) -> Tensor:
        if name == IVECTOR and self._ivector is not None:
            return self._ivector[:, None].expand(-1, span.count(self._width), -1)
        return self._plan.spans[name].cut(self._values[name], span)

    def output(self, span: Span) -> Tensor:
        wiring, plan = self._wiring, self._plan
        wanted = {wiring.output, *(name for names in plan.finished for name in names)}
        for group, finished in zip(wiring.groups, plan.finished, strict=True):
            nodes = {name: wiring.nodes[name] for name in group.names}
            times = plan.spans[group.names[0]]
            if group.delays:
                names = [name for name in group.names if name in wanted]
                results = Recurrence(nodes, group.step, self, times).run(names)
                self._values |= zip(names, results, strict=True)
            else:
                ((name, (layer, operands, _)),) = nodes.items()
                frames = [operand.read(self, times) for operand in operands]
                self._values[name] = layer(*frames) if layer else frames[0]
            for name in finished:
                self._values.pop(name, None)
        return self.of_node(wiring.output, span)
