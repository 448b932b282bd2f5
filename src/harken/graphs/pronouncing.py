"""Guessing a word's phones from those of a lexicon's words (after Bisani and Ney, 2008).

Each letter is paired with the phones that it says, and an n-gram model of those pairs scores the
ways to say a new word. Words are read from their end, which in English decides more.
"""

import functools
import unicodedata

import numpy as np

from harken.files.array_cache import Arrays, cached_arrays, pack_words, unpack_words
from harken.text.kneser_ney import END_ID, START_ID, estimate_from_numbers
from harken.text.lexicon import Lexicon, is_marker

_ORDER, _PASSES = 7, 6
_FIRST_CHANCES = 0.3, 1, 0.03  # that a letter says no phone, one, or two
_MOST_LETTERS, _MOST_CELLS = 60, 2**25  # in a word; in the table of letters and chunks
_FIRST_PAIR = END_ID + 1
_TREE = "firsts", "labels", "log_probs", "backoffs", "suffixes"  # the arrays of `Ngrams`


def _letters_of(word: str) -> str:
    """Accents stand apart, and so do the letters of a Korean syllable."""
    return unicodedata.normalize("NFD", word.lower())[::-1]


class PronunciationModel:
    """It is learnt at the first guess."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    @functools.cached_property
    def _learnt(self) -> tuple[Arrays, dict[str, int], list[str]]:
        arrays = cached_arrays("pronunciations", self._lexicon, lambda: _learn(self._lexicon))
        letters = {chr(code): number for number, code in enumerate(arrays["letters"].tolist())}
        return arrays, letters, unpack_words(arrays["phones"])

    def guess(self, word: str) -> tuple[str, ...] | None:
        """None if it has a digit, or a letter that the lexicon lacks."""
        from harken.graphs.pronouncing_kernel import likeliest  # loads Numba
        from harken.search.ngram_kernel import Ngrams

        arrays, known, phones = self._learnt
        letters = [each for each in _letters_of(word) if each in known or each.isalnum()]
        if len(letters) > _MOST_LETTERS or not known.keys() >= set(letters):
            return None
        if not any(each.isalnum() for each in letters):
            return None
        ngrams = Ngrams(**{name: arrays[name] for name in _TREE}, unknown=0, end=END_ID)
        numbers, said = np.array([known[each] for each in letters]), arrays["said"]
        pairs = likeliest(ngrams, 1 + START_ID, arrays["pair_firsts"], said[:, 0] < 0, numbers)
        return tuple(phones[each] for each in said[pairs].ravel()[::-1] if each >= 0) or None


def _learn(lexicon: Lexicon) -> Arrays:
    from harken.graphs import pronouncing_kernel as kernel  # loads Numba
    from harken.search.ngram_scorer import flat_ngrams

    rows = [
        (letters, each[::-1])
        for word, own in lexicon.items()
        for each in own
        # Numbers, and marks such as <unk> and [noise], are not said letter by letter.
        if len(letters := _letters_of(word)) <= _MOST_LETTERS and not is_marker(word)
        if len(each) <= 2 * len(letters) and not any(map(str.isdigit, word))
    ]
    phones = sorted({phone for _, each in rows for phone in each})
    ids = {phone: id for id, phone in enumerate(phones)}
    codes, letters_said = np.unique(
        [ord(each) for word, _ in rows for each in word], return_inverse=True
    )
    own = np.array([*(ids[phone] for _, each in rows for phone in each), 0], int)
    candidates = np.stack([0 * own, (own + 1) * (len(ids) + 1), (own + 1) * (len(ids) + 1)], 1)
    candidates[:, 2] += np.roll(own, -1) + 1
    keys, chunks = np.unique(candidates, return_inverse=True)
    chunk_phones = np.stack(np.divmod(keys, len(ids) + 1), 1) - 1
    if not rows or len(codes) * len(keys) > _MOST_CELLS:
        return {"letters": np.zeros(0, int), "phones": pack_words([])}
    letter_firsts, phone_firsts = (
        np.cumsum([0, *map(len, each)]) for each in zip(*rows, strict=True)
    )
    entries = kernel.Entries(letter_firsts, letters_said, phone_firsts, chunks.reshape(-1, 3))

    chances = np.tile(np.take(_FIRST_CHANCES, (chunk_phones >= 0).sum(1)), (len(codes), 1))
    said = np.empty(len(letters_said), int)
    for _ in range(_PASSES):
        kernel.align(entries, chances, counts := np.zeros_like(chances), said)
        chances = (counts + 1e-9) / (counts + 1e-9).sum(1, keepdims=True)

    # Every entry has a path, since none has more than two phones for a letter.
    pairs, numbers = np.unique(letters_said * len(keys) + said, return_inverse=True)
    marks = np.repeat(letter_firsts, 2)[1:-1], np.tile([START_ID, END_ID], len(rows))
    model = estimate_from_numbers(
        _FIRST_PAIR + len(pairs), np.insert(numbers + _FIRST_PAIR, *marks), _ORDER
    )
    return {
        "letters": codes,
        "phones": pack_words(phones),
        "pair_firsts": _FIRST_PAIR + np.searchsorted(pairs // len(keys), np.arange(len(codes) + 1)),
        "said": np.vstack([np.full((_FIRST_PAIR, 2), -1), chunk_phones[pairs % len(keys)]]),
        **{name: values for name, values in flat_ngrams(model)._asdict().items() if name in _TREE},
    }
