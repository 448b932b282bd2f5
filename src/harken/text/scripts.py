"""Scripts that are written without spaces between their words."""

import itertools
import re
from collections.abc import Iterable

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U0003ffff"
)
_CHARACTER, _WORD = re.compile(f"[{_UNSPACED}]"), re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_TIGHT = re.compile(f"[{_UNSPACED}\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f]+")


def is_unspaced(character: str) -> bool:
    return _CHARACTER.match(character) is not None


def split_words(text: str) -> list[str]:
    """Each character of those scripts is a word of its own."""
    return _WORD.findall(text)


def join_words(parts: Iterable[str]) -> str:
    """With spaces, except between two characters of those scripts or their punctuation."""
    kept = [part for part in parts if part]
    gaps = ("" if _TIGHT.fullmatch(a[-1] + b[0]) else " " for a, b in itertools.pairwise(kept))
    return "".join(part + gap for part, gap in itertools.zip_longest(kept, gaps, fillvalue=""))
