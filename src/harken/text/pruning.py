"""Entropy pruning of n-gram models.

The criterion is Stolcke's (1998), in the form that takes each n-gram alone.
"""

import numpy as np

from harken.text.ngrams import START, NgramModel, find

_MIN_MASS = 1e-10  # rounding in a file can leave none


def prune_ngrams(model: NgramModel, max_ngrams: int) -> NgramModel:
    """Keep at most `max_ngrams` n-grams, but always all the 1-grams."""
    histories, words = np.divmod(model.keys, len(model.words))
    nodes = np.arange(model.ends[1], len(model.keys))
    parents, probs = histories[nodes], np.exp(model.log_probs, dtype=np.float64)
    lower = np.exp(_log_probs(model, model.suffixes[parents], words[nodes]))
    spare = _left_over(parents, probs[nodes], len(probs))[parents]
    spare_lower = _left_over(parents, lower, len(probs))[parents]
    weight = np.log((spare + probs[nodes]) / (spare_lower + lower))
    gains = probs[nodes] * (model.log_probs[nodes] - np.log(lower) - weight)
    gains += spare * (model.backoffs[parents] - weight)
    value = np.full(len(probs), np.inf)
    value[nodes] = np.exp(_joint_log_probs(model, histories)[parents]) * gains
    for first, end in zip(model.ends[-2:0:-1], model.ends[:1:-1], strict=True):
        np.maximum.at(value, histories[first:end], value[first:end])  # a history must stay
    # Among equals the shorter come first, so no n-gram is kept without its history.
    kept = np.sort(np.argsort(-value, kind="stable")[: max(1 + max_ngrams, model.ends[1])])
    keys = np.searchsorted(kept, histories[kept]) * len(model.words) + words[kept]
    keys[0], ends = -1, np.unique(np.searchsorted(kept, model.ends)).tolist()
    backoffs = np.zeros(len(kept), np.float32)
    return _normalised(NgramModel(model.words, keys, model.log_probs[kept], backoffs, ends))


def _log_probs(model: NgramModel, histories: np.ndarray, words: np.ndarray) -> np.ndarray:
    totals, pending, histories = np.zeros(len(words)), np.arange(len(words)), histories.astype(int)
    while len(pending):
        nodes = find(model.keys, histories * len(model.words) + words[pending])
        totals[pending] += np.where(nodes < 0, model.backoffs[histories], model.log_probs[nodes])
        pending, histories = pending[nodes < 0], model.suffixes[histories[nodes < 0]].astype(int)
    return totals


def _left_over(histories: np.ndarray, probabilities: np.ndarray, size: int) -> np.ndarray:
    return np.maximum(1 - np.bincount(histories, probabilities, size), _MIN_MASS)


def _joint_log_probs(model: NgramModel, histories: np.ndarray) -> np.ndarray:
    """Return the log-probability of each n-gram's whole word sequence."""
    totals = model.log_probs.astype(np.float64)
    # The start is never predicted. Take it to be as common as the commonest word.
    totals[1 + model.ids[START]] = totals[1 : model.ends[1]].max()
    for first, end in zip(model.ends[1:], model.ends[2:], strict=False):
        totals[first:end] += totals[histories[first:end]]
    return totals


def _normalised(model: NgramModel) -> NgramModel:
    """Set the back-off weights so that each history's probabilities add up to 1."""
    for start, first, end in zip(model.ends, model.ends[1:], model.ends[2:], strict=False):
        histories, words = np.divmod(model.keys[first:end], len(model.words))
        logs = model.log_probs[first:end], _log_probs(model, model.suffixes[histories], words)
        free, below = (_left_over(histories, np.exp(each, dtype=float), first) for each in logs)
        model.backoffs[start:first] = np.log(free / below)[start:]
    return model
