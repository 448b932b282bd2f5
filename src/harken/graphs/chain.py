"""The graphs of LF-MMI from a flat start (Hadian and others, 2018): no alignments and no tree.

The units are tied left biphones. Biphone k has pdf 2k for its first frame, and 2k + 1 for the rest.
"""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from harken import files
from harken.errors import DataError
from harken.graphs.tree import Pronunciations, Transducer, Tree, columns_and_roles, unit_label
from harken.kaldi.fst import Fst
from harken.search.grammar import Lookahead
from harken.search.graph import PAUSE

SILENCE, _EDGE = 0, -1  # `_EDGE` pads the phones at an utterance's start and end
_SILENCE_BETWEEN_WORDS, _SILENCE_AT_THE_EDGES = 0.2, 0.8  # probabilities
_LOG_2 = math.log(2)  # the cost of staying in a phone, and of leaving it
_UNSEEN_COST = 12

History = tuple[int, ...]
_Node = tuple[int, History]  # a position in a transcript, with the phones before it


class _Step(NamedTuple):
    source: _Node
    target: _Node | None  # None ends the utterance
    cost: float


@dataclass(frozen=True, eq=False)
class PhoneModel:
    """The phones, the tying of their biphones, and an unsmoothed phone n-gram model.

    Attributes:
        phones: the phones' names. The first is silence.
        biphones: (left phone, phone) ids of tied biphones. An utterance starts as if after silence.
        costs: the cost of each phone, or of the end, after each history of two phones or more.
    """

    phones: list[str]
    biphones: np.ndarray
    costs: dict[History, dict[int, float]]

    @classmethod
    def estimate(
        cls,
        phones: list[str],
        transcripts: Iterable[Sequence[Pronunciations]],
        order: int,
        min_count: float,
    ) -> Self:
        """Estimate the model from the expected counts over all pronunciations and silences.

        A biphone with at least `min_count` has its own pdfs. A phone's other biphones are tied.
        """
        counts: dict[History, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for words in transcripts:
            start = 0, (_EDGE,) * (order - 1)
            reached: dict[_Node | None, float] = defaultdict(float, {start: 1.0})
            for source, target, cost in _steps(words, start):
                reached[target] += (share := reached[source] * math.exp(-cost))
                counts[source[1]][target[1][-1] if target else _EDGE] += share
        pairs = np.zeros((len(phones), len(phones)))
        for history, following in counts.items():
            for phone in following.keys() - {_EDGE}:
                pairs[max(history[-1], SILENCE), phone] += following[phone]
        is_frequent = (pairs >= min_count) & (np.arange(len(phones)) != SILENCE)
        # If a phone's tied biphones are still too rare to learn from, they join its commonest.
        keys = np.where(is_frequent, np.arange(len(phones))[:, None], -1)
        is_sparse = (pairs * ~is_frequent).sum(0) < min_count
        keys = np.where(~is_frequent & is_sparse & is_frequent.any(0), pairs.argmax(0), keys)
        keys += (len(phones) + 1) * np.arange(len(phones))
        biphones = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
        costs = {
            history: {phone: math.log(sum(row.values()) / row[phone]) for phone in row}
            for history, row in counts.items()
        }
        return cls(phones, biphones, costs)

    @property
    def num_pdfs(self) -> int:
        return 2 * (int(self.biphones.max()) + 1)

    @property
    def _start(self) -> History:
        return (_EDGE,) * len(next(iter(self.costs)))

    def _acceptor(self, start: _Node, steps: Iterable[_Step]) -> Fst:
        """Build an FST over pdfs. A node's history gives the biphone that enters it and loops."""
        ids, rows, finals = {start: 0}, [], {}
        for source, target, cost in steps:
            state = ids.setdefault(source, len(ids))
            if not target:
                finals[state] = cost + _LOG_2
                continue
            label = 2 * self.biphones[max(target[1][-2], SILENCE), target[1][-1]] + 1
            rows.append((state, label, label, cost + _LOG_2, ids.setdefault(target, len(ids))))
        loops = {target: label + 1 for _, label, _, _, target in rows}
        rows += [(state, label, label, _LOG_2, state) for state, label in loops.items()]
        costs = [finals.get(state, np.inf) for state in range(len(ids))]
        return Fst.from_arcs(0, costs, *np.reshape(rows, (-1, 5)).T)

    def denominator(self) -> Fst:
        """Every sequence of phones that the n-grams allow. Its labels are pdfs plus 1."""
        steps = (
            _Step((0, history), None if phone == _EDGE else (0, (*history[1:], phone)), cost)
            for history, following in self.costs.items()
            for phone, cost in following.items()
        )
        return self._acceptor((0, self._start), steps)

    def numerator(self, words: Sequence[Pronunciations]) -> Fst:
        """The paths that spell these words, at the costs that they have in the denominator."""

        def weighted(source: _Node, target: _Node | None, _: float) -> _Step:
            phone = target[1][-1] if target else _EDGE
            return _Step(source, target, self.costs.get(source[1], {}).get(phone, _UNSEEN_COST))

        start = 0, self._start
        return self._acceptor(start, (weighted(*step) for step in _steps(words, start)))

    def columns_and_roles(self) -> tuple[np.ndarray, np.ndarray]:
        columns, roles = columns_and_roles(self.num_pdfs)
        roles[columns // 2 == self.biphones[SILENCE, SILENCE]] = PAUSE
        return columns, roles

    def transducer(self, tree: Tree) -> tuple[Fst, Lookahead]:
        """Build HCL from a lexicon's tree. Silence may stand between words, at even odds."""
        graph = Transducer(tree)
        phones, first, later = tree.units, tree.first_nodes, tree.later_nodes
        inside, parents = graph.states(np.arange(len(phones))), tree.parents[later]
        pdfs = 2 * self.biphones[phones[parents], phones[later]]
        graph.arcs(inside[parents], inside[later], unit_label(pdfs), tree.outputs[later])
        graph.arcs(inside[later], inside[later], unit_label(pdfs + 1))

        # There is a root for each preceding phone, so a word's first node has several biphones.
        roots, biphones = graph.states(np.zeros(len(self.phones))), self.biphones[:, phones[first]]
        distinct, examples, ids = np.unique(biphones, return_index=True, return_inverse=True)
        nodes = np.tile(first, len(roots))[examples]
        starting = graph.states(nodes)
        entering = unit_label(2 * biphones, True), tree.outputs[first]
        graph.arcs(roots[:, None], starting[ids.reshape(biphones.shape)], *entering)
        graph.arcs(starting, starting, unit_label(2 * distinct + 1))
        graph.arcs(starting, inside[nodes])

        ends, outputs = np.append(graph.start, inside[tree.leaves]), np.append(0, tree.last_outputs)
        pause, silence = inside[0], 2 * self.biphones[SILENCE, SILENCE]
        graph.arcs(ends, roots[np.append(SILENCE, phones[tree.leaves])], 0, outputs, _LOG_2)
        graph.arcs(ends, pause, unit_label(silence), outputs, _LOG_2)
        graph.arcs(pause, pause, unit_label(silence + 1))
        graph.arcs(pause, roots[SILENCE])
        return graph.finish(roots)

    def save(self, path: Path) -> None:
        rows = [[*history, *pair] for history, row in self.costs.items() for pair in row.items()]
        stored = {"phones": self.phones, "sounds": self.biphones.tolist(), "ngrams": rows}
        files.write_text(path, json.dumps(stored, ensure_ascii=False))

    @classmethod
    def load(cls, path: Path) -> Self:
        costs: dict[History, dict[int, float]] = defaultdict(dict)
        text = files.read_text(path)
        try:
            stored = json.loads(text)
            phones, biphones = list(map(str, stored["phones"])), np.array(stored["sounds"], int)
            for *history, phone, cost in stored["ngrams"]:
                costs[tuple(history)][phone] = float(cost)
            is_square = biphones.shape == (len(phones), len(phones))
            if not is_square or not 0 <= biphones.min() <= biphones.max() < biphones.size:
                raise ValueError
        except (ValueError, KeyError, TypeError, OverflowError):
            raise DataError(f"{path} is damaged. Copy the folder again.") from None
        return cls(phones, biphones, dict(costs))


def _steps(words: Sequence[Pronunciations], start: _Node) -> Iterator[_Step]:
    """The arcs of a transcript's phone graph, with optional silences, in topological order."""
    positions = itertools.count(1)
    frontier = {start: 0.0}  # the nodes to go on from, with the costs that their next arcs take on

    def extend(nodes: Mapping[_Node, float], phone: int, cost: float, position: int) -> list[_Step]:
        return [_Step(n, (position, (*n[1][1:], phone)), nodes[n] + cost) for n in nodes]

    def targets(steps: Iterable[_Step]) -> dict[_Node, float]:
        return {step.target: 0.0 for step in steps if step.target}

    for index in range(len(words) + 1):
        prob = _SILENCE_BETWEEN_WORDS if 0 < index < len(words) else _SILENCE_AT_THE_EDGES
        yield from (steps := extend(frontier, SILENCE, -math.log(prob), next(positions)))
        frontier = dict.fromkeys(frontier, -math.log(1 - prob)) | targets(steps)
        if index == len(words):
            break
        word_end, ends = next(positions), dict[_Node, float]()
        total = math.log(sum(math.exp(-cost) for cost in words[index].values()))
        for phones, cost in words[index].items():
            nodes = {node: frontier[node] + cost + total for node in frontier}
            for count, phone in enumerate(phones, 1):
                position = word_end if count == len(phones) else next(positions)
                yield from (steps := extend(nodes, phone, 0, position))
                nodes = targets(steps)
            ends |= nodes
        frontier = ends
    yield from (_Step(node, None, cost) for node, cost in frontier.items())
