"""The one rule that every transcript passes through, in training and in scoring alike."""

import unicodedata

# Joiners (U+200C, U+200D) stay: they are spelling in Persian and in Indic scripts.
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"
_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_REPLACEMENTS = dict.fromkeys(map(ord, _INVISIBLE)) | dict.fromkeys(_CONTROLS, " ")


def clean(text: str) -> str:
    """Compose accents, drop invisible marks and make each run of white space one space.

    Case and punctuation are kept.
    """
    return " ".join(unicodedata.normalize("NFC", text.translate(_REPLACEMENTS)).split())
