"""Aligning letters with phones, and searching for a word's likeliest phones.

A letter says a chunk: no phone, one, or two. `PronunciationModel` builds the arguments.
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
def align(entries: Entries, chances: ndarray, counts: ndarray, said: ndarray) -> None:
    """One pass of expectation-maximisation over the (letters, chunks) `chances`.

    Adds the expected `counts`. Each letter gets the chunk that it has `said` on its entry's best
    path, or -1 if there is none.
    """
    for entry in range(len(entries.letter_firsts) - 1):
        first, offset = entries.letter_firsts[entry], entries.phone_firsts[entry]
        letters = entries.letters[first : entries.letter_firsts[entry + 1]]
        phones, chunks = entries.phone_firsts[entry + 1] - offset, entries.chunks[offset:]
        best = np.zeros((len(letters) + 1, phones + 1))
        before, after = best.copy(), best.copy()
        sizes = np.zeros(best.shape, np.int64)
        before[0, 0] = best[0, 0] = after[-1, -1] = 1
        for at, letter in enumerate(letters):
            for phone in range(phones + 1):
                for size in range(min(3, phones - phone + 1)):
                    chance = chances[letter, chunks[phone, size]]
                    before[at + 1, phone + size] += before[at, phone] * chance
                    own = best[at, phone] * chance
                    if own > best[at + 1, phone + size]:
                        best[at + 1, phone + size], sizes[at + 1, phone + size] = own, size
        if not best[-1, -1] > 0:
            said[first : first + len(letters)] = -1
            continue
        reached = phones
        for at in range(len(letters) - 1, -1, -1):
            size = sizes[at + 1, reached]
            reached -= size
            said[first + at] = chunks[reached, size]
            for phone in range(phones + 1):
                for size in range(min(3, phones - phone + 1)):
                    cell = letters[at], chunks[phone, size]
                    onwards = chances[cell] * after[at + 1, phone + size]
                    after[at, phone] += onwards
                    counts[cell] += before[at, phone] * onwards / before[-1, -1]


@kernel
def likeliest(
    ngrams: Ngrams, start: int, firsts: ndarray, is_silent: ndarray, letters: ndarray
) -> ndarray:
    """For each letter, one of the pairs `firsts[letter]` to `firsts[letter + 1]`."""
    scores = np.full((len(letters) + 1, _WIDTH), -np.inf)
    histories, is_heard = np.zeros(scores.shape, np.int64), np.zeros(scores.shape, np.bool_)
    pairs, sources = histories.copy(), histories.copy()
    scores[0, 0], histories[0, 0] = 0, start
    for at, letter in enumerate(letters):
        later, is_last = scores[at + 1], at == len(letters) - 1
        for source in np.flatnonzero(scores[at] > scores[at].max() - _BEAM):
            for pair in range(firsts[letter], firsts[letter + 1]):
                score, history = next_word(ngrams, histories[at, source], pair)
                heard = is_heard[at, source] or not is_silent[pair]
                if is_last:
                    score += next_word(ngrams, history, ngrams.end)[0] - 100 * (not heard)
                total, place = scores[at, source] + score, later.argmin()
                if total > later[place]:
                    later[place], histories[at + 1, place] = total, history
                    pairs[at + 1, place], sources[at + 1, place] = pair, source
                    is_heard[at + 1, place] = heard
    chosen, place = np.empty(len(letters), np.int64), scores[-1].argmax()
    for at in range(len(letters), 0, -1):
        chosen[at - 1], place = pairs[at, place], sources[at, place]
    return chosen
