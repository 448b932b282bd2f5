"""Hotwords as users give them, and naming the words that a model cannot produce."""

import logging
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from harken import files
from harken.errors import ConfigError, DataError
from harken.text.normalisation import clean

log = logging.getLogger(__name__)

MAX_PHRASES, MAX_PHRASE_CHARACTERS, MAX_WEIGHT = 100_000, 200, 1000
Hotwords = str | os.PathLike[str] | Iterable[str] | Mapping[str, float]

_WEIGHTED = re.compile(r"(.*?)(\s*[\t:|,;]\s*|\s+)([-+]?(?:\d+[.,]?\d*|\.\d+))")
_SHOWN, _USUAL_WEIGHT = 5, 10


def read_hotwords(
    source: Hotwords, can_say: Callable[[str], bool], weight: float
) -> dict[str, float]:
    """The phrases that the model can produce, with their weights. The others are named.

    Args:
        source: a file, phrases, or phrases with weights.
        weight: for those that have none.
    """
    entries: Iterable[tuple[str, str, float | None]]
    name = "hotwords"
    if isinstance(source, str | os.PathLike):
        name, lines = os.fspath(source), files.read_lines(Path(source))
        entries = ((f"{name}, line {n}", *_parse(line, can_say)) for n, line in lines)
    else:
        weights = source if isinstance(source, Mapping) else dict.fromkeys(source)
        entries = ((name, phrase, weights[phrase]) for phrase in weights)
    phrases: dict[str, float] = {}
    for where, text, own in entries:
        if not isinstance(text, str) or not isinstance(own or 0, numbers.Real):
            raise ConfigError(
                f"hotwords takes phrases, or a dictionary of their weights: {text!r}."
            )
        if len(text) > MAX_PHRASE_CHARACTERS or len(phrases) == MAX_PHRASES:
            raise DataError(
                f"{where}: the limits are {MAX_PHRASES:,} phrases of {MAX_PHRASE_CHARACTERS} "
                "characters. For more text, make a language model with `harken lm`."
            )
        if not abs(own or 0) <= MAX_WEIGHT:
            raise DataError(f"{where}: the weight {own} is beyond {MAX_WEIGHT}. Try 2 to 10.")
        if isinstance(source, str | os.PathLike) and (own or 0) > _USUAL_WEIGHT:
            log.warning("%s: %g is taken as the weight of %r, and is very high", where, own, text)
        if phrase := clean(text):
            phrases[phrase] = weight if own is None else own
    return {phrase: phrases[phrase] for phrase in usable(list(phrases), can_say, name)}


def _parse(line: str, can_say: Callable[[str], bool]) -> tuple[str, float | None]:
    """A number at the end is a weight, unless it follows no tab and the model could say it."""
    line = line.strip().rstrip(",;")
    if line.startswith("#"):
        return "", None
    found = len(line) <= MAX_PHRASE_CHARACTERS and _WEIGHTED.fullmatch(line)
    if found and ("\t" in found[2] or not can_say(clean(line))):
        return found[1].strip('"'), float(found[3].replace(",", "."))
    return line.strip('"'), None


def usable(
    entries: Sequence[str],
    can_say: Callable[[str], bool],
    where: str,
    fault: str = "hold what the model cannot produce",
) -> list[str]:
    """The entries that pass. The rest are named, in an error if nothing with a letter passes."""
    passes = list(map(can_say, entries))
    kept = [entry for entry, is_good in zip(entries, passes, strict=True) if is_good]
    lost = [entry for entry, is_good in zip(entries, passes, strict=True) if not is_good]
    if not lost:
        return kept
    remedy = "Check their spelling."
    for case, change in (("capitals", str.upper), ("small letters", str.lower)):
        if 2 * sum(can_say(change(entry)) for entry in lost[:100]) > len(lost[:100]):
            remedy = f"Write them in {case}."
    examples = ", ".join(repr(entry[:40]) for entry in lost[:_SHOWN])
    message = f"{where}: {len(lost):,} of {len(entries):,} entries {fault}, such as {examples}."
    if not any(character.isalpha() for entry in kept for character in entry):
        raise DataError(f"{message} {remedy}")
    log.warning("%s They are left out. %s", message, remedy)
    return kept
