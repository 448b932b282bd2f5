"""Grammars: of an n-gram model, or of one sentence."""

import math
from collections.abc import Sequence

import numpy as np

from harken.kaldi.fst import Fst
from harken.text.ngrams import END, NEVER, START, NgramModel


def ngram_fst(model: NgramModel, new_words: int = 0) -> Fst:
    """A state for each history that some n-gram continues. A word's label is its number plus 1.

    The `new_words` have the labels after those. Each is as likely as the mean 1-gram.
    """
    size, nodes = len(model.words), np.arange(1, len(model.keys))
    histories, words = np.divmod(model.keys[1:], size)
    is_state = np.zeros(len(model.keys), bool)
    is_state[histories] = is_state[1 + model.ids[START]] = True
    # An n-gram that nothing continues backs off at once.
    resting, on_the_way = np.arange(len(model.keys)), np.zeros(len(model.keys))
    while len(moving := np.flatnonzero(~is_state[resting])):
        on_the_way[moving] -= model.backoffs[resting[moving]]
        resting[moving] = model.suffixes[resting[moving]]
    number = np.cumsum(is_state) - 1

    finals, ends = np.full(is_state.sum(), np.inf), words == model.ids[END]
    finals[number[histories[ends]]] = -model.log_probs[1:][ends]
    said = nodes[~ends & (words != model.ids[START]) & (model.log_probs[1:] > NEVER + 1)]
    backing, at_root = nodes[is_state[1:]], np.zeros(new_words, int)
    reached = np.concatenate([said, model.suffixes[backing], at_root])
    labels = np.concatenate([words[said - 1] + 1, 0 * backing, size + 1 + np.arange(new_words)])
    log_probs = [model.log_probs[said], model.backoffs[backing], at_root - math.log(size)]
    return Fst.from_arcs(
        int(number[1 + model.ids[START]]),
        finals,
        number[np.concatenate([histories[said - 1], backing, at_root])],
        labels,
        labels,
        on_the_way[reached] - np.concatenate(log_probs),
        number[resting[reached]],
    )


def sentence_fst(labels: Sequence[int], words: Sequence[int] | None = None) -> Fst:
    """It gives the `words`, or else the labels themselves."""
    states = np.arange(len(labels) + 1)
    finals = np.where(states == len(labels), 0, np.inf)
    return Fst.from_arcs(0, finals, states[:-1], labels, words or labels, 0, states[1:])


def by_pronunciation(fst: Fst, words: np.ndarray, costs: np.ndarray) -> Fst:
    """With an arc for each of a word's pronunciations, whose number plus 1 is its input.

    Args:
        words, costs: of each pronunciation.
    """
    words, costs = np.append(0, words), np.append(0, costs).astype(np.float32)  # for backing off
    order = np.argsort(words, kind="stable").astype(np.int32)
    own = np.bincount(words, minlength=fst.arcs["olabel"].max(initial=0) + 1)
    counts = own[fst.arcs["olabel"]]
    arcs, firsts = fst.arcs.repeat(counts), np.append(0, counts.cumsum())
    starts = (own.cumsum() - own)[fst.arcs["olabel"]] - firsts[:-1]
    arcs["ilabel"] = order[starts.repeat(counts) + np.arange(len(arcs))]
    arcs["cost"] += costs[arcs["ilabel"]]
    return Fst(fst.start, fst.final_costs, firsts[fst.first_arcs], arcs)
