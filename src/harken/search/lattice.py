"""The lattice of a graph search, with its n-best paths and word confidences."""

import functools
import heapq
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from harken.search import lattice_kernel

_SAMPLES = 200


class Path(NamedTuple):
    links: list[int]
    cost: float


@dataclass(frozen=True, eq=False)
class Lattice:
    """An acyclic graph that starts at node 0. Node n has the links `firsts[n]` to `firsts[n + 1]`.

    Attributes:
        targets, labels, words: each link's next node, input label and output label.
        extra_costs, final_costs: for each link and for ending at each node. Along a path, they add
            up to its cost minus the best path's.
        cost: the best path's cost.
        is_complete: whether the paths end in final states of the graph.
    """

    firsts: np.ndarray
    targets: np.ndarray
    extra_costs: np.ndarray
    labels: np.ndarray
    words: np.ndarray
    final_costs: np.ndarray
    cost: float
    is_complete: bool

    @functools.cached_property
    def _backward(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        return lattice_kernel.backward_pass(
            self.firsts, self.targets, self.extra_costs, self.words, self.final_costs
        )

    def paths(self) -> Iterator[Path]:
        """The best path of each different sequence of words, best first."""
        best = lattice_kernel.best_links(self._backward[1], self.targets).tolist()
        yield Path(best, self.cost)
        best_words = self.words_of(best)
        yield from (path for path in self._search() if self.words_of(path.links) != best_words)

    def words_of(self, links: list[int]) -> list[int]:
        words = self.words[links]
        return list(words[words != 0].tolist())

    def _search(self) -> Iterator[Path]:
        """A*, in which a node is entered once with each sequence of words."""
        heuristic, words = self._backward[0].tolist(), self.words.tolist()
        firsts, targets = self.firsts.tolist(), self.targets.tolist()
        extra_costs, final_costs = self.extra_costs.tolist(), self.final_costs.tolist()
        sequences: dict[tuple[int, int], int] = {}
        seen, order, end = set(), itertools.count(0, -1), -1
        heap: list[tuple[float, int, float, int, int, tuple]] = [(0, next(order), 0, 0, 0, ())]
        while heap:
            _, _, cost, node, sequence, chain = heapq.heappop(heap)
            if (node, sequence) in seen:
                continue
            seen.add((node, sequence))
            if node == end:
                links = []
                while chain:
                    chain, link = chain
                    links.append(link)
                yield Path(links[::-1], self.cost + cost)
                continue
            if (total := cost + final_costs[node]) < np.inf:
                heapq.heappush(heap, (total, next(order), total, end, sequence, chain))
            for link in range(firsts[node], firsts[node + 1]):
                total, target, extended = cost + extra_costs[link], targets[link], sequence
                if words[link]:
                    extended = sequences.setdefault((sequence, words[link]), len(sequences) + 1)
                step = next(order), total, target, extended, (chain, link)
                heapq.heappush(heap, (total + heuristic[target], *step))

    def confidences(self, words: Sequence[int]) -> np.ndarray:
        """For each word, the share of sampled paths that have it at the same place in the text."""
        _, _, probs, longest = self._backward
        samples = np.zeros((_SAMPLES, longest), np.int32)
        lattice_kernel.sample_paths(self.firsts, self.targets, self.words, probs, samples)
        votes = np.zeros(len(words))
        for row, count in Counter(map(np.ndarray.tobytes, samples)).items():
            sampled = [word for word in memoryview(row).cast("i") if word]
            for block in Levenshtein.editops(words, sampled).as_matching_blocks():
                votes[block.a : block.a + block.size] += count
        return votes / _SAMPLES
