"""Spelling tokens into words and scoring those. `NgramScorer` builds and checks the arguments.

In both trees, the children of node n are `firsts[n]` to `firsts[n + 1]`, sorted by their labels.
A state is a node of the n-grams and a node of the letters, which is -1 in an unknown word.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from harken.simd import inline, kernel

_SPACE = ord(" ")


class Ngrams(NamedTuple):
    firsts: ndarray
    labels: ndarray
    log_probs: ndarray
    backoffs: ndarray
    suffixes: ndarray
    unknown: int
    end: int


class Letters(NamedTuple):
    firsts: ndarray
    labels: ndarray
    words: ndarray  # the word that a node completes, or -1
    depths: ndarray
    lookaheads: ndarray  # the best unigram log-probability at or below a node


class Spellings(NamedTuple):
    firsts: ndarray
    letters: ndarray
    end_id: int


@inline
def _child(firsts: ndarray, labels: ndarray, node: int, label: int) -> int:
    """A binary search that stops at a match, which is faster here than `lower_bound`."""
    low, high = firsts[node], firsts[node + 1]
    while low < high:
        middle = (low + high) >> 1
        if labels[middle] == label:
            return int(middle)
        low, high = (middle + 1, high) if labels[middle] < label else (low, middle)
    return -1


@inline
def next_word(ngrams: Ngrams, history: int, word: int) -> tuple[float, int]:
    """The word's log-probability after the history, and the node that it leads to."""
    total = 0.0
    while history:
        child = _child(ngrams.firsts, ngrams.labels, history, word)
        if child >= 0:
            return total + ngrams.log_probs[child], child
        total, history = total + ngrams.backoffs[history], ngrams.suffixes[history]
    return total + ngrams.log_probs[1 + word], 1 + word


@kernel
def extend(
    ngrams: Ngrams,
    letters: Letters,
    spellings: Spellings,
    weights: tuple[float, float, float],
    states: ndarray,
    tokens: ndarray,
) -> tuple[ndarray, ndarray]:
    """The gains of the (rows, count) tokens, and the states after them."""
    alpha, beta, letter_cost = weights
    gains, after = np.empty(tokens.shape), np.empty((*tokens.shape, 2), np.int64)
    for row, rank in np.ndindex(tokens.shape):
        history, node, token = states[row, 0], states[row, 1], tokens[row, rank]
        log_prob, words = -np.float64(letters.lookaheads[max(node, 0)]), 0
        first, end = spellings.firsts[token], spellings.firsts[token + 1]
        for index in range(first, end + (token == spellings.end_id)):
            letter = spellings.letters[index] if index < end else _SPACE
            is_space, parent, word = letter == _SPACE, node, -1
            if is_space:
                words, node, word = words + (node != 0), 0, letters.words[max(node, 0)]
            elif node >= 0:
                node = _child(letters.firsts, letters.labels, node, letter)
            if word < 0 and (parent > 0 if is_space else parent >= 0 > node):
                log_prob, word = log_prob - letter_cost * letters.depths[parent], ngrams.unknown
            if node < 0:
                log_prob -= letter_cost
            if word >= 0:
                score, history = next_word(ngrams, history, word)
                log_prob += score
        if token == spellings.end_id:
            log_prob += next_word(ngrams, history, ngrams.end)[0]
        gains[row, rank] = alpha * (log_prob + letters.lookaheads[max(node, 0)]) + beta * words
        after[row, rank, 0], after[row, rank, 1] = history, node
    return gains, after
