"""Normalising text: the cleaning that all transcripts get, and the rules that scoring adds."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, Self, get_args

from harken.errors import ConfigError

# `auto` stands for one of the next four; see `rule_for`.
Normalization = Literal["auto", "none", "case", "punctuation", "both", "english"]
_IGNORED = {
    "none": "counting case and punctuation",
    "case": "ignoring case",
    "punctuation": "ignoring punctuation",
    "both": "ignoring case and punctuation",
    "english": "after Whisper's English normaliser",
}
_MIN_STYLE_SHARE = 0.25  # of the texts, so that a stray hyphen or capital does not count

# Joiners (U+200C, U+200D) stay: they are spelling in Persian and in Indic scripts.
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"
_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_REPLACEMENTS = dict.fromkeys(map(ord, _INVISIBLE)) | dict.fromkeys(_CONTROLS, " ")

_SPOKEN = "%‰&@#§"  # Unicode counts these as punctuation
_APOSTROPHES = str.maketrans("’ʼ", "''")
# A number's separator or minus sign, which is kept; or else any other symbol.
_SIGN = re.compile(r"(?P<kept>(?<=\d)[.,:](?=\d)|(?<![\w-])-(?=\d))|[^\w\s]|_")


def clean(text: str) -> str:
    """Compose accents, drop invisible marks and make each run of white space one space.

    Case and punctuation are kept.
    """
    return " ".join(unicodedata.normalize("NFC", text.translate(_REPLACEMENTS)).split())


def normalized(text: str, rule: Normalization) -> str:
    """Clean the text, and remove its case or punctuation if the rule says so."""
    if rule not in get_args(Normalization):
        raise ConfigError(f"normalize is {rule!r}. Choose from: {get_args(Normalization)}.")
    text = clean(text)
    if rule == "english":
        return clean(_english()(text.translate(_APOSTROPHES)))
    if rule in ("punctuation", "both"):
        text = _SIGN.sub(_space_for_punctuation, text.translate(_APOSTROPHES))
    if rule in ("case", "both"):
        text = text.replace("İ", "i").casefold()  # casefold alone would add a second dot
    return clean(text)


def describe_rule(rule: Normalization, replace: object = None) -> str:
    return _IGNORED[rule] + (f", with the replacements of {replace}" if replace else "")


class Style(NamedTuple):
    """Whether texts have both small letters and capitals, and whether they have punctuation."""

    has_case: bool
    has_punctuation: bool

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        cleaned = [text for text in map(clean, texts) if text]
        cased = sum(text not in (text.lower(), text.upper()) for text in cleaned)
        bare = [text.replace("-", " ").replace("'", "").replace("’", "") for text in cleaned]
        punctuated = sum(normalized(text, "punctuation") != clean(text) for text in bare)
        return cls(*(count > _MIN_STYLE_SHARE * len(cleaned) for count in (cased, punctuated)))

    def beyond(self, other: "Style") -> "Style":
        return Style(*(ours and not theirs for ours, theirs in zip(self, other, strict=True)))

    def describe(self) -> str:
        return " and ".join(itertools.compress(("case", "punctuation"), self))


def rule_for(rule: Normalization, *sides: Sequence[str]) -> Normalization:
    """Resolve `auto` to the rule that ignores case or punctuation unless all sides agree on it."""
    if rule != "auto":
        return rule
    sides = tuple(side for side in sides if any(side))
    styles = [Style.of(side) for side in sides]
    capitals = {2 * sum(map(str.isupper, side)) > sum(map(bool, side)) for side in sides}
    is_cased = {style.has_case for style in styles}
    case = len(is_cased) > 1 or (is_cased == {False} and len(capitals) > 1)
    if len({style.has_punctuation for style in styles}) > 1:
        return "both" if case else "punctuation"
    return "case" if case else "none"


@functools.cache
def _english() -> Callable[[str], str]:
    from whisper_normalizer.english import EnglishTextNormalizer

    return EnglishTextNormalizer()


def _space_for_punctuation(match: re.Match[str]) -> str:
    sign, text, start = match[0], match.string, match.start()
    if sign == "'":
        neighbours = text[start - 1 : start] + text[start + 1 : start + 2]
        kinds = [unicodedata.category(each)[0] for each in neighbours]
        return sign if len(kinds) == 2 and set(kinds) <= set("LMN") else " "
    is_kept = match["kept"] or sign in _SPOKEN or not unicodedata.category(sign).startswith("P")
    return sign if is_kept else " "
