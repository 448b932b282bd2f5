"""Computing the times of words from the frames of their tokens."""

import unicodedata
from collections.abc import Sequence

from more_itertools import split_when

from harken.recognizer.transcript import Word
from harken.search.alignment import TokenAlignment
from harken.text import Tokenizer
from harken.text.scripts import is_mark, is_tight, is_unspaced

_MAX_GAP_SECONDS = 1  # between the tokens of a word


def timed_words(
    tokens: Sequence[int], alignment: TokenAlignment, tokenizer: Tokenizer, frame_seconds: float
) -> tuple[Word, ...]:
    """Group aligned tokens into words. A word's confidence is its least likely token's."""
    starts, ends, probabilities, _ = alignment
    max_gap = _MAX_GAP_SECONDS / frame_seconds
    words = []
    for indices in _group_into_words(tokens, tokenizer):
        if not (text := tokenizer.decode(tokens[n] for n in indices)):
            continue
        # Punctuation has no sound, and a model emits it anywhere in the pause.
        spoken = [n for n in indices if not _is_punctuation(tokenizer.spellings[tokens[n]])]
        spoken = spoken or indices
        if not any(map(str.isdigit, text)):  # a telephone number may span long pauses
            # Tokens outside the longest run have strayed into speech that the model skipped.
            spoken = max(split_when(spoken, lambda a, b: starts[b] - ends[a] > max_gap), key=len)
        start, end = (round(n * frame_seconds, 4) for n in (starts[spoken[0]], ends[spoken[-1]]))
        words.append(Word(text, float(start), float(end), float(probabilities[indices].min())))
    return tuple(words)


def _is_punctuation(spelling: str) -> bool:
    return all(unicodedata.category(each).startswith("P") for each in spelling.strip())


def _group_into_words(tokens: Sequence[int], tokenizer: Tokenizer) -> list[list[int]]:
    """Return the indices of each word's tokens. In scripts without spaces, a token is a word."""
    words: list[list[int]] = []
    previous = " "
    for index, token in enumerate(tokens):
        if not (spelling := tokenizer.spellings[token]).strip():
            previous = spelling or previous
            continue
        before, after = previous[-1], spelling[0]
        is_character = is_tight(before) and is_unspaced(after) and not is_mark(after)
        if before.isspace() or after.isspace() or is_character:
            words.append([])
        words[-1].append(index)
        previous = spelling
    return words
