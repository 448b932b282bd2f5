"""Alignment without a CTC head: written words take the times of matching recognised ones."""

from collections.abc import Sequence

import numpy as np
from more_itertools import consecutive_groups
from rapidfuzz.distance import Levenshtein

from harken.errors import UtteranceError
from harken.recognizer.aligning import Alignment
from harken.recognizer.transcript import Word
from harken.text import Tokenizer, clean
from harken.text.matching import match
from harken.text.scripts import join_words, split_words
from harken.text.spoken import word_key

_MIN_WORD_SECONDS, _TICK_SECONDS, _MAX_MISSED_WORDS = 0.04, 0.0005, 10


def align_words(
    text: str, recognized: Sequence[Word], duration: float, tokenizer: Tokenizer
) -> Alignment:
    """Time the words of `text`. Unmatched ones share the time of what lies in their place."""
    words = _words_of(text)
    recognized = [word for word in recognized if word_key(word.text)]
    reference, hypothesis = list(map(word_key, words)), [word_key(word.text) for word in recognized]
    timed: list[Word] = []
    unmatched: list[Word] = []
    for ref, hyp, is_equal in match(reference, hypothesis):
        if is_equal:
            timed.append(recognized[hyp.start]._replace(text=words[ref.start]))
        else:
            timed += (Word(words[index], np.nan, np.nan, 0) for index in ref)
            unmatched += recognized[hyp.start : hyp.stop]
    _fill_gaps(timed, np.array([word[1:3] for word in unmatched]).reshape(-1, 2), duration)
    tokens: list[Word] = []
    for word in timed:
        tokens += spread_over(_tokens_of(word.text, tokenizer), *word[1:])
    letters = "".join(reference)
    score = -Levenshtein.distance(letters, "".join(hypothesis), score_hint=64) / len(letters)
    heard = join_words(word.text for word in recognized)
    return Alignment(tuple(timed), tuple(tokens), score, round(duration, 4), (), heard)


def _words_of(text: str) -> list[str]:
    """Split text into words. Punctuation that stands alone joins the word before it."""
    words: list[str] = []
    for word in split_words(clean(text)):
        if word_key(word):
            words.append(word)
        elif words:
            words[-1] += word
    if not words:
        raise UtteranceError("empty transcript", "its transcript has no words. Add them.")
    return words


def _fill_gaps(words: list[Word], unmatched: np.ndarray, duration: float) -> None:
    """Time the words that have no time. `unmatched` is (words, 2): the spare recognised times."""
    untimed = [index for index, word in enumerate(words) if np.isnan(word.start)]
    for run in map(list, consecutive_groups(untimed)):
        first, after = run[0], run[-1] + 1
        if not np.isnan(words[first].start):  # an earlier run has grown to include it
            continue
        while True:
            start = words[first - 1].end if first else 0.0
            end = words[after].start if after < len(words) else duration
            # A long passage without room was never said, and must not push the others away.
            per_word = _MIN_WORD_SECONDS if len(run) <= _MAX_MISSED_WORDS else _TICK_SECONDS
            needed = per_word * (after - first)
            if end - start >= needed or (first, after) == (0, len(words)):
                break
            # There is no room, or the next word has no time either, so the neighbours join in.
            first, after = max(0, first - 1), min(len(words), after + 1)
        inside = unmatched[slice(*np.searchsorted(unmatched[:, 0], [start, end]))]
        if (first, after) == (run[0], run[-1] + 1) and len(inside) and np.ptp(inside) >= needed:
            start, end = float(inside.min()), min(end, float(inside.max()))
        words[first:after] = spread_over([word.text for word in words[first:after]], start, end, 0)


def _tokens_of(word: str, tokenizer: Tokenizer) -> list[str]:
    ids = tokenizer.encode(word) if tokenizer.can_spell(word) else ()
    return [each for id in ids if (each := tokenizer.spellings[id].strip())] or [word]


def spread_over(texts: Sequence[str], start: float, end: float, confidence: float) -> list[Word]:
    """Share the time from `start` to `end` among the texts, in proportion to their lengths."""
    sizes = np.cumsum([0, *map(len, texts)])
    edges = (start + (end - start) * sizes / sizes[-1]).round(4).tolist()
    return [Word(text, edges[n], edges[n + 1], confidence) for n, text in enumerate(texts)]
