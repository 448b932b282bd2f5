"""From the frames of tokens to the times of words."""

from collections.abc import Sequence

from harken.recognizer.transcript import Word
from harken.search.alignment import TokenAlignment
from harken.text import Tokenizer
from harken.text.scripts import is_unspaced


def timed_words(
    tokens: Sequence[int], placed: TokenAlignment, tokenizer: Tokenizer, frame_seconds: float
) -> tuple[Word, ...]:
    """A word is as sure as its least sure token."""
    words = []
    for own in _words_of(tokens, tokenizer):
        if text := tokenizer.decode(tokens[at] for at in own):
            start, end = (
                round(n * frame_seconds, 4) for n in (placed.starts[own[0]], placed.ends[own[-1]])
            )
            words.append(
                Word(text, float(start), float(end), float(placed.probabilities[own].min()))
            )
    return tuple(words)


def _words_of(tokens: Sequence[int], tokenizer: Tokenizer) -> list[list[int]]:
    """The places of each word's tokens. In scripts without spaces, a token is a word."""
    words: list[list[int]] = []
    last = " "
    for at, token in enumerate(tokens):
        if not (spelling := tokenizer.spellings[token]).strip():
            last = spelling or last
            continue
        edges = last[-1], spelling[0]
        if any(each.isspace() for each in edges) or all(map(is_unspaced, edges)):
            words.append([])
        words[-1].append(at)
        last = spelling
    return words
