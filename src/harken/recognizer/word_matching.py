"""Aligning a transcript without a CTC head: its words take the times of those that were heard."""

import itertools
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from harken.errors import UtteranceError
from harken.recognizer.aligning import Alignment
from harken.recognizer.transcript import Word
from harken.text import Tokenizer, clean
from harken.text.matching import match
from harken.text.scripts import join_words, split_words
from harken.text.spoken import plain

_SHORTEST_WORD_SECONDS, _TICK_SECONDS, _MOST_MISSED_WORDS = 0.04, 0.0005, 10


def align_words(
    text: str, heard: Sequence[Word], duration: float, tokenizer: Tokenizer
) -> Alignment:
    """Words that differ share out the time of what was heard in their place, or of the gap."""
    words = _words_of(text)
    heard = [word for word in heard if plain(word.text)]
    said, found = list(map(plain, words)), [plain(word.text) for word in heard]
    timed: list[Word] = []
    unmatched: list[Word] = []
    for ours, theirs, is_equal in match(said, found):
        if is_equal:
            timed.append(heard[theirs[0]]._replace(text=words[ours[0]]))
        else:
            timed += (Word(words[at], np.nan, np.nan, 0) for at in ours)
            unmatched += (heard[at] for at in theirs)
    _fill_gaps(timed, np.array([word[1:3] for word in unmatched]).reshape(-1, 2), duration)
    tokens = (
        token for word in timed for token in shared_out(_tokens_of(word.text, tokenizer), *word[1:])
    )
    letters = "".join(said)
    score = -Levenshtein.distance(letters, "".join(found), score_hint=64) / len(letters)
    return Alignment(
        tuple(timed),
        tuple(tokens),
        score or 0.0,
        round(duration, 4),
        (),
        join_words(word.text for word in heard),
    )


def _words_of(text: str) -> list[str]:
    """A lone sign joins the word before it."""
    words: list[str] = []
    for word in split_words(clean(text)):
        if plain(word):
            words.append(word)
        elif words:
            words[-1] += word
    if not words:
        raise UtteranceError("empty transcript", "its transcript has no words. Add them.")
    return words


def _fill_gaps(words: list[Word], unmatched: np.ndarray, duration: float) -> None:
    """Time the words that have none. `unmatched` is the (words, 2) times of other heard words."""
    runs = itertools.groupby(enumerate(np.isnan([word.start for word in words])), lambda p: p[1])
    for run in [[at for at, _ in own] for is_untimed, own in runs if is_untimed]:
        first, after = run[0], run[-1] + 1
        if not np.isnan(words[first].start):  # an earlier run has taken it in
            continue
        while True:
            start = words[first - 1].end if first else 0.0
            end = words[after].start if after < len(words) else duration
            # A long passage without room was never said, and must not push the others away.
            each = _SHORTEST_WORD_SECONDS if len(run) <= _MOST_MISSED_WORDS else _TICK_SECONDS
            needed = each * (after - first)
            if end - start >= needed or (first, after) == (0, len(words)):
                break
            # There is no room, or the next word has no time either, so the neighbours join in.
            first, after = max(0, first - 1), min(len(words), after + 1)
        inside = unmatched[slice(*np.searchsorted(unmatched[:, 0], [start, end]))]
        if (first, after) == (run[0], run[-1] + 1) and len(inside) and np.ptp(inside) >= needed:
            start, end = float(inside.min()), min(end, float(inside.max()))
        words[first:after] = shared_out([word.text for word in words[first:after]], start, end, 0)


def _tokens_of(word: str, tokenizer: Tokenizer) -> list[str]:
    ids = tokenizer.encode(word) if tokenizer.can_spell(word) else ()
    return [each for id in ids if (each := tokenizer.spellings[id].strip())] or [word]


def shared_out(texts: Sequence[str], start: float, end: float, confidence: float) -> list[Word]:
    """In proportion to their letters."""
    sizes = np.cumsum([0, *map(len, texts)])
    edges = (start + (end - start) * sizes / sizes[-1]).round(4).tolist()
    return [Word(text, *edges[at : at + 2], confidence) for at, text in enumerate(texts)]  # type: ignore[call-arg]
