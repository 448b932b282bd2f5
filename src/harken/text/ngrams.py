"""A back-off n-gram model, as a tree in flat arrays."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
NEVER = -99 * math.log(10)  # the log-probability that ARPA files give to the impossible
MAX_ORDER = 10


@dataclass(frozen=True, eq=False)
class NgramModel:
    """Node 0 is the empty history, node 1 + w is word w, and the longer n-grams follow by order.

    Attributes:
        words: with `START`, `END` and `UNKNOWN`, the last perhaps in capitals.
        keys: sorted. A node's is its history's node times the number of words, plus its last word.
        log_probs, backoffs: natural logarithms.
        ends: for each order from 0, the node after its last.
    """

    words: list[str]
    keys: np.ndarray
    log_probs: np.ndarray
    backoffs: np.ndarray
    ends: list[int]

    @property
    def order(self) -> int:
        return len(self.ends) - 1

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        """Of two words with the same form, the likelier."""
        order = np.argsort(self.log_probs[1 : 1 + len(self.words)], kind="stable").tolist()
        return {self.words[id]: id for id in order}

    @property
    def unknown_id(self) -> int:
        return self.ids.get(UNKNOWN, self.ids.get(UNKNOWN.upper(), -1))

    @property
    def real_words(self) -> list[str]:
        return [word for word in self.words if word.lower() not in (START, END, UNKNOWN)]

    @functools.cached_property
    def suffixes(self) -> np.ndarray:
        """Where each node backs off to: the longest n-gram that it ends with."""
        suffixes = np.zeros(len(self.keys), np.int32)
        for first, end in zip(self.ends[1:], self.ends[2:], strict=False):
            nodes = np.arange(first, end)
            histories, words = np.divmod(self.keys[nodes], len(self.words))
            while len(nodes):
                histories = suffixes[histories].astype(np.int64)
                suffixes[nodes] = found = find(self.keys, histories * len(self.words) + words)
                nodes, histories, words = nodes[found < 0], histories[found < 0], words[found < 0]
        return suffixes

    def recased(self, can_write: Callable[[str], bool]) -> "NgramModel":
        """With each word in a letter case that passes. Two words may then have the same form."""

        def written(word: str) -> str:
            forms = (
                () if word.lower() in (START, END, UNKNOWN) else (word, word.upper(), word.lower())
            )
            return next(filter(can_write, forms), word)

        return replace(self, words=[*map(written, self.words)]).with_suffixes(self.suffixes)

    def with_suffixes(self, suffixes: np.ndarray) -> "NgramModel":
        """Where they are known already."""
        vars(self)["suffixes"] = suffixes
        return self

    def log_prob(self, sentence: Iterable[str]) -> float:
        """The natural logarithm of the probability of these words, and of their ending there."""
        total, node = 0.0, 1 + self.ids[START]
        for word in (*sentence, END):
            id = self.ids.get(word, self.unknown_id)
            while (child := int(find(self.keys, np.int64(node * len(self.words) + id)))) < 0:
                total += float(self.backoffs[node])
                node = int(self.suffixes[node])
            total, node = total + float(self.log_probs[child]), child
        return total


def find(keys: np.ndarray, wanted: np.ndarray | np.int64) -> np.ndarray:
    """The places in the sorted `keys`, or -1."""
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1)
