"""The order in which nodes are computed, and at which times."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import networkx
from more_itertools import flatten

from harken.kaldi.nnet import MAX_OFFSET, MAX_PERIOD, GraphError
from harken.kaldi.nnet.descriptors import Descriptor, Failover, NodeRef, Switch, WindowSum
from harken.kaldi.nnet.graph import INPUT, IVECTOR, Graph, Node
from harken.kaldi.nnet.recurrence import delayed_reads
from harken.kaldi.nnet.times import ALL_TIMES, Interval, Span


class Group(NamedTuple):
    """One node, or all the nodes of a recurrence.

    Attributes:
        names: the nodes, in the order in which they are computed within one frame.
        by_dependency: the nodes, each after those without which it is not computable.
        delays: for a recurrence, the nodes that it reads at other times, and the offsets.
    """

    names: list[str]
    by_dependency: list[str]
    delays: list[tuple[str, int]]

    @property
    def step(self) -> int:
        """The frames that a recurrence can compute at once; negative if it runs backwards."""
        offsets = [offset for _, offset in self.delays]
        return math.gcd(*offsets) * (1 if offsets[0] < 0 else -1)


class Subgraph:
    """The part of a graph that one node depends on."""

    def __init__(self, graph: Graph, output: str) -> None:
        edges = networkx.DiGraph()
        edges.add_nodes_from(graph.nodes)
        for name, node in graph.nodes.items():
            edges.add_edges_from((source, name) for source in _sources(node))
        used = networkx.ancestors(edges, output) | {output}
        self.output = output
        self.inputs = {name: dim for name, dim in graph.inputs.items() if name in used}
        if INPUT not in self.inputs or self.inputs.keys() - {INPUT, IVECTOR}:
            raise GraphError(
                f"{output!r} reads the inputs {list(self.inputs)}, and Harken supplies "
                f"{INPUT!r} with or without {IVECTOR!r}"
            )
        self.nodes = {name: node for name, node in graph.nodes.items() if name in used}
        index = {name: number for number, name in enumerate(self.nodes)}
        loops = networkx.condensation(edges.subgraph(self.nodes))
        members = {k: sorted(names, key=index.__getitem__) for k, names in loops.nodes("members")}
        order = networkx.lexicographical_topological_sort(loops, lambda k: index[members[k][0]])
        self.groups = [self._group(members[loop]) for loop in order]
        operands = flatten(node.operands for node in self.nodes.values())
        parts = [part for operand in operands for part in operand.walk()]
        self._check_switches(parts)
        self.modulus = _checked_period(part.modulus for part in parts)
        self.left_context, self.right_context = self._context()

    def _group(self, names: list[str]) -> Group:
        reads: dict[str, list[tuple[str, int]]] = {name: [] for name in names}
        for name in names:
            for operand in self.nodes[name].operands:
                reads[name] += delayed_reads(operand, reads)
        delays = [(source, offset) for name in names for source, offset in reads[name] if offset]
        if len({offset > 0 for _, offset in delays}) > 1:
            raise GraphError(f"the recurrence of {names[0]!r} reads both earlier and later frames")
        same_time = {name: [source for source, delay in reads[name] if not delay] for name in names}
        required = {name: _sources(self.nodes[name], required=True) for name in names}
        return Group(_topological_order(same_time), _topological_order(required), delays)

    def _check_switches(self, parts: list[Descriptor]) -> None:
        bounds = self.computable_times(Interval(0, 0))
        has_gaps = any(isinstance(part, Switch) and part.has_gaps(bounds) for part in parts)
        if has_gaps and any(isinstance(part, Failover | WindowSum) for part in parts):
            raise GraphError(
                "it has both optional inputs and a Switch whose branches differ in context, "
                "which Harken does not support"
            )

    def computable_times(self, window: Interval) -> dict[str, Interval]:
        """Return the times at which each node is computable, given the input within `window`."""
        intervals = {INPUT: window, IVECTOR: ALL_TIMES}
        for name in flatten(group.by_dependency for group in self.groups):
            intervals[name] = Descriptor(0, *self.nodes[name].operands).computable(intervals)
        return intervals

    def _context(self) -> tuple[int, int]:
        left = right = 0
        for time in range(self.modulus):
            first, last = self.computable_times(Interval(time, time))[self.output]
            left, right = max(left, first - time), max(right, time - last)
        if max(left, right) > MAX_OFFSET:
            raise GraphError(f"its context is {left:,} and {right:,} frames, over {MAX_OFFSET:,}")
        return left, right


class Plan:
    """The span of each node for outputs at `output`, given the input within `window`.

    Attributes:
        period: the width (see `times`) must be a multiple of this.
        last_reads: for each group, the nodes that no later group reads, which can be freed.
    """

    def __init__(self, subgraph: Subgraph, output: Span, window: Interval) -> None:
        self.bounds = subgraph.computable_times(window)
        self.spans = {subgraph.output: output}
        self.last_reads: list[list[str]] = []
        periods = [subgraph.modulus, output.stride or 1]
        for group in reversed(subgraph.groups):
            if group.delays:
                span = self._span_of_recurrence(group)
                periods.append(abs(group.step))
            else:
                name = group.names[0]
                span = self.spans[name]
                span = span if name == subgraph.output else span.within(self.bounds[name])
            self.spans |= dict.fromkeys(group.names, span)
            self.last_reads.insert(0, [])
            for operand in flatten(subgraph.nodes[name].operands for name in group.names):
                for descriptor, read_span in operand.requests(span, self.bounds):
                    periods.append(read_span.stride or 1)
                    if read_span.extra > 100 * MAX_OFFSET:
                        raise GraphError(f"{group.names[0]!r} reads an endless number of frames")
                    if isinstance(descriptor, NodeRef) and descriptor.name not in group.names:
                        self._request(descriptor.name, read_span)
        strides = (span.stride or 1 for span in self.spans.values())
        self.period = _checked_period([*periods, *strides])

    def _request(self, name: str, span: Span) -> None:
        if name not in self.spans:
            self.last_reads[0].append(name)
        self.spans[name] = span.union(self.spans.get(name, span))

    def _span_of_recurrence(self, group: Group) -> Span:
        """Extend the requested span to where the recurrence starts, in a whole number of steps."""
        requested = (self.spans[name] for name in group.names if name in self.spans)
        span = functools.reduce(Span.union, requested)
        first, last, stride = span.first, span.last, math.gcd(span.stride, group.step)
        for name, _ in group.delays:
            bounds = self.bounds[name]
            if bounds.is_unbounded or bounds.last - bounds.first > 100 * MAX_OFFSET:
                raise GraphError(f"the recurrence of {name!r} has no first frame")
            if group.step > 0:
                first = min(first, bounds.first + (span.first - bounds.first) % stride)
            else:
                last = max(last, bounds.last)
        span = Span.covering(first, last, stride)
        return span._replace(extra=span.extra + -span.extra % (abs(group.step) // stride))


def _sources(node: Node, *, required: bool = False) -> list[str]:
    return [name for operand in node.operands for name in operand.names(required=required)]


def _topological_order(sources: dict[str, list[str]]) -> list[str]:
    edges = networkx.DiGraph()
    edges.add_nodes_from(sources)
    for name in sources:
        edges.add_edges_from((source, name) for source in sources[name] if source in sources)
    try:
        return list(networkx.topological_sort(edges))
    except networkx.NetworkXUnfeasible:
        first = next(iter(sources))
        raise GraphError(f"{first!r} needs itself, and so is never computable") from None


def _checked_period(periods: Iterable[int]) -> int:
    if (period := math.lcm(*periods)) > MAX_PERIOD:
        raise GraphError(
            f"its pattern of frames repeats only every {period:,}; the limit is {MAX_PERIOD:,}"
        )
    return period
