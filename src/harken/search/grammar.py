"""The grammar and the look-ahead tables that on-the-fly composition needs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from harken.errors import DataError

if TYPE_CHECKING:
    from harken.kaldi.fst import Fst

MAX_BACKOFFS = 20  # in a row; a longer chain counts as a loop
_MIN_COST = -20  # in `masses`, so that one extreme cost does not swamp the sums after it


class Grammar(NamedTuple):
    """A transducer from a lexicon's labels to words, usually an n-gram model (Kaldi's G).

    Attributes:
        firsts: state s has the arcs `firsts[s]` to `firsts[s + 1]`, sorted by their labels.
        labels, words, costs, targets: one for each arc. An arc with the label 0 backs off.
        masses: (arcs + 1,): the running sum of the arcs' probabilities.
    """

    start: int
    final_costs: np.ndarray
    firsts: np.ndarray
    labels: np.ndarray
    words: np.ndarray
    costs: np.ndarray
    targets: np.ndarray
    masses: np.ndarray

    @classmethod
    def of(cls, fst: "Fst") -> Self:
        order = np.argsort(fst.sources << 32 | fst.arcs["ilabel"], kind="stable")
        fields = "ilabel", "olabel", "cost", "next_state"
        labels, words, costs, targets = (fst.arcs[field][order] for field in fields)
        masses = np.append(0, np.exp(-costs.clip(min=_MIN_COST), dtype=np.float64).cumsum())
        finals, firsts = fst.final_costs.astype(np.float32), fst.first_arcs.astype(np.int64)
        return cls(int(fst.start), finals, firsts, labels, words, costs, targets, masses)

    def check(self, words: Sequence[str], name: str) -> None:
        """Raise `DataError` unless the arrays are safe for the kernels, which check nothing."""
        states, arcs = len(self.final_costs), len(self.labels)
        if not (
            0 <= self.start < states == len(self.firsts) - 1
            and (self.firsts[0], self.firsts[-1]) == (0, arcs)
            and np.diff(self.firsts).min() >= 0
            and 0 <= self.targets.min(initial=0) <= self.targets.max(initial=0) < states
            and min(self.labels.min(initial=0), self.words.min(initial=0)) >= 0
            and self.costs.min(initial=0) > -np.inf
            and self.final_costs.min() > -np.inf
        ):
            raise DataError(f"{name} is empty or damaged. Copy or make it again.")
        epsilons = np.flatnonzero(self.labels == 0)
        sources = np.searchsorted(self.firsts, epsilons, "right") - 1
        targets = self.targets[epsilons]
        for _ in range(MAX_BACKOFFS):
            is_chained = np.isin(sources, targets, kind="table")
            sources, targets = sources[is_chained], targets[is_chained]
        if len(sources):
            raise DataError(f"{name} backs off in a loop. Copy or make it again.")
        if (word := self.words.max(initial=0)) >= len(words):
            raise DataError(
                f"{name} has the word {word}, which the list of words lacks. Use the words.txt "
                "that was made with this graph."
            )


class Lookahead(NamedTuple):
    """The labels that each state of a lexicon may output next.

    Attributes:
        firsts: state s has `ranges[firsts[s] : firsts[s + 1]]`.
        ranges: (count, 2) int32: half-open ranges of labels, sorted within each state.
        sizes: the number of labels in each state's ranges.
        end_label: the label that stands for reaching a final state.
    """

    firsts: np.ndarray
    ranges: np.ndarray
    sizes: np.ndarray
    end_label: int

    @classmethod
    def of(cls, firsts: np.ndarray, ranges: np.ndarray, end_label: int) -> Self:
        sizes = np.diff(np.append(0, (ranges[:, 1] - ranges[:, 0]).cumsum())[firsts])
        return cls(firsts.astype(np.int64), ranges.astype(np.int32), sizes, int(end_label))


# For a grammar that never backs off, such as one sentence.
NO_LOOKAHEAD = Lookahead.of(np.zeros(1, int), np.zeros((0, 2), int), 0)
