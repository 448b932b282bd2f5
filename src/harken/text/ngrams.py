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
    """A back-off n-gram language model, from `estimate_ngrams` or `read_arpa`.

    It is a tree. Node 0 is the empty history, node 1 + w is word w, and higher orders follow.

    Attributes:
        words: the vocabulary, with `<s>`, `</s>` and `<unk>` (perhaps in capitals).
        keys: for each node, its history's node * len(words) + its last word; sorted.
        log_probs, backoffs: natural logarithms, for each node.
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
        """The id of each word. Of two words with the same form, the likelier wins."""
        order = np.argsort(self.log_probs[1 : 1 + len(self.words)], kind="stable").tolist()
        return {self.words[id]: id for id in order}

    @property
    def unknown_id(self) -> int:
        return self.ids.get(UNKNOWN, self.ids.get(UNKNOWN.upper(), -1))

    @property
    def vocabulary(self) -> list[str]:
        return [word for word in self.words if word.lower() not in (START, END, UNKNOWN)]

    @functools.cached_property
    def suffixes(self) -> np.ndarray:
        """The node that each node backs off to: its longest proper suffix in the model."""
        suffixes = np.zeros(len(self.keys), np.int32)
        for first, end in zip(self.ends[1:], self.ends[2:], strict=False):
            nodes = np.arange(first, end)
            histories, words = np.divmod(self.keys[nodes], len(self.words))
            while len(nodes):
                histories = suffixes[histories].astype(np.int64)
                suffixes[nodes] = matches = find(self.keys, histories * len(self.words) + words)
                nodes, histories, words = (each[matches < 0] for each in (nodes, histories, words))
        return suffixes

    def recased(self, can_write: Callable[[str], bool]) -> "NgramModel":
        """Put each word in a case that `can_write` accepts. Two words may then coincide."""

        def written(word: str) -> str:
            if word.lower() in (START, END, UNKNOWN):
                return word
            return next(filter(can_write, (word, word.upper(), word.lower())), word)

        return replace(self, words=[*map(written, self.words)]).with_suffixes(self.suffixes)

    def with_suffixes(self, suffixes: np.ndarray) -> "NgramModel":
        """Set `suffixes` to values that are already known, and return the model."""
        vars(self)["suffixes"] = suffixes
        return self

    def log_prob(self, sentence: Iterable[str]) -> float:
        """Return the natural log-probability of a list of words, including the sentence's end."""
        total, node = 0.0, 1 + self.ids[START]
        for word in (*sentence, END):
            id = self.ids.get(word, self.unknown_id)
            while (child := int(find(self.keys, np.int64(node * len(self.words) + id)))) < 0:
                total += float(self.backoffs[node])
                node = int(self.suffixes[node])
            total, node = total + float(self.log_probs[child]), child
        return total


def find(keys: np.ndarray, wanted: np.ndarray | np.int64) -> np.ndarray:
    """Return the indices of `wanted` in the sorted `keys`, with -1 where it is absent."""
    indices = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[indices] == wanted, indices, -1)
