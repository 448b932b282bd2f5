"""Scripts that are written without spaces between their words."""

import re

# Thai, Lao, Tibetan, Myanmar, Khmer, kana and Han.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_CHARACTER, _WORD = re.compile(f"[{_UNSPACED}]"), re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")


def is_unspaced(character: str) -> bool:
    return _CHARACTER.match(character) is not None


def split_words(text: str) -> list[str]:
    """Each character of those scripts is a word of its own."""
    return _WORD.findall(text)
