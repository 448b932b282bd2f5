"""The graphs of LF-MMI from a flat start (Hadian and others, 2018): no alignments and no tree.

A phone in its context is a sound. Sound k has pdf 2k for its first frame and 2k + 1 for any others.
"""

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

SILENCE, _EDGE = 0, -1  # the second stands before an utterance's phones and after them
_SILENCE_BETWEEN_WORDS, _SILENCE_AT_THE_EDGES = 0.2, 0.8
_HALF = math.log(2)  # the cost of staying in a phone, and of leaving it
_UNSEEN_COST = 12

History = tuple[int, ...]
_Node = tuple[int, History]  # a place in a transcript, with the phones before it


class _Step(NamedTuple):
    source: _Node
    target: _Node | None  # None ends the utterance
    cost: float


@dataclass(frozen=True, eq=False)
class PhoneModel:
    """The phones, their sounds, and their n-gram model, which is not smoothed.

    Attributes:
        phones: the first is silence.
        sounds: (left phone, phone). An utterance starts as if after silence.
        costs: of each phone, or of the end, after each history. Histories have two phones or more.
    """

    phones: list[str]
    sounds: np.ndarray
    costs: dict[History, dict[int, float]]

    @classmethod
    def estimate(
        cls,
        phones: list[str],
        transcripts: Iterable[Sequence[Pronunciations]],
        order: int,
        least_count: float,
    ) -> Self:
        """From the expected counts over all pronunciations and silences.

        A pair of phones with at least `least_count` is a sound. The rest share their last phone's.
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
        is_own = (pairs >= least_count) & (np.arange(len(phones)) != SILENCE)
        # Where the pairs that are left are too rare to learn from, they join the commonest.
        keys = np.where(is_own, np.arange(len(phones))[:, None], -1)
        is_starved = (pairs * ~is_own).sum(0) < least_count
        keys = np.where(~is_own & is_starved & is_own.any(0), pairs.argmax(0), keys)
        _, sounds = np.unique(
            keys + (len(phones) + 1) * np.arange(len(phones)), return_inverse=True
        )
        costs = {
            history: {phone: math.log(sum(own.values()) / own[phone]) for phone in own}
            for history, own in counts.items()
        }
        return cls(phones, sounds.reshape(keys.shape), costs)

    @property
    def num_pdfs(self) -> int:
        return 2 * (int(self.sounds.max()) + 1)

    @property
    def _start(self) -> History:
        return (_EDGE,) * len(next(iter(self.costs)))

    def _acceptor(self, start: _Node, steps: Iterable[_Step]) -> Fst:
        """A node's history says which sound leads to it and repeats on it."""
        numbers, rows, finals = {start: 0}, [], {}
        for source, target, cost in steps:
            state = numbers.setdefault(source, len(numbers))
            if not target:
                finals[state] = cost + _HALF
                continue
            label = 2 * self.sounds[max(target[1][-2], SILENCE), target[1][-1]] + 1
            rows.append(
                (state, label, label, cost + _HALF, numbers.setdefault(target, len(numbers)))
            )
        loops = {target: label + 1 for _, label, _, _, target in rows}
        rows += [(state, label, label, _HALF, state) for state, label in loops.items()]
        costs = [finals.get(state, np.inf) for state in range(len(numbers))]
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
        """The paths that say these words, at the costs that they have in the denominator."""

        def weighted(source: _Node, target: _Node | None, _: float) -> _Step:
            phone = target[1][-1] if target else _EDGE
            return _Step(source, target, self.costs.get(source[1], {}).get(phone, _UNSEEN_COST))

        start = 0, self._start
        return self._acceptor(start, (weighted(*step) for step in _steps(words, start)))

    def columns_and_roles(self) -> tuple[np.ndarray, np.ndarray]:
        columns, roles = columns_and_roles(self.num_pdfs)
        roles[columns // 2 == self.sounds[SILENCE, SILENCE]] = PAUSE
        return columns, roles

    def transducer(self, tree: Tree) -> tuple[Fst, Lookahead]:
        """Silence may stand between any two words, at even odds."""
        graph, phones, first, later = (
            Transducer(tree),
            tree.units,
            tree.first_nodes,
            tree.later_nodes,
        )
        inside = graph.states(np.arange(len(phones)))
        pdfs = 2 * self.sounds[phones[tree.parents[later]], phones[later]]
        graph.arcs(
            inside[tree.parents[later]], inside[later], unit_label(pdfs), tree.outputs[later]
        )
        graph.arcs(inside[later], inside[later], unit_label(pdfs + 1))

        # A word starts from the root of the phone before it, so its first node has several sounds.
        roots, sounds = graph.states(np.zeros(len(self.phones))), self.sounds[:, phones[first]]
        different, examples, numbers = np.unique(sounds, True, True)
        nodes = np.tile(first, len(roots))[examples]
        starting = graph.states(nodes)
        entering = unit_label(2 * sounds, True), tree.outputs[first]
        graph.arcs(roots[:, None], starting[numbers.reshape(sounds.shape)], *entering)
        graph.arcs(starting, starting, unit_label(2 * different + 1))
        graph.arcs(starting, inside[nodes])

        ends, outputs = np.append(graph.start, inside[tree.leaves]), np.append(0, tree.last_outputs)
        pause, silence = inside[0], 2 * self.sounds[SILENCE, SILENCE]
        graph.arcs(ends, roots[np.append(SILENCE, phones[tree.leaves])], 0, outputs, _HALF)
        graph.arcs(ends, pause, unit_label(silence), outputs, _HALF)
        graph.arcs(pause, pause, unit_label(silence + 1))
        graph.arcs(pause, roots[SILENCE])
        return graph.finish(roots)

    def save(self, path: Path) -> None:
        rows = [
            [*history, phone, own[phone]] for history, own in self.costs.items() for phone in own
        ]
        stored = {"phones": self.phones, "sounds": self.sounds.tolist(), "ngrams": rows}
        files.write_text(path, json.dumps(stored, ensure_ascii=False))

    @classmethod
    def load(cls, path: Path) -> Self:
        costs: dict[History, dict[int, float]] = defaultdict(dict)
        text = files.read_text(path)
        try:
            stored = json.loads(text)
            phones, sounds = list(map(str, stored["phones"])), np.array(stored["sounds"], int)
            for *history, phone, cost in stored["ngrams"]:
                costs[tuple(history)][phone] = float(cost)
            if (
                sounds.shape != (len(phones),) * 2
                or not 0 <= sounds.min() <= sounds.max() < sounds.size
            ):
                raise ValueError
        except (ValueError, KeyError, TypeError, OverflowError):
            raise DataError(f"{path} is damaged. Copy the folder again.") from None
        return cls(phones, sounds, dict(costs))


def _steps(words: Sequence[Pronunciations], start: _Node) -> Iterator[_Step]:
    """Each way to add a phone, with its cost. The steps from a node follow those into it."""
    places, frontier = 0, {start: 0.0}

    def extend(nodes: Mapping[_Node, float], phone: int, cost: float, place: int) -> list[_Step]:
        return [
            _Step(node, (place, (*node[1][1:], phone)), own + cost) for node, own in nodes.items()
        ]

    def targets(steps: Iterable[_Step]) -> dict[_Node, float]:
        return {step.target: 0.0 for step in steps if step.target}

    for number in range(len(words) + 1):
        chance = _SILENCE_BETWEEN_WORDS if 0 < number < len(words) else _SILENCE_AT_THE_EDGES
        yield from (steps := extend(frontier, SILENCE, -math.log(chance), places := places + 1))
        frontier = dict.fromkeys(frontier, -math.log(1 - chance)) | targets(steps)
        if number == len(words):
            yield from (_Step(node, None, cost) for node, cost in frontier.items())
            return
        end, ends = (places := places + 1), dict[_Node, float]()
        total = math.log(sum(math.exp(-cost) for cost in words[number].values()))
        for phones, cost in words[number].items():
            nodes = {node: own + cost + total for node, own in frontier.items()}
            for at, phone in enumerate(phones, 1):
                yield from (
                    steps := extend(nodes, phone, 0, end if at == len(phones) else places + at)
                )
                nodes = targets(steps)
            places, ends = places + len(phones), ends | nodes
        frontier = ends
