"""Interpolated, modified Kneser-Ney smoothing (Chen and Goodman, 1998)."""

import dataclasses
import logging
from array import array
from collections.abc import Callable, Iterable

import numpy as np

from harken.errors import ConfigError, DataError
from harken.text.ngrams import END, MAX_ORDER, NEVER, START, UNKNOWN, NgramModel

log = logging.getLogger(__name__)

_FALLBACK_DISCOUNTS = (0, 0.5, 1, 1.5)  # by count: 0, 1, 2, and more
START_ID, END_ID = 1, 2


def estimate_ngrams(sentences: Iterable[str], order: int = 3) -> NgramModel:
    """Estimate a modified Kneser-Ney model from sentences of space-separated words.

    `<unk>` gets the probability that smoothing leaves for an unseen word.
    """
    if not 1 <= order <= MAX_ORDER:
        raise ConfigError(f"The order is {order}. Choose one from 1 to {MAX_ORDER}.")
    words, text = _numbered(sentences)
    model = estimate_from_numbers(len(words), text, order, log.info)
    return dataclasses.replace(model, words=words)


def estimate_from_numbers(
    size: int, text: np.ndarray, order: int, report: Callable[[str], object] = log.debug
) -> NgramModel:
    """Estimate from word ids below `size`. Each sentence lies between `START_ID` and `END_ID`."""
    # For each order: the n-grams' keys, their counts, and their suffixes' indices one order down.
    keys, counts = [np.arange(size)], [np.bincount(text, minlength=size)]
    suffixes, opens_sentence = [np.zeros(size, np.int64)], keys[0] == START_ID
    counts[0][START_ID] = 0
    positions, ngram_at = np.arange(len(text)), text.astype(np.int64)  # by end position
    for _ in range(order - 1):
        if not len(positions := positions[text[positions] != END_ID] + 1):
            break
        all_keys = ngram_at[positions - 1] * size + text[positions]
        ngrams, firsts, indices, seen = np.unique(all_keys, True, True, True)
        suffixes.append(ngram_at[positions[firsts]])
        # Lower orders use continuation counts, except for n-grams that start a sentence.
        contexts = np.bincount(suffixes[-1], minlength=len(keys[-1]))
        counts[-1] = np.where(opens_sentence, counts[-1], contexts)
        ngram_at[positions], opens_sentence = indices, opens_sentence[ngrams // size]
        keys.append(ngrams)
        counts.append(seen)

    probabilities, backoffs = [np.array([1 / (size - 1)])], []
    for length, (ngrams, seen, shorter) in enumerate(zip(keys, counts, suffixes, strict=True), 1):
        histories, lower = ngrams // size, probabilities[-1]
        discounts = _discounts(seen, length, report)[np.minimum(seen, 3)]
        totals, freed = (np.bincount(histories, each, len(lower)) for each in (seen, discounts))
        backoffs.append(np.divide(freed, totals, out=np.ones(len(lower)), where=totals > 0))
        kept = (seen - discounts) / totals[histories]
        probabilities.append(kept + backoffs[-1][histories] * lower[shorter])
    ends = np.cumsum([1, *map(len, keys)]).tolist()
    log_probs = np.log(np.concatenate([[1], *probabilities[1:]]), dtype=np.float64)
    log_probs[1 + START_ID] = NEVER
    node_keys = [ngrams + size * first for ngrams, first in zip(keys, [0, *ends], strict=False)]
    return NgramModel(
        [UNKNOWN, START, END, *map(str, range(END_ID + 1, size))],
        np.concatenate([[-1], *node_keys]),
        log_probs.astype(np.float32),
        np.log(np.concatenate([[1], *backoffs[1:], np.ones(len(keys[-1]))])).astype(np.float32),
        ends,
    )


def _numbered(sentences: Iterable[str]) -> tuple[list[str], np.ndarray]:
    ids, text = {UNKNOWN: 0, START: START_ID, END: END_ID}, array("i")
    for sentence in sentences:
        words = [word for word in sentence.split() if word not in (START, END)]
        if words:
            text.extend([START_ID, *(ids.setdefault(word, len(ids)) for word in words), END_ID])
    if not text:
        raise DataError("The text has no words. Give a sentence on each line.")
    return list(ids), np.asarray(text)


def _discounts(counts: np.ndarray, order: int, report: Callable[[str], object]) -> np.ndarray:
    """Estimate the discounts for counts of 0, 1, 2 and more from the counts of counts."""
    n = np.bincount(counts[counts <= 4], minlength=5)[1:]
    if n.all():
        steps = np.arange(1, 4)
        ratio = n[0] / (n[0] + 2 * n[1])
        discounts = steps - (steps + 1) * ratio * n[1:] / n[:-1]
        if (discounts > 0).all():
            return np.append(0, discounts)
    report(f"Too little text to estimate the {order}-grams' discounts; using 0.5, 1 and 1.5")
    return np.array(_FALLBACK_DISCOUNTS)
