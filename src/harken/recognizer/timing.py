"""From the frames of tokens to the times of words."""

import itertools
import unicodedata
from collections.abc import Sequence

from harken.recognizer.transcript import Word
from harken.search.alignment import TokenAlignment
from harken.text import Tokenizer
from harken.text.scripts import is_mark, is_tight, is_unspaced

_LONGEST_GAP_SECONDS = 1  # inside a word


def timed_words(
    tokens: Sequence[int], placed: TokenAlignment, tokenizer: Tokenizer, frame_seconds: float
) -> tuple[Word, ...]:
    """A word is as sure as its least sure token."""
    words = []
    for own in _words_of(tokens, tokenizer):
        if text := tokenizer.decode(tokens[at] for at in own):
            # Punctuation has no sound, and a model writes it somewhere in the pause.
            said = [at for at in own if not _is_punctuation(tokenizer.spellings[tokens[at]])] or own
            if not any(map(str.isdigit, text)):  # a telephone number may span long pauses
                said = _unbroken(said, placed, _LONGEST_GAP_SECONDS / frame_seconds)
            start, end = (
                round(n * frame_seconds, 4) for n in (placed.starts[said[0]], placed.ends[said[-1]])
            )
            words.append(
                Word(text, float(start), float(end), float(placed.probabilities[own].min()))
            )
    return tuple(words)


def _unbroken(places: list[int], placed: TokenAlignment, longest_gap: float) -> list[int]:
    """The longest run of a word's tokens. The others have strayed into speech that was skipped."""
    runs = [places[:1]]
    for before, at in itertools.pairwise(places):
        if placed.starts[at] - placed.ends[before] > longest_gap:
            runs.append([])
        runs[-1].append(at)
    return max(runs, key=len)


def _is_punctuation(spelling: str) -> bool:
    return all(unicodedata.category(each).startswith("P") for each in spelling.strip())


def _words_of(tokens: Sequence[int], tokenizer: Tokenizer) -> list[list[int]]:
    """The places of each word's tokens. In scripts without spaces, a token is a word."""
    words: list[list[int]] = []
    last = " "
    for at, token in enumerate(tokens):
        if not (spelling := tokenizer.spellings[token]).strip():
            last = spelling or last
            continue
        before, after = last[-1], spelling[0]
        is_character = is_tight(before) and is_unspaced(after) and not is_mark(after)
        if before.isspace() or after.isspace() or is_character:
            words.append([])
        words[-1].append(at)
        last = spelling
    return words
