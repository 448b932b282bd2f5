"""The spoken forms of written numbers, amounts and abbreviations."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence

from harken.text.normalisation import normalized

_MAX_FORMS, _MAX_DIGITS = 64, 15
_NUMBER = re.compile(r"[$€£]?\d+(?:[.,:]\d+)*(?:(?:st|nd|rd|th|s)\b)?|[^\d\s$€£%]+|\S")
_ENGLISH_NUMBER = re.compile(r"(\d{1,3}(?:,\d{3})+|\d+)(?:([.:])(\d+))?(st|nd|rd|th|s)?")
_CURRENCIES = {"$": ("dollar", "cent"), "€": ("euro", "cent"), "£": ("pound", "penny")}
_SCALES = "thousand", "million", "billion", "trillion"
_REWRITES = [
    (r"^[-−](?=\d)", "minus "),
    (r"^([\d.,]+)([$€£])", r"\2\1"),
    (r"^(\d{1,2})[-–](?=\d{1,2}\b[^-–]*$)", r"\1 to "),
    (r"^1/2\b", "half"),
    (r"^([13])/4\b", r"\1 quarters"),
    (r"^1 quarters", "quarter"),
]
_ENGLISH = {
    "%": ["percent"],
    "&": ["and"],
    "+": ["plus"],
    "@": ["at"],
    "mr": ["mister"],
    "mrs": ["missus"],
    "dr": ["doctor", "drive"],
    "st": ["saint", "street"],
    "prof": ["professor"],
    "jr": ["junior"],
    "vs": ["versus"],
    "etc": ["et cetera"],
    "km": ["kilometers", "kilometres"],
    "kg": ["kilograms", "kilos"],
}


def word_key(word: str) -> str:
    """Reduce a word to case-folded letters and digits, the key by which spellings are compared."""
    return normalized(word, "both").replace(" ", "").replace("'", "")


def spoken_forms(word: str, language: str, before: str = "", after: str = "") -> list[str]:
    """List a word's spoken forms in lower case, likeliest first, given its neighbouring words."""
    word = word.lower()
    if language == "en":
        if word_key(word) in _SCALES and (units := _CURRENCIES.get(before[:1])):
            return [f"{word_key(word)} {units[0]}s", word_key(word)]
        for pattern, replacement in _REWRITES:
            word = re.sub(pattern, replacement, word)
    parts = _NUMBER.findall(word)
    choices = (_forms_of_part(part, language, word_key(after) in _SCALES) for part in parts)
    forms = (normalized(each, "both") for each in _combinations(choices))
    return list(dict.fromkeys(forms))


def same_spoken_form(one: Sequence[str], other: Sequence[str], language: str) -> bool:
    """Whether two runs of words differ only in how they are written."""
    if language == "en":
        first, second = (normalized(" ".join(each), "english") for each in (one, other))
        if first.replace(" ", "") == second.replace(" ", ""):
            return True
    if all(any(map(str.isdecimal, "".join(each))) for each in (one, other)):
        # 1.5 and 15 can both be read as "one five".
        numbers = [
            re.findall(r"-?\d+(?:[.:]\d+)?|[$€£]", " ".join(each).replace(",", ""))
            for each in (one, other)
        ]
        orders = numbers, numbers[::-1]
        if not any(subset == [n for n in superset if n in subset] for subset, superset in orders):
            return False
    forms = (_combinations(spoken_forms(word, language) for word in side) for side in (one, other))
    keys, other_keys = (set(map(word_key, each)) for each in forms)
    return bool(keys & other_keys)


def _combinations(choices: Iterable[list[str]]) -> Iterable[str]:
    return map(" ".join, itertools.islice(itertools.product(*choices), _MAX_FORMS))


def _forms_of_part(part: str, language: str, has_scale: bool) -> list[str]:
    number = part.lstrip("$€£")
    if not number[:1].isdecimal():
        return [*_ENGLISH.get(word_key(part), ()), part] if language == "en" else [part]
    try:
        digits = " ".join(_spelt(int(each), language) for each in number if each.isdecimal())
        if len(number) > _MAX_DIGITS:
            return [digits]
        if language == "en" and (match := _ENGLISH_NUMBER.fullmatch(number)):
            forms = _english_number(part[0], has_scale, *match.groups())
            return [*forms, digits, digits.replace("zero", "oh")]
        whole = re.sub(r"[.,](?=\d{3}\b)", "", number)
        groups = [_spelt(int(each), language) for each in re.findall(r"\d+", whole)]
        return [" ".join(groups), digits]
    except (NotImplementedError, OverflowError, LookupError):  # not in this language
        return [part]


def _english_number(
    sign: str, has_scale: bool, whole: str, mark: str | None, rest: str | None, ending: str | None
) -> list[str]:
    number = int(whole.replace(",", ""))
    if ending not in (None, "s"):
        return [_spelt(number, "en", "ordinal")]
    usual = _spelt(number, "en")
    forms = [usual.replace(" and ", " "), usual, re.sub("^one (?=hundred|thousand)", "a ", usual)]
    if len(whole) == 4 and whole.isdecimal():
        forms.insert(len(forms) if sign in _CURRENCIES else 0, _spelt(number, "en", "year"))
    if ending:
        return [re.sub("ys$", "ies", f"{each}s") for each in forms]
    if rest and mark == ":":
        if not int(rest):
            return [f"{usual} o'clock", usual]
        return [f"{usual} {'oh ' if rest[0] == '0' else ''}{_spelt(int(rest), 'en')}"]
    units = _CURRENCIES.get(sign)
    if rest and not (units and len(rest) == 2 and not has_scale):
        decimals, rest = " ".join(_spelt(int(digit), "en") for digit in rest), None
        forms = [f"{each} point {decimals}" for each in forms]
    if not units or has_scale:
        return forms
    amounts = [f"{each} {units[0]}{'' if each == 'one' else 's'}" for each in forms]
    if not (rest and int(rest)):
        return amounts
    cents = _spelt(int(rest), "en")
    name = units[1] if int(rest) == 1 else f"{units[1]}s".replace("pennys", "pence")
    return [
        *([] if number else [f"{cents} {name}"]),
        *(f"{each}{joint} {cents} {name}" for each in amounts for joint in (" and", "")),
        *(f"{each} {cents}" for each in (*amounts, *forms)),
    ]


@functools.lru_cache(4096)
def _spelt(number: int, language: str, kind: str = "cardinal") -> str:
    import num2words

    return str(num2words.num2words(number, lang=language, to=kind))
