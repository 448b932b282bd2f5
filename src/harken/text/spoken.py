"""How written numbers, amounts and abbreviations may be said."""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence

from harken.text.normalisation import normalized

_MOST_READINGS, _MOST_DIGITS = 64, 15
_NUMBER = re.compile(r"[$€£]?\d+(?:[.,:]\d+)*(?:(?:st|nd|rd|th|s)\b)?|[^\d\s$€£%]+|\S")
_ENGLISH_NUMBER = re.compile(r"(\d{1,3}(?:,\d{3})+|\d+)(?:([.:])(\d+))?(st|nd|rd|th|s)?")
_CURRENCIES = {"$": ("dollar", "cent"), "€": ("euro", "cent"), "£": ("pound", "penny")}
_SCALES = "thousand", "million", "billion", "trillion"
_REWRITTEN = [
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


def plain(word: str) -> str:
    """Its letters and digits in one case, by which two spellings are compared."""
    return normalized(word, "both").replace(" ", "").replace("'", "")


def readings(word: str, language: str, before: str = "", after: str = "") -> list[str]:
    """In lower case without punctuation, the likeliest first. Its neighbours may have a say."""
    word = word.lower()
    if language == "en":
        if plain(word) in _SCALES and (units := _CURRENCIES.get(before[:1])):
            return [f"{plain(word)} {units[0]}s", plain(word)]
        for pattern, replacement in _REWRITTEN:
            word = re.sub(pattern, replacement, word)
    parts = _NUMBER.findall(word)
    choices = (_readings_of(part, language, plain(after) in _SCALES) for part in parts)
    found = (normalized(each, "both") for each in _joined(choices))
    return list(dict.fromkeys(found))


def are_said_alike(one: Sequence[str], other: Sequence[str], language: str) -> bool:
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
        if not any(
            own == [each for each in others if each in own]
            for own, others in (numbers, numbers[::-1])
        ):
            return False
    ours, theirs = (
        {*map(plain, _joined(readings(word, language) for word in each))} for each in (one, other)
    )
    return bool(ours & theirs)


def _joined(choices: Iterable[list[str]]) -> Iterable[str]:
    return map(" ".join, itertools.islice(itertools.product(*choices), _MOST_READINGS))


def _readings_of(part: str, language: str, has_scale: bool) -> list[str]:
    number = part.lstrip("$€£")
    if not number[:1].isdecimal():
        return [*_ENGLISH.get(plain(part), ()), part] if language == "en" else [part]
    try:
        digits = " ".join(_spelt(int(each), language) for each in number if each.isdecimal())
        if len(number) > _MOST_DIGITS:
            return [digits]
        if language == "en" and (found := _ENGLISH_NUMBER.fullmatch(number)):
            return [
                *_in_english(part[0], has_scale, *found.groups()),
                digits,
                digits.replace("zero", "oh"),
            ]
        whole = re.sub(r"[.,](?=\d{3}\b)", "", number)
        said = [_spelt(int(each), language) for each in re.findall(r"\d+", whole)]
        return [" ".join(said), digits]
    except (NotImplementedError, OverflowError, LookupError):  # not in this language
        return [part]


def _in_english(
    sign: str, has_scale: bool, whole: str, mark: str | None, rest: str | None, ending: str | None
) -> list[str]:
    number = int(whole.replace(",", ""))
    if ending not in (None, "s"):
        return [_spelt(number, "en", "ordinal")]
    usual = _spelt(number, "en")
    said = [usual.replace(" and ", " "), usual, re.sub("^one (?=hundred|thousand)", "a ", usual)]
    if len(whole) == 4 and whole.isdecimal():
        said.insert(len(said) if sign in _CURRENCIES else 0, _spelt(number, "en", "year"))
    if ending:
        return [re.sub("ys$", "ies", f"{each}s") for each in said]
    if rest and mark == ":":
        minutes = "oh " * (rest[0] == "0") + _spelt(int(rest), "en") if int(rest) else "o'clock"
        return [f"{usual} {minutes}", *[usual] * (not int(rest))]
    units = _CURRENCIES.get(sign)
    if rest and not (units and len(rest) == 2 and not has_scale):
        decimals, rest = " ".join(_spelt(int(digit), "en") for digit in rest), None
        said = [f"{each} point {decimals}" for each in said]
    if not units or has_scale:
        return said
    amounts = [f"{each} {units[0]}{'s' * (each != 'one')}" for each in said]
    if not (rest and int(rest)):
        return amounts
    small = _spelt(int(rest), "en")
    name = units[1] if int(rest) == 1 else f"{units[1]}s".replace("pennys", "pence")
    return [
        *[f"{small} {name}"] * (not number),
        *(f"{each}{joint} {small} {name}" for each in amounts for joint in (" and", "")),
        *(f"{each} {small}" for each in (*amounts, *said)),
    ]


@functools.lru_cache(4096)
def _spelt(number: int, language: str, kind: str = "cardinal") -> str:
    import num2words

    return str(num2words.num2words(number, lang=language, to=kind))
