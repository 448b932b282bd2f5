"""Where words, clauses and sentences end, in scripts with spaces and without."""

import itertools
import re
import unicodedata
from collections.abc import Iterable

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U0003ffff"
)
_CHARACTER, _WORD = re.compile(f"[{_UNSPACED}]"), re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_TIGHT = re.compile(f"[{_UNSPACED}\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f]+")
_CLOSERS = "\"'”’»)]」』）"
_SENTENCE_ENDS, _CLAUSE_ENDS = tuple(".?!…。？！؟۔।॥"), tuple(",;:—–，、；：،؛")
_TITLE = re.compile(r"(Mr|Mrs|Ms|Dr|Prof|St|Sr|Sra|Mme|Hr|Fr|vs|[A-HJ-Z])\.")
_BREAK = re.compile(f"\\s+|(?<={_TIGHT.pattern[:-1]})(?=[{_UNSPACED}])")


def ends_sentence(word: str) -> bool:
    return word.rstrip(_CLOSERS).endswith(_SENTENCE_ENDS) and not _TITLE.fullmatch(word)


def ends_clause(word: str) -> bool:
    return word.rstrip(_CLOSERS).endswith(_CLAUSE_ENDS)


def split_at_breaks(text: str) -> list[str]:
    """Split wherever a line may end. Punctuation and combining marks stay with what precedes."""
    parts: list[str] = []
    for part in filter(None, _BREAK.split(text)):
        parts.append(parts.pop() + part if parts and is_mark(part[0]) else part)
    return parts


def is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")


def is_unspaced(character: str) -> bool:
    return _CHARACTER.match(character) is not None


def is_tight(character: str) -> bool:
    """Whether the character belongs to a script without spaces, or to its punctuation."""
    return _TIGHT.match(character) is not None


def split_words(text: str) -> list[str]:
    """Split at spaces. In scripts without spaces, each character is a word."""
    return _WORD.findall(text)


def join_words(parts: Iterable[str]) -> str:
    """Join with spaces, except between two characters that are both `is_tight`."""
    kept = [part for part in parts if part]
    gaps = ("" if _TIGHT.fullmatch(a[-1] + b[0]) else " " for a, b in itertools.pairwise(kept))
    return "".join(part + gap for part, gap in itertools.zip_longest(kept, gaps, fillvalue=""))


def is_right_to_left(text: str) -> bool:
    """Judge by the majority of the letters, since a Latin name may come first."""
    kinds = list(map(unicodedata.bidirectional, text))
    return kinds.count("R") + kinds.count("AL") > kinds.count("L")
