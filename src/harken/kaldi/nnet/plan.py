"""The order in which nodes are computed, and at which times."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import networkx

from harken.kaldi.nnet.descriptors import Descriptor, Failover, Named, Switch, WindowSum, modulus_of
from harken.kaldi.nnet.graph import INPUT, IVECTOR, Graph, Node
from harken.kaldi.nnet.limits import MAX_OFFSET, MAX_PERIOD
from harken.kaldi.nnet.recurrence import delayed_reads
from harken.kaldi.nnet.times import ALWAYS, GraphError, Interval, Span


class Group(NamedTuple):
    """One node, or the nodes of a recurrence.

    Attributes:
        names: in the order of computing them within one frame.
        by_need: each after those without which it is not computable.
        delays: for a recurrence, the nodes that it reads at other times, and the offsets.
    """

    names: list[str]
    by_need: list[str]
    delays: list[tuple[str, int]]

    @property
    def step(self) -> int:
        """The frames that a recurrence can compute at once; negative if it runs backwards."""
        offsets = [offset for _, offset in self.delays]
        return math.gcd(*offsets) * (1 if offsets[0] < 0 else -1)


class Wiring:
    """The part of a graph that one node depends on."""

    def __init__(self, graph: Graph, output: str) -> None:
        edges = networkx.DiGraph()
        edges.add_nodes_from(graph.nodes)
        for name, node in graph.nodes.items():
            edges.add_edges_from((source, name) for source in _sources(node, Descriptor.names))
        used = networkx.ancestors(edges, output) | {output}
        self.output = output
        self.inputs = {name: dim for name, dim in graph.inputs.items() if name in used}
        if INPUT not in self.inputs or self.inputs.keys() - {INPUT, IVECTOR}:
            raise GraphError(
                f"{output!r} reads the inputs {list(self.inputs)}, and Harken supplies "
                f"{INPUT!r} with or without {IVECTOR!r}"
            )
        self.nodes = {name: node for name, node in graph.nodes.items() if name in used}
        places = {name: place for place, name in enumerate(self.nodes)}
        loops = networkx.condensation(edges.subgraph(self.nodes))
        members = {
            loop: sorted(loops.nodes[loop]["members"], key=places.__getitem__) for loop in loops
        }
        order = networkx.lexicographical_topological_sort(loops, lambda k: places[members[k][0]])
        self.groups = [self._group(members[loop]) for loop in order]
        operands = [operand for node in self.nodes.values() for operand in node.operands]
        self._check_switches([each for operand in operands for each in operand.walk()])
        self.modulus = _checked_period(map(modulus_of, operands))
        self.left_context, self.right_context = self._context()

    def _group(self, names: list[str]) -> Group:
        inside = set(names)
        reads = {
            name: [
                read for each in self.nodes[name].operands for read in delayed_reads(each, inside)
            ]
            for name in names
        }
        delays = [(source, by) for name in names for source, by in reads[name] if by]
        if len({by > 0 for _, by in delays}) > 1:
            raise GraphError(f"the recurrence of {names[0]!r} reads both earlier and later frames")
        return Group(
            _ordered(names, lambda name: (source for source, by in reads[name] if not by)),
            _ordered(names, lambda name: _sources(self.nodes[name], _needed_names)),
            delays,
        )

    def _check_switches(self, parts: list[Descriptor]) -> None:
        reach = self.validity(Interval(0, 0))
        is_ragged = any(isinstance(each, Switch) and each.is_ragged(reach) for each in parts)
        if is_ragged and any(isinstance(each, Failover | WindowSum) for each in parts):
            raise GraphError(
                "it has both optional inputs and a Switch whose branches differ in context, "
                "which Harken does not support"
            )

    def validity(self, window: Interval) -> dict[str, Interval]:
        """Where each node is computable from the input at these times."""
        intervals = {INPUT: window, IVECTOR: ALWAYS}
        for name in (name for group in self.groups for name in group.by_need):
            intervals[name] = Descriptor(0, *self.nodes[name].operands).valid(intervals)
        return intervals

    def _context(self) -> tuple[int, int]:
        left = right = 0
        for time in range(self.modulus):
            first, last = self.validity(Interval(time, time))[self.output]
            left, right = max(left, first - time), max(right, time - last)
        if max(left, right) > MAX_OFFSET:
            raise GraphError(f"its context is {left:,} and {right:,} frames, over {MAX_OFFSET:,}")
        return left, right


class Plan:
    """The span of each node for outputs at `output`, given the input within `window`.

    Attributes:
        period: the width must be a multiple of this.
        finished: for each group, the nodes that nothing after it reads.
    """

    def __init__(self, wiring: Wiring, output: Span, window: Interval) -> None:
        self.reach = wiring.validity(window)
        self.spans = {wiring.output: output}
        self.finished: list[list[str]] = []
        periods = [wiring.modulus, output.stride or 1]
        for group in reversed(wiring.groups):
            if group.delays:
                span = self._span_of_recurrence(group)
                periods.append(abs(group.step))
            else:
                name = group.names[0]
                span = self.spans[name]
                span = span if name == wiring.output else span.within(self.reach[name])
            self.spans |= dict.fromkeys(group.names, span)
            self.finished.insert(0, [])
            for operand in (each for name in group.names for each in wiring.nodes[name].operands):
                for descriptor, wanted in operand.demands(span, self.reach):
                    periods.append(wanted.stride or 1)
                    if wanted.extra > 100 * MAX_OFFSET:
                        raise GraphError(f"{group.names[0]!r} reads an endless number of frames")
                    if isinstance(descriptor, Named) and descriptor.name not in group.names:
                        self._want(descriptor.name, wanted)
        strides = (span.stride or 1 for span in self.spans.values())
        self.period = _checked_period([*periods, *strides])

    def _want(self, name: str, span: Span) -> None:
        if name not in self.spans:
            self.finished[0].append(name)
        self.spans[name] = span.union(self.spans.get(name, span))

    def _span_of_recurrence(self, group: Group) -> Span:
        """Back to where it starts from zero, in a whole number of steps."""
        span, *others = (self.spans[name] for name in group.names if name in self.spans)
        for other in others:
            span = span.union(other)
        first, last, stride = span.first, span.last, math.gcd(span.stride, group.step)
        for name, _ in group.delays:
            reach = self.reach[name]
            if reach.is_endless or reach.last - reach.first > 100 * MAX_OFFSET:
                raise GraphError(f"the recurrence of {name!r} has no first frame")
            if group.step > 0:
                first = min(first, reach.first + (span.first - reach.first) % stride)
            else:
                last = max(last, reach.last)
        span = Span.covering(first, last, stride)
        return span._replace(extra=span.extra + -span.extra % (abs(group.step) // stride))


def _needed_names(descriptor: Descriptor) -> list[str]:
    return descriptor.names(needed_only=True)


def _sources(node: Node, names: Callable[[Descriptor], list[str]]) -> list[str]:
    return [name for operand in node.operands for name in names(operand)]


def _ordered(names: list[str], sources: Callable[[str], Iterable[str]]) -> list[str]:
    edges = networkx.DiGraph()
    edges.add_nodes_from(names)
    edges.add_edges_from(
        [(each, name) for name in names for each in sources(name) if each in edges]
    )
    try:
        return list(networkx.topological_sort(edges))
    except networkx.NetworkXUnfeasible:
        raise GraphError(f"{names[0]!r} needs itself, and so is never computable") from None


def _checked_period(periods: Iterable[int]) -> int:
    if (period := math.lcm(*periods)) > MAX_PERIOD:
        raise GraphError(
            f"its pattern of frames repeats only every {period:,}; the limit is {MAX_PERIOD:,}"
        )
    return period
