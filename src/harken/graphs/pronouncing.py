"""Grapheme-to-phoneme conversion, trained on a lexicon (after Bisani and Ney, 2008).

Each letter is paired with a chunk of up to two phones, and an n-gram model of those pairs scores a
new word's pronunciations. Words are read backwards, since in English the ending decides more.
"""

import functools
import itertools
import unicodedata

import numpy as np

from harken.files.array_cache import Arrays, cached_arrays, pack_words, unpack_words
from harken.text.kneser_ney import END_ID, START_ID, estimate_from_numbers
from harken.text.lexicon import Lexicon, is_marker

_ORDER, _PASSES = 7, 6
_INITIAL_PROBS = 0.3, 1, 0.03  # of a letter's having no phone, one, or two
_MAX_LETTERS = 60  # in a word
_MAX_CELLS = 2**25  # in the table of letters by chunks
_FIRST_PAIR = END_ID + 1
_NGRAM_ARRAYS = "firsts", "labels", "log_probs", "backoffs", "suffixes"


def _letters_of(word: str) -> str:
    """The letters in reverse order, with accents and Korean syllables decomposed."""
    return unicodedata.normalize("NFD", word.lower())[::-1]


class PronunciationModel:
    """Guesses pronunciations. It is trained, or read from the cache, at the first guess."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    @functools.cached_property
    def _trained(self) -> tuple[Arrays, dict[str, int], list[str]]:
        lexicon = self._lexicon
        arrays = cached_arrays("pronunciations", lexicon, lambda: _train(_examples(lexicon)))
        letters = {chr(code): id for id, code in enumerate(arrays["letters"].tolist())}
        return arrays, letters, unpack_words(arrays["phones"])

    def guess(self, word: str) -> tuple[str, ...] | None:
        """The word's phones, or None if it has a digit or a letter that the lexicon lacks."""
        from harken.graphs.pronouncing_kernel import best_pairs  # loads Numba
        from harken.search.ngram_kernel import Ngrams

        arrays, ids, phones = self._trained
        letters = [each for each in _letters_of(word) if each in ids or each.isalnum()]
        if len(letters) > _MAX_LETTERS or not ids.keys() >= set(letters):
            return None
        if not any(each.isalnum() for each in letters):
            return None
        ngrams = Ngrams(**{name: arrays[name] for name in _NGRAM_ARRAYS}, unknown=0, end=END_ID)
        letter_ids, pair_phones = np.array([ids[each] for each in letters]), arrays["said"]
        is_silent = pair_phones[:, 0] < 0
        pairs = best_pairs(ngrams, 1 + START_ID, arrays["pair_firsts"], is_silent, letter_ids)
        return tuple(phones[id] for id in pair_phones[pairs].ravel()[::-1] if id >= 0) or None


def _examples(lexicon: Lexicon) -> list[tuple[str, tuple[str, ...]]]:
    """The letters and phones, both reversed, of the entries that are read letter by letter."""
    return [
        (letters, pron[::-1])
        for word, prons in lexicon.items()
        for pron in prons
        if len(letters := _letters_of(word)) <= _MAX_LETTERS and not is_marker(word)
        if len(pron) <= 2 * len(letters) and not any(map(str.isdigit, word))
    ]


def _train(examples: list[tuple[str, tuple[str, ...]]]) -> Arrays:
    from harken.graphs import pronouncing_kernel as kernel  # loads Numba
    from harken.search.ngram_scorer import flat_ngrams

    words, prons = [word for word, _ in examples], [pron for _, pron in examples]
    phones = sorted({phone for pron in prons for phone in pron})
    ids = {phone: id for id, phone in enumerate(phones, 1)}
    codes, letters = np.unique([*map(ord, "".join(words))], return_inverse=True)
    # A chunk's key has a digit in this base for each of its two phones, or 0 where it has none.
    base = len(phones) + 1
    digits = np.array([*(ids[phone] for pron in prons for phone in pron), 1], int)
    candidates = np.stack([0 * digits, base * digits, base * digits + np.roll(digits, -1)], 1)
    keys, chunks = np.unique(candidates, return_inverse=True)
    chunk_phones = np.stack(np.divmod(keys, base), 1) - 1
    if not examples or len(codes) * len(keys) > _MAX_CELLS:
        return {"letters": np.zeros(0, int), "phones": pack_words([])}
    letter_firsts, phone_firsts = (np.cumsum([0, *map(len, each)]) for each in (words, prons))
    entries = kernel.Entries(letter_firsts, letters, phone_firsts, chunks.reshape(-1, 3))

    probs = np.tile(np.take(_INITIAL_PROBS, (chunk_phones >= 0).sum(1)), (len(codes), 1))
    aligned = np.empty(len(letters), int)
    for _ in range(_PASSES):
        kernel.align(entries, probs, counts := np.zeros_like(probs), aligned)
        probs = (counts + 1e-9) / (counts + 1e-9).sum(1, keepdims=True)
    if (aligned < 0).any():  # the probability of a long and unusual entry has underflowed
        return _train(list(itertools.compress(examples, aligned[letter_firsts[:-1]] >= 0)))

    pairs, pair_ids = np.unique(letters * len(keys) + aligned, return_inverse=True)
    boundaries = np.repeat(letter_firsts, 2)[1:-1], np.tile([START_ID, END_ID], len(examples))
    text = np.insert(pair_ids + _FIRST_PAIR, *boundaries)
    ngrams = flat_ngrams(estimate_from_numbers(_FIRST_PAIR + len(pairs), text, _ORDER))
    return {
        "letters": codes,
        "phones": pack_words(phones),
        "pair_firsts": _FIRST_PAIR + np.searchsorted(pairs // len(keys), np.arange(len(codes) + 1)),
        "said": np.vstack([np.full((_FIRST_PAIR, 2), -1), chunk_phones[pairs % len(keys)]]),
        **{name: getattr(ngrams, name) for name in _NGRAM_ARRAYS},
    }
