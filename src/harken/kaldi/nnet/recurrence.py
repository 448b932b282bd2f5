"""Running nodes that read each other's earlier (or later) frames, a few frames at a time.

Whatever does not depend on the loop is computed beforehand for all times, and fed to each step.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harken.kaldi.nnet import descriptors, products
from harken.kaldi.nnet.descriptors import Combination, Descriptor, Frames, Named, Offset
from harken.kaldi.nnet.graph import Node
from harken.kaldi.nnet.times import GraphError, Span


def _reads_any(descriptor: Descriptor, names: Collection[str]) -> bool:
    return any(name in names for name in descriptor.names())


def delayed_reads(
    descriptor: Descriptor, names: Collection[str], offset: int = 0
) -> Iterator[tuple[str, int]]:
    """Which of the `names` it reads, and at which time offsets."""
    if not _reads_any(descriptor, names):
        return
    if isinstance(descriptor, Named):
        yield descriptor.name, offset
    elif type(descriptor) is Offset:
        yield from delayed_reads(descriptor.sources[0], names, offset + descriptor.by)
    elif isinstance(descriptor, Combination):
        for source in descriptor.sources:
            yield from delayed_reads(source, names, offset)
    else:
        name = descriptor.names()[0]
        raise GraphError(
            f"{name!r} is convolved, rounded, pooled or fixed inside its own recurrence"
        )


class _Step(NamedTuple):
    """(batch, frames of a step, dim) tensors."""

    fed: Sequence[Tensor]
    remembered: Sequence[Tensor]
    computed: dict[str, Tensor]


_Reading = Callable[[_Step], Tensor]


class Recurrence:
    """One run of a loop over `span`.

    Args:
        nodes: in the order of computing them within a step.
        step: the time that a step advances by; every delay is a multiple of it.
    """

    def __init__(self, nodes: Mapping[str, Node], step: int, frames: Frames, span: Span) -> None:
        self._nodes, self._step, self._frames, self._span = nodes, step, frames, span
        self._fed: list[Tensor] = []
        self._memory: list[tuple[str, int]] = []  # a node, and how many steps ago
        self._readings = {name: self._read_node(node) for name, node in nodes.items()}

    def _feed(self, values: Tensor) -> _Reading:
        place = len(self._fed)
        self._fed.append(values)
        return lambda step: step.fed[place]

    def _recall(self, name: str, steps: int) -> _Reading:
        if not steps:
            return lambda step: step.computed[name]
        self._memory += [(name, k) for k in range(1, steps + 1) if (name, k) not in self._memory]
        place = self._memory.index((name, steps))
        return lambda step: step.remembered[place]

    def _read(self, descriptor: Descriptor, offset: int = 0) -> _Reading:
        if not _reads_any(descriptor, self._nodes):
            return self._feed(descriptor.read(self._frames, self._span.shifted(offset)))
        if isinstance(descriptor, Named):
            return self._recall(descriptor.name, -offset // self._step)
        if isinstance(descriptor, Offset):
            return self._read(descriptor.sources[0], offset + descriptor.by)
        assert isinstance(descriptor, Combination)
        sources = [self._read(source, offset) for source in descriptor.sources]
        function, constants = descriptor.function, descriptor.constants
        return lambda step: function(*[source(step) for source in sources], **constants)

    def _read_node(self, node: Node) -> _Reading:
        layer, first = node.layer, node.operands[0]
        if layer is None:
            return self._read(first)
        is_joined = isinstance(first, Combination) and first.function is descriptors.join
        if layer.function is products.affine and is_joined and len(node.operands) == 1:
            is_inner = [_reads_any(term, self._nodes) for term in first.sources]
            if not all(is_inner):
                return self._read_affine(
                    layer.weight, getattr(layer, "bias", None), first.sources, is_inner
                )
        operands = [self._read(operand) for operand in node.operands]
        return lambda step: layer(*[operand(step) for operand in operands])

    def _read_affine(
        self, weight: Any, bias: Any, terms: Sequence[Descriptor], is_inner: list[bool]
    ) -> _Reading:
        """The columns for the layer below are most of an LSTM's work, and need no loop."""
        columns = weight.split([term.dim for term in terms], 1)

        def part(inner: bool) -> tuple[Descriptor, Tensor]:
            places = [place for place, each in enumerate(is_inner) if each == inner]
            source = descriptors.append(*(terms[place] for place in places))
            return source, torch.cat([columns[place] for place in places], 1)

        (outer, outer_weight), (inner, inner_weight) = part(False), part(True)
        outer_frames = outer.read(self._frames, self._span)
        known = self._feed(products.affine(outer_frames, weight=outer_weight, bias=bias))
        read = self._read(inner)
        return lambda step: known(step) + products.affine(read(step), weight=inner_weight)

    def _advance(
        self, outputs: list[str], remembered: list[Tensor], fed: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        step = _Step(fed, remembered, {})
        for name, read in self._readings.items():
            step.computed[name] = read(step)
        remembered = [
            step.computed[name] if ago == 1 else remembered[self._memory.index((name, ago - 1))]
            for name, ago in self._memory
        ]
        return remembered, [step.computed[name] for name in outputs]

    def run(self, outputs: list[str]) -> list[Tensor]:
        """The (batch, time, dim) frames of these nodes."""
        size, backwards = abs(self._step) // self._span.stride, self._step < 0
        remembered = [
            self._frames.filled(0, Span(0, 0), self._nodes[name].dim).repeat(1, size, 1)
            for name, _ in self._memory
        ]
        fed = [values.unflatten(1, (-1, size)).transpose(0, 1) for values in self._fed]
        fed = [values.flip(0) for values in fed] if backwards else fed
        loop = _scan if torch.compiler.is_exporting() else _loop
        results = loop(functools.partial(self._advance, outputs), remembered, fed)
        return [
            (each.flip(0) if backwards else each).transpose(0, 1).flatten(1, 2) for each in results
        ]


def _loop(advance: Callable[..., Any], state: list[Tensor], fed: list[Tensor]) -> list[Tensor]:
    results = []
    for inputs in zip(*(values.unbind() for values in fed), strict=True):
        state, outputs = advance(state, inputs)
        results.append(outputs)
    return [torch.stack(frames) for frames in zip(*results, strict=True)]


def _scan(advance: Callable[..., Any], state: list[Tensor], fed: list[Tensor]) -> list[Tensor]:
    """The same as one operation, which an export keeps as a loop of any length."""
    from torch._higher_order_ops import scan

    def unaliased(state: list[Tensor], inputs: list[Tensor]) -> Any:
        return tuple(
            [each.clone(memory_format=torch.contiguous_format) for each in part]
            for part in advance(state, inputs)
        )

    return list(scan(unaliased, state, [values.contiguous() for values in fed])[1])
