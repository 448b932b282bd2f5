"""Pronouncing dictionaries, as CMUdict, Sphinx and Kaldi write them."""

import math
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from harken import files
from harken.errors import DataError
from harken.text.normalisation import clean

Lexicon = dict[str, dict[tuple[str, ...], float]]  # for each word, its pronunciations' costs

_VARIANT = re.compile(r"(?<=.)\(\d+\)$")
_STRESS = re.compile(r"(?<=^[AEIOU][AEHORWXY])[012]$|[\u02c8\u02cc]", re.IGNORECASE)
_SHARE_IN_ONE_CASE = 0.99
_PROBABILITY = re.compile(r"(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?|1")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Read a lexicon's lines. CMUdict 0.7b, recognised by its first line, is in Latin-1."""
    is_cmudict = files.is_file(path) and files.read_start(path).startswith(";;; # CMUdict")
    return files.read_lines(path, "latin-1" if is_cmudict else None)


def read_lexicon(path: Path) -> Lexicon:
    """Read a word and its units from each line, with a probability between in a `lexiconp.txt`."""
    entries = []
    for number, line in _lines(path):
        fields = clean(re.split(r"\s#(?:\s|$)", line)[0]).split()
        if not fields or fields[0].startswith((";;", "##")) or fields[0] == "#":
            continue
        if len(fields) < 2:
            raise DataError(
                f"{path}, line {number}: {fields[0][:60]!r} has no pronunciation. Write a word and "
                "its phones, with spaces between them."
            )
        if len(fields) > 5 and all(_PROBABILITY.fullmatch(each) for each in fields[1:5]):
            del fields[2:5]  # the silence probabilities of a `lexiconp_silprob.txt`
        entries.append((number, _VARIANT.sub("", fields[0]), fields[1:]))
    if not entries:
        raise DataError(f"{path} has no words. Write a word and its phones on each line.")
    numbered = {n for n, _, rest in entries if len(rest) > 1 and _PROBABILITY.fullmatch(rest[0])}
    is_weighted = 2 * len(numbered) > len(entries)
    lexicon: Lexicon = {}
    for number, word, rest in entries:
        if is_weighted and number not in numbered:
            raise DataError(
                f"{path}, line {number}: it lacks the probability that the others have. Add 1.0."
            )
        if not 0 < (probability := float(rest[0]) if is_weighted else 1) <= 1:
            raise DataError(f"{path}, line {number}: {rest[0]} is no probability. Correct it.")
        phones = rest[1:] if is_weighted else rest
        lexicon.setdefault(word, {})[tuple(phones)] = -math.log(probability)
    return lexicon


def without_stress(phone: str) -> str:
    """Remove ARPAbet and IPA stress marks. Other digits may be tones, so they stay."""
    return _STRESS.sub("", phone)


def unstressed(lexicon: Lexicon, kept: Container[str] = ()) -> Lexicon:
    """Merge the stress variants of each vowel into one phone, except for the phones in `kept`."""
    phones = {phone for costs in lexicon.values() for each in costs for phone in each}
    plain = {phone: phone if phone in kept else without_stress(phone) for phone in phones}
    if all(phone == plain[phone] for phone in phones):
        return lexicon
    result: Lexicon = {}
    for word, costs in lexicon.items():
        for pronunciation in sorted(costs, key=costs.__getitem__):
            if merged := tuple(plain[phone] for phone in pronunciation if plain[phone]):
                result.setdefault(word, {}).setdefault(merged, costs[pronunciation])
    return result


def in_case_of(words: Iterable[str], lexicon: Lexicon) -> Lexicon:
    """Convert a lexicon to upper or lower case if `words` are so, merging words that coincide."""
    cased = [word for word in words if word.upper() != word.lower() and not is_marker(word)]
    for change in (str.upper, str.lower):
        if sum(word == change(word) for word in cased) > _SHARE_IN_ONE_CASE * len(cased):
            result: Lexicon = {}
            for word, costs in lexicon.items():
                result.setdefault(word if is_marker(word) else change(word), {}).update(costs)
            return result
    return lexicon


def is_marker(word: str) -> bool:
    """Whether the word stands for a noise or a pause, as `<unk>`, `[laughter]` and `!SIL` do."""
    return word[:1] + word[-1:] in ("<>", "[]", "{}", "++") or word.upper() == "!SIL"
