"""An n-gram model of words, scoring any kind of token by the characters that it spells."""

import copy
import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from harken.search import ngram_kernel
from harken.text.ngrams import END, START, NgramModel
from harken.text.tokenizer import Tokenizer


class NgramScorer:
    """A `TextScorer`. A whole text gains `alpha` times its log-probability, and `beta` a word.

    An unfinished word is charged as the likeliest that it could become. An unknown word is charged
    as `<unk>` and for each of its characters, or two words would cost less when run together. If
    all the words are single characters, each character is a word.

    Args:
        words: the model's words that the tokens can spell.
    """

    def __init__(self, model: NgramModel, tokenizer: Tokenizer, words: Sequence[str]) -> None:
        self.end_id, self._alpha, self._beta = tokenizer.end_id, 1.0, 0.0
        self._known, spellings = set(words), tokenizer.spellings
        spells_words = tokenizer.units != "words"
        self._is_by_character = spells_words and set(map(len, model.vocabulary)) == {1}
        if self._is_by_character:
            spellings = [" ".join(spelling) + " " for spelling in spellings]
        self._letter_cost = math.log(len(set("".join(words))) + 1) if spells_words else 0.0
        self._start = 1 + model.ids[START]
        self._ngrams = flat_ngrams(model)
        self._letters = _letter_tree(model, words)
        self._spellings = ngram_kernel.Spellings(
            np.cumsum([0, *map(len, spellings)]),
            np.array([*map(ord, "".join(spellings))], np.int32),
            self.end_id,
        )

    def weighted(self, alpha: float, beta: float) -> Self:
        scorer = copy.copy(self)
        scorer._alpha, scorer._beta = float(alpha), float(beta)
        return scorer

    def spelling_cost(self, phrase: str) -> float:
        """The total cost of the characters of the phrase's unknown words."""
        words = phrase.replace(" ", "") if self._is_by_character else phrase.split()
        letters = sum(len(word) for word in words if word not in self._known)
        return self._alpha * self._letter_cost * letters

    def init(self, rows: int) -> np.ndarray:
        return np.full((rows, 2), (self._start, 0), np.int64)

    def gains(self, state: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return self._extend(state, tokens)[0]

    def advance(self, state: np.ndarray, rows: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        return self._extend(state[rows], tokens[:, None])[1].reshape(-1, 2)

    def _extend(self, state: np.ndarray, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tokens = np.array(tokens, np.int64, order="C")
        if len(tokens) != len(state) or tokens.view(np.uint64).max() >= len(self._spellings[0]) - 1:
            raise ValueError("the tokens do not fit the state or the tokenizer")
        weights = self._alpha, self._beta, self._letter_cost
        return ngram_kernel.extend(
            self._ngrams, self._letters, self._spellings, weights, state, tokens
        )


def flat_ngrams(model: NgramModel) -> ngram_kernel.Ngrams:
    histories, words = np.divmod(model.keys, len(model.words))
    firsts = np.append(0, np.bincount(histories[1:], minlength=len(histories)).cumsum()) + 1
    arrays = firsts, words.astype(np.int32), model.log_probs, model.backoffs, model.suffixes
    return ngram_kernel.Ngrams(*arrays, model.unknown_id, model.ids[END])


def _letter_tree(model: NgramModel, words: Sequence[str]) -> ngram_kernel.Letters:
    prefixes = sorted({"", *(word[:n] for word in words for n in range(1, len(word) + 1))})
    prefixes.sort(key=len)
    nodes = {prefix: node for node, prefix in enumerate(prefixes)}
    parents = np.array([-1, *(nodes[prefix[:-1]] for prefix in prefixes[1:])])
    word_at, depths = np.full(len(nodes), -1, np.int32), np.array([*map(len, prefixes)], np.int32)
    word_at[[nodes[word] for word in words]] = [model.ids[word] for word in words]
    lookaheads = np.where(word_at < 0, -np.inf, model.log_probs[1 + word_at]).astype(np.float32)
    levels = np.searchsorted(depths, np.arange(1, depths[-1] + 2))
    for first, end in zip(levels[-2::-1], levels[:0:-1], strict=True):
        np.maximum.at(lookaheads, parents[first:end], lookaheads[first:end])
    lookaheads[0] = 0
    letters = np.array([ord(prefix[-1:] or " ") for prefix in prefixes], np.int32)
    firsts = np.searchsorted(parents, np.arange(len(nodes) + 1))
    return ngram_kernel.Letters(firsts, letters, word_at, depths, lookaheads)
