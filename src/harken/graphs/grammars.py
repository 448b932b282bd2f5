"""Grammars (Kaldi's G) for an n-gram model or for one sentence."""

import math
from collections.abc import Sequence

import numpy as np

from harken.kaldi.fst import Fst
from harken.text.ngrams import END, NEVER, START, NgramModel


def ngram_fst(model: NgramModel, new_words: int = 0) -> Fst:
    """An FST with a state for each history that an n-gram continues. Labels are word ids plus 1.

    The `new_words` have the labels after those. Each is as likely as the mean 1-gram.
    """
    size, nodes = len(model.words), np.arange(1, len(model.keys))
    histories, words = np.divmod(model.keys[1:], size)
    is_state = np.zeros(len(model.keys), bool)
    is_state[histories] = is_state[1 + model.ids[START]] = True
    # An n-gram that nothing continues backs off at once.
    settled, backoff_costs = np.arange(len(model.keys)), np.zeros(len(model.keys))
    while len(moving := np.flatnonzero(~is_state[settled])):
        backoff_costs[moving] -= model.backoffs[settled[moving]]
        settled[moving] = model.suffixes[settled[moving]]
    state_ids = np.cumsum(is_state) - 1

    finals, ends = np.full(is_state.sum(), np.inf), words == model.ids[END]
    finals[state_ids[histories[ends]]] = -model.log_probs[1:][ends]
    word_arcs = nodes[~ends & (words != model.ids[START]) & (model.log_probs[1:] > NEVER + 1)]
    backoff_arcs, at_root = nodes[is_state[1:]], np.zeros(new_words, int)
    reached = np.concatenate([word_arcs, model.suffixes[backoff_arcs], at_root])
    new_labels = size + 1 + np.arange(new_words)
    labels = np.concatenate([words[word_arcs - 1] + 1, np.zeros_like(backoff_arcs), new_labels])
    log_probs = [model.log_probs[word_arcs], model.backoffs[backoff_arcs], at_root - math.log(size)]
    sources = state_ids[np.concatenate([histories[word_arcs - 1], backoff_arcs, at_root])]
    costs = backoff_costs[reached] - np.concatenate(log_probs)
    start = int(state_ids[1 + model.ids[START]])
    return Fst.from_arcs(start, finals, sources, labels, labels, costs, state_ids[settled[reached]])


def sentence_fst(labels: Sequence[int], words: Sequence[int] | None = None) -> Fst:
    """A linear FST that reads `labels` and outputs `words`, or else the labels themselves."""
    states = np.arange(len(labels) + 1)
    finals = np.where(states == len(labels), 0, np.inf)
    return Fst.from_arcs(0, finals, states[:-1], labels, words or labels, 0, states[1:])


def by_pronunciation(fst: Fst, words: np.ndarray, costs: np.ndarray) -> Fst:
    """Repeat each arc for each pronunciation of its word, whose index plus 1 becomes the input.

    `words` and `costs` have the word and the cost of each pronunciation.
    """
    words, costs = np.append(0, words), np.append(0, costs).astype(np.float32)  # for backing off
    order = np.argsort(words, kind="stable").astype(np.int32)
    per_word = np.bincount(words, minlength=fst.arcs["olabel"].max(initial=0) + 1)
    counts = per_word[fst.arcs["olabel"]]
    arcs, firsts = fst.arcs.repeat(counts), np.append(0, counts.cumsum())
    starts = (per_word.cumsum() - per_word)[fst.arcs["olabel"]] - firsts[:-1]
    arcs["ilabel"] = order[starts.repeat(counts) + np.arange(len(arcs))]
    arcs["cost"] += costs[arcs["ilabel"]]
    return Fst(fst.start, fst.final_costs, firsts[fst.first_arcs], arcs)
