"""What scoring may be asked to overlook. Both sides pass through the same rule."""

import re
import unicodedata
from typing import Literal, get_args

from harken.errors import ConfigError
from harken.text.cleaning import clean

Normalization = Literal["none", "case", "punctuation", "both"]
IGNORED = {"case": "case", "punctuation": "punctuation", "both": "case and punctuation"}

_SPOKEN = "%‰&@#§"  # Unicode counts these as punctuation
_APOSTROPHES = str.maketrans("’ʼ", "''")
# A mark inside a number, or its minus; or else any sign.
_SIGN = re.compile(r"(?P<kept>(?<=\d)[.,:](?=\d)|(?<![\w-])-(?=\d))|[^\w\s]|_")


def normalized(text: str, rule: Normalization) -> str:
    """Cleaned, and without case or punctuation if the rule says so."""
    if rule not in get_args(Normalization):
        raise ConfigError(f"normalize is {rule!r}. Choose from: {get_args(Normalization)}.")
    text = clean(text)
    if rule in ("punctuation", "both"):
        text = _SIGN.sub(_space_for_punctuation, text.translate(_APOSTROPHES))
    if rule in ("case", "both"):
        text = text.replace("İ", "i").casefold()  # or it would gain a second dot
    return clean(text)


def _space_for_punctuation(found: re.Match[str]) -> str:
    sign, text, at = found[0], found.string, found.start()
    if sign == "'":
        kinds = [
            unicodedata.category(each)[0] for each in text[at - 1 : at] + text[at + 1 : at + 2]
        ]
        return sign if len(kinds) == 2 and set(kinds) <= set("LMN") else " "
    is_kept = found["kept"] or sign in _SPOKEN or not unicodedata.category(sign).startswith("P")
    return sign if is_kept else " "
