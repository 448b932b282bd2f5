"""Aligning letters with phones, and searching for a word's likeliest phones.

A letter stands for a chunk: no phone, one, or two. `PronunciationModel` builds the arguments.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from harken.search.ngram_kernel import Ngrams, next_word
from harken.simd import kernel

_BEAM, _WIDTH = 8.0, 12


class Entries(NamedTuple):
    """A lexicon's pronunciations, end to end.

    Attributes:
        chunks: (phones + 1, 3): at each phone, the chunks of no, one and two phones from there.
    """

    letter_firsts: ndarray
    letters: ndarray
    phone_firsts: ndarray
    chunks: ndarray


@kernel
def align(entries: Entries, probs: ndarray, counts: ndarray, aligned: ndarray) -> None:
    """One pass of expectation-maximisation over the (letters, chunks) `probs`.

    Adds to the expected `counts`. `aligned` gets each letter's chunk on its entry's best path, or
    -1 if the entry's probability underflows.
    """
    for entry in range(len(entries.letter_firsts) - 1):
        first, offset = entries.letter_firsts[entry], entries.phone_firsts[entry]
        letters = entries.letters[first : entries.letter_firsts[entry + 1]]
        phones, chunks = entries.phone_firsts[entry + 1] - offset, entries.chunks[offset:]
        best = np.zeros((len(letters) + 1, phones + 1))
        alphas, betas = best.copy(), best.copy()
        sizes = np.zeros(best.shape, np.int64)
        alphas[0, 0] = best[0, 0] = betas[-1, -1] = 1
        for i, letter in enumerate(letters):
            for phone in range(phones + 1):
                for size in range(min(3, phones - phone + 1)):
                    prob = probs[letter, chunks[phone, size]]
                    alphas[i + 1, phone + size] += alphas[i, phone] * prob
                    score = best[i, phone] * prob
                    if score > best[i + 1, phone + size]:
                        best[i + 1, phone + size], sizes[i + 1, phone + size] = score, size
        if not best[-1, -1] > 0:
            aligned[first : first + len(letters)] = -1
            continue
        reached = phones
        for i in range(len(letters) - 1, -1, -1):
            size = sizes[i + 1, reached]
            reached -= size
            aligned[first + i] = chunks[reached, size]
            for phone in range(phones + 1):
                for size in range(min(3, phones - phone + 1)):
                    cell = letters[i], chunks[phone, size]
                    tail = probs[cell] * betas[i + 1, phone + size]
                    betas[i, phone] += tail
                    counts[cell] += alphas[i, phone] * tail / alphas[-1, -1]


@kernel
def best_pairs(
    ngrams: Ngrams, start: int, firsts: ndarray, is_silent: ndarray, letters: ndarray
) -> ndarray:
    """Beam search for each letter's pair, among `firsts[letter]` to `firsts[letter + 1]`."""
    scores = np.full((len(letters) + 1, _WIDTH), -np.inf)
    histories, has_phone = np.zeros(scores.shape, np.int64), np.zeros(scores.shape, np.bool_)
    pairs, sources = histories.copy(), histories.copy()
    scores[0, 0], histories[0, 0] = 0, start
    for i, letter in enumerate(letters):
        beam, is_last = scores[i + 1], i == len(letters) - 1
        cutoff, slot = scores[i].max() - _BEAM, 0  # `slot` is the worst in `beam`
        for source in range(_WIDTH):
            if not scores[i, source] > cutoff:
                continue
            for pair in range(firsts[letter], firsts[letter + 1]):
                score, history = next_word(ngrams, histories[i, source], pair)
                any_phone = has_phone[i, source] or not is_silent[pair]
                if is_last:
                    score += next_word(ngrams, history, ngrams.end)[0] - 100 * (not any_phone)
                total = scores[i, source] + score
                if total > beam[slot]:
                    beam[slot], histories[i + 1, slot] = total, history
                    pairs[i + 1, slot], sources[i + 1, slot] = pair, source
                    has_phone[i + 1, slot] = any_phone
                    slot = beam.argmin()
    chosen, slot = np.empty(len(letters), np.int64), scores[-1].argmax()
    for i in range(len(letters), 0, -1):
        chosen[i - 1], slot = pairs[i, slot], sources[i, slot]
    return chosen
