"""Making an n-gram model smaller, by the rise in entropy that each n-gram's loss brings.

The criterion is Stolcke's (1998), in the form that takes each n-gram alone.
"""

import numpy as np

from harken.text.ngrams import START, NgramModel, find

_LEAST_MASS = 1e-10  # rounding in a file can leave none


def prune_ngrams(model: NgramModel, most: int) -> NgramModel:
    """With at most so many n-grams, but all the 1-grams."""
    histories, words = np.divmod(model.keys, len(model.words))
    nodes = np.arange(model.ends[1], len(model.keys))
    own, rest = histories[nodes], np.exp(model.log_probs, dtype=np.float64)
    lower = np.exp(_log_probs(model, model.suffixes[own], words[nodes]))
    free, free_below = (_left_over(own, each, len(rest))[own] for each in (rest[nodes], lower))
    weight = np.log((free + rest[nodes]) / (free_below + lower))
    gains = rest[nodes] * (model.log_probs[nodes] - np.log(lower) - weight)
    gains += free * (model.backoffs[own] - weight)
    worth = np.full(len(rest), np.inf)
    worth[nodes] = np.exp(_of_sequences(model, histories)[own]) * gains
    for first, end in zip(model.ends[-2:0:-1], model.ends[:1:-1], strict=True):
        np.maximum.at(worth, histories[first:end], worth[first:end])  # a history must stay
    # Among equals the shorter come first, so no n-gram is kept without its history.
    kept = np.sort(np.argsort(-worth, kind="stable")[: max(1 + most, model.ends[1])])
    keys = np.searchsorted(kept, histories[kept]) * len(model.words) + words[kept]
    keys[0], ends = -1, np.unique(np.searchsorted(kept, model.ends)).tolist()
    backoffs = np.zeros(len(kept), np.float32)
    return _normalised(NgramModel(model.words, keys, model.log_probs[kept], backoffs, ends))


def _log_probs(model: NgramModel, histories: np.ndarray, words: np.ndarray) -> np.ndarray:
    totals, places, histories = np.zeros(len(words)), np.arange(len(words)), histories.astype(int)
    while len(places):
        found = find(model.keys, histories * len(model.words) + words[places])
        totals[places] += np.where(found < 0, model.backoffs[histories], model.log_probs[found])
        places, histories = places[found < 0], model.suffixes[histories[found < 0]].astype(int)
    return totals


def _left_over(histories: np.ndarray, probabilities: np.ndarray, size: int) -> np.ndarray:
    return np.maximum(1 - np.bincount(histories, probabilities, size), _LEAST_MASS)


def _of_sequences(model: NgramModel, histories: np.ndarray) -> np.ndarray:
    """The log-probability of all of each n-gram's words."""
    totals = model.log_probs.astype(np.float64)
    # The start is never predicted. Take it to be as common as the commonest word.
    totals[1 + model.ids[START]] = totals[1 : model.ends[1]].max()
    for first, end in zip(model.ends[1:], model.ends[2:], strict=False):
        totals[first:end] += totals[histories[first:end]]
    return totals


def _normalised(model: NgramModel) -> NgramModel:
    """With the back-off weights by which each history's probabilities add up to 1."""
    for start, first, end in zip(model.ends, model.ends[1:], model.ends[2:], strict=False):
        histories, words = np.divmod(model.keys[first:end], len(model.words))
        logs = model.log_probs[first:end], _log_probs(model, model.suffixes[histories], words)
        free, below = (_left_over(histories, np.exp(each, dtype=float), first) for each in logs)
        model.backoffs[start:first] = np.log(free / below)[start:]
    return model
