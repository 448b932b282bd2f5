"""Running nodes that read each other's earlier (or later) frames, a few frames at a time.

Whatever does not depend on the loop is computed beforehand for all times, and fed to each step.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harken.kaldi.nnet import GraphError, descriptors, products
from harken.kaldi.nnet.descriptors import Combination, Computer, Descriptor, NodeRef, Offset
from harken.kaldi.nnet.graph import Node
from harken.kaldi.nnet.times import Span


def _reads_any(descriptor: Descriptor, names: Collection[str]) -> bool:
    return any(name in names for name in descriptor.names())


def delayed_reads(
    descriptor: Descriptor, names: Collection[str], offset: int = 0
) -> Iterator[tuple[str, int]]:
    """Yield those of the `names` that the descriptor reads, each with its time offset."""
    if not _reads_any(descriptor, names):
        return
    if isinstance(descriptor, NodeRef):
        yield descriptor.name, offset
    elif type(descriptor) is Offset:
        yield from delayed_reads(descriptor.sources[0], names, offset + descriptor.offset)
    elif isinstance(descriptor, Combination):
        for source in descriptor.sources:
            yield from delayed_reads(source, names, offset)
    else:
        name = descriptor.names()[0]
        raise GraphError(
            f"{name!r} is convolved, rounded, pooled or fixed inside its own recurrence"
        )


class _Step(NamedTuple):
    """What one step of the loop reads and computes, as (batch, frames of a step, dim) tensors."""

    inputs: Sequence[Tensor]
    state: Sequence[Tensor]
    computed: dict[str, Tensor]


_Getter = Callable[[_Step], Tensor]


class Recurrence:
    """One run of a loop over `span`.

    Args:
        nodes: the loop's nodes, in the order in which a step computes them.
        step: the time that a step advances by; every delay is a multiple of it.
    """

    def __init__(
        self, nodes: Mapping[str, Node], step: int, computer: Computer, span: Span
    ) -> None:
        self._nodes, self._step, self._computer, self._span = nodes, step, computer, span
        self._inputs: list[Tensor] = []
        self._slots: list[tuple[str, int]] = []  # a node, and how many steps ago
        self._getters = {name: self._read_node(node) for name, node in nodes.items()}

    def _add_input(self, values: Tensor) -> _Getter:
        index = len(self._inputs)
        self._inputs.append(values)
        return lambda step: step.inputs[index]

    def _state_getter(self, name: str, steps: int) -> _Getter:
        if not steps:
            return lambda step: step.computed[name]
        self._slots += [(name, k) for k in range(1, steps + 1) if (name, k) not in self._slots]
        index = self._slots.index((name, steps))
        return lambda step: step.state[index]

    def _read(self, descriptor: Descriptor, offset: int = 0) -> _Getter:
        if not _reads_any(descriptor, self._nodes):
            return self._add_input(descriptor.read(self._computer, self._span.shifted(offset)))
        if isinstance(descriptor, NodeRef):
            return self._state_getter(descriptor.name, -offset // self._step)
        if isinstance(descriptor, Offset):
            return self._read(descriptor.sources[0], offset + descriptor.offset)
        assert isinstance(descriptor, Combination)
        sources = [self._read(source, offset) for source in descriptor.sources]
        function, constants = descriptor.function, descriptor.constants
        return lambda step: function(*[source(step) for source in sources], **constants)

    def _read_node(self, node: Node) -> _Getter:
        layer, first = node.layer, node.operands[0]
        if layer is None:
            return self._read(first)
        is_joined = isinstance(first, Combination) and first.function is descriptors.join
        if layer.function is products.affine and is_joined and len(node.operands) == 1:
            is_inner = [_reads_any(term, self._nodes) for term in first.sources]
            if not all(is_inner):
                bias = getattr(layer, "bias", None)
                return self._read_affine(layer.weight, bias, first.sources, is_inner)
        operands = [self._read(operand) for operand in node.operands]
        return lambda step: layer(*[operand(step) for operand in operands])

    def _read_affine(
        self, weight: Any, bias: Any, terms: Sequence[Descriptor], is_inner: list[bool]
    ) -> _Getter:
        """Multiply the inputs from outside the loop, most of an LSTM's work, in one product."""
        columns = weight.split([term.dim for term in terms], 1)

        def part(inner: bool) -> tuple[Descriptor, Tensor]:
            indices = [index for index, flag in enumerate(is_inner) if flag == inner]
            source = descriptors.append(*(terms[index] for index in indices))
            return source, torch.cat([columns[index] for index in indices], 1)

        (outer, outer_weight), (inner, inner_weight) = part(False), part(True)
        outer_frames = outer.read(self._computer, self._span)
        outside = self._add_input(products.affine(outer_frames, weight=outer_weight, bias=bias))
        read = self._read(inner)
        return lambda step: outside(step) + products.affine(read(step), weight=inner_weight)

    def _advance(
        self, outputs: list[str], state: list[Tensor], inputs: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        step = _Step(inputs, state, {})
        for name, read in self._getters.items():
            step.computed[name] = read(step)
        state = [
            step.computed[name] if ago == 1 else state[self._slots.index((name, ago - 1))]
            for name, ago in self._slots
        ]
        return state, [step.computed[name] for name in outputs]

    def run(self, outputs: list[str]) -> list[Tensor]:
        """Run the loop, and return the (batch, time, dim) frames of the `outputs` nodes."""
        size, backwards = abs(self._step) // self._span.stride, self._step < 0
        state = [
            self._computer.constant(0, Span(0, 0), self._nodes[name].dim).repeat(1, size, 1)
            for name, _ in self._slots
        ]
        inputs = [values.unflatten(1, (-1, size)).transpose(0, 1) for values in self._inputs]
        inputs = [values.flip(0) for values in inputs] if backwards else inputs
        loop = _scan if torch.compiler.is_exporting() else _loop
        results = loop(functools.partial(self._advance, outputs), state, inputs)
        results = [values.flip(0) for values in results] if backwards else results
        return [values.transpose(0, 1).flatten(1, 2) for values in results]


def _loop(advance: Callable[..., Any], state: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    results = []
    for step_inputs in zip(*(values.unbind() for values in inputs), strict=True):
        state, outputs = advance(state, step_inputs)
        results.append(outputs)
    return [torch.stack(frames) for frames in zip(*results, strict=True)]


def _scan(advance: Callable[..., Any], state: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """Run `_loop` as one operation, which an export keeps as a loop of any length."""
    from torch._higher_order_ops import scan

    def unaliased(state: list[Tensor], step_inputs: list[Tensor]) -> Any:
        return tuple(
            [tensor.clone(memory_format=torch.contiguous_format) for tensor in part]
            for part in advance(state, step_inputs)
        )

    return list(scan(unaliased, state, [values.contiguous() for values in inputs])[1])
