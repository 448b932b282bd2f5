"""The pronunciations of a lexicon as a tree, from which each kind of model makes its transducer.

A unit u has the input label 2u + 2 at the start of a word, and 2u + 1 elsewhere. The pronunciations
are sorted and have the output labels 1, 2 and so on, so those below a node are one range.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from harken.kaldi.fst import Fst
from harken.search.grammar import Lookahead
from harken.search.graph import INSIDE_WORD, WORD_START

Pronunciations = Mapping[tuple[int, ...], float]  # a word's units, with their costs
Spellings = Mapping[str, Pronunciations]


def unit_label(unit: Any, starts_word: Any = False) -> Any:
    return 2 * unit + 1 + starts_word


def columns_and_roles(units: int) -> tuple[np.ndarray, np.ndarray]:
    """For each label: its unit, and whether it is a `WORD_START` or `INSIDE_WORD`."""
    labels = np.arange(unit_label(units))
    return (labels - 1) // 2, np.where(labels % 2, INSIDE_WORD, WORD_START)


class Tree(NamedTuple):
    """A prefix tree with root 0. A pronunciation's label is output once no other shares its path.

    Attributes:
        parents, units: each node's parent, and the unit that leads to it.
        outputs: the label to output on entering each node, or 0.
        ranges: (nodes, 2): the labels that may come next at each node. After a word's own label,
            those are the root's, the last of which stands for the end.
        leaves: the last node of each pronunciation.
        last_outputs: the label to output on leaving each of the `leaves`, or 0.
    """

    parents: np.ndarray
    units: np.ndarray
    outputs: np.ndarray
    ranges: np.ndarray
    leaves: np.ndarray
    last_outputs: np.ndarray

    @classmethod
    def of(cls, pronunciations: Sequence[tuple[int, ...]]) -> Self:
        """Build the tree. The pronunciations must be sorted, and none may be empty."""
        nodes: dict[tuple[int, int], int] = {}
        firsts, ends, leaves = [1], [len(pronunciations) + 2], []
        for label, units in enumerate(pronunciations, 1):
            node = 0
            for unit in units:
                if (node := nodes.setdefault((node, unit), len(firsts))) == len(firsts):
                    firsts.append(label)
                    ends.append(label)
                ends[node] = label + 1
            leaves.append(node)
        parents, units_of_nodes = np.array([(0, 0), *nodes]).T
        ranges, last = np.stack([firsts, ends], 1), np.array(leaves, int)
        is_unique = (np.diff(ranges)[:, 0] == 1) & (np.arange(len(ranges)) > 0)
        outputs = np.where(is_unique & ~is_unique[parents], firsts, 0)
        ranges[is_unique] = ranges[0]
        last_outputs = np.where(is_unique[last], 0, np.arange(1, len(last) + 1))
        return cls(parents, units_of_nodes, outputs, ranges, last, last_outputs)

    @property
    def first_nodes(self) -> np.ndarray:
        return np.flatnonzero(self.parents == 0)[1:]

    @property
    def later_nodes(self) -> np.ndarray:
        return np.flatnonzero(self.parents)


class Transducer:
    """Collects the states and arcs from frames to a tree's labels (Kaldi's HCL)."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._nodes, self._arcs = tree, np.zeros(0, int), list[Sequence[np.ndarray]]()
        self.start = self.states([0])

    def states(self, nodes: Any) -> np.ndarray:
        """Add a state at each of these nodes of the tree. States between words are at the root."""
        self._nodes = np.append(self._nodes, nodes).astype(int)
        return np.arange(len(self._nodes) - len(nodes), len(self._nodes))

    def arcs(
        self, sources: Any, targets: Any, inputs: Any = 0, outputs: Any = 0, cost: float = 0
    ) -> None:
        self._arcs.append(np.broadcast_arrays(sources, inputs, outputs, cost, targets))

    def finish(self, finals: np.ndarray) -> tuple[Fst, Lookahead]:
        costs, ranges = np.full(len(self._nodes), np.inf), self._tree.ranges
        costs[finals] = 0
        columns = (np.concatenate(each, axis=None) for each in zip(*self._arcs, strict=True))
        lookahead = Lookahead.of(np.arange(len(costs) + 1), ranges[self._nodes], ranges[0, 1] - 1)
        return Fst.from_arcs(0, costs, *columns), lookahead
