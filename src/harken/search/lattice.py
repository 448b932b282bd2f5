"""The paths that a graph search has kept: the best ones, and how sure each word is."""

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

_DRAWS = 200


class Path(NamedTuple):
    links: list[int]
    cost: float


@dataclass(frozen=True, eq=False)
class Lattice:
    """Nodes without cycles, of which 0 is the start. Node n has `firsts[n]` to `firsts[n + 1]`.

    Attributes:
        targets, labels, words: of each link.
        regrets, endings: of each link and node. Along a path they add up to its cost over the best.
        cost: of the best path.
        is_complete: whether the paths end in final states of the graph.
    """

    firsts: np.ndarray
    targets: np.ndarray
    regrets: np.ndarray
    labels: np.ndarray
    words: np.ndarray
    endings: np.ndarray
    cost: float
    is_complete: bool

    @functools.cached_property
    def _onwards(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        return lattice_kernel.look_ahead(
            self.firsts, self.targets, self.regrets, self.words, self.endings
        )

    def paths(self) -> Iterator[Path]:
        """The best path of each different sequence of words, best first."""
        best = lattice_kernel.follow(self._onwards[1], self.targets).tolist()
        yield Path(best, self.cost)
        said = self.words_of(best)
        yield from (path for path in self._search() if self.words_of(path.links) != said)

    def words_of(self, links: list[int]) -> list[int]:
        words = self.words[links]
        return list(words[words != 0].tolist())

    def _search(self) -> Iterator[Path]:
        """A*, in which a node is entered once with each sequence of words."""
        rest, firsts, targets, regrets, words, endings = (
            each.tolist()
            for each in (
                self._onwards[0],
                self.firsts,
                self.targets,
                self.regrets,
                self.words,
                self.endings,
            )
        )
        sequences: dict[tuple[int, int], int] = {}
        seen, order, end = set(), itertools.count(0, -1), -1
        heap: list[tuple[float, int, float, int, int, tuple]] = [(0, next(order), 0, 0, 0, ())]
        while heap:
            _, _, spent, node, sequence, chain = heapq.heappop(heap)
            if (node, sequence) in seen:
                continue
            seen.add((node, sequence))
            if node == end:
                links = []
                while chain:
                    chain, link = chain
                    links.append(link)
                yield Path(links[::-1], self.cost + spent)
                continue
            if (total := spent + endings[node]) < np.inf:
                heapq.heappush(heap, (total, next(order), total, end, sequence, chain))
            for link in range(firsts[node], firsts[node + 1]):
                total, target, longer = spent + regrets[link], targets[link], sequence
                if words[link]:
                    longer = sequences.setdefault((sequence, words[link]), len(sequences) + 1)
                step = next(order), total, target, longer, (chain, link)
                heapq.heappush(heap, (total + rest[target], *step))

    def confidences(self, words: Sequence[int]) -> np.ndarray:
        """For each word, the share of paths, drawn by their probability, that have it there too."""
        _, _, chances, longest = self._onwards
        drawn = np.zeros((_DRAWS, longest), np.int32)
        lattice_kernel.draw(self.firsts, self.targets, self.words, chances, drawn)
        votes = np.zeros(len(words))
        for row, count in Counter(map(np.ndarray.tobytes, drawn)).items():
            other = [word for word in memoryview(row).cast("i") if word]
            for block in Levenshtein.editops(words, other).as_matching_blocks():
                votes[block.a : block.a + block.size] += count
        return votes / _DRAWS
