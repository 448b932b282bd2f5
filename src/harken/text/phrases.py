"""Reading hotwords, and reporting the words that a model cannot produce."""

import logging
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from more_itertools import partition

from harken import files
from harken.errors import ConfigError, DataError
from harken.text.normalisation import clean

log = logging.getLogger(__name__)

MAX_PHRASES, MAX_PHRASE_CHARACTERS, MAX_WEIGHT = 100_000, 200, 1000
Hotwords = str | os.PathLike[str] | Iterable[str] | Mapping[str, float]

_WEIGHTED = re.compile(r"(.*?)(\s*[\t:|,;]\s*|\s+)([-+]?(?:\d+[.,]?\d*|\.\d+))")
_MAX_EXAMPLES, _MAX_USUAL_WEIGHT = 5, 10


def read_hotwords(
    source: Hotwords, can_produce: Callable[[str], bool], default_weight: float
) -> dict[str, float]:
    """Return the phrases that the model can produce, with their weights, and warn of the rest.

    `source` is a file, phrases, or phrases with weights. A weight may be left out.
    """
    entries: Iterable[tuple[str, str, float | None]]
    name = "hotwords"
    if isinstance(source, str | os.PathLike):
        name, lines = os.fspath(source), files.read_lines(Path(source))
        entries = ((f"{name}, line {n}", *_parse(line, can_produce)) for n, line in lines)
    else:
        weights = source if isinstance(source, Mapping) else dict.fromkeys(source)
        entries = ((name, phrase, weights[phrase]) for phrase in weights)
    phrases: dict[str, float] = {}
    for where, text, weight in entries:
        if not isinstance(text, str) or not isinstance(weight or 0, numbers.Real):
            expected = "phrases, or a dictionary of their weights"
            raise ConfigError(f"hotwords takes {expected}: {text!r}.")
        if len(text) > MAX_PHRASE_CHARACTERS or len(phrases) == MAX_PHRASES:
            raise DataError(
                f"{where}: the limits are {MAX_PHRASES:,} phrases of {MAX_PHRASE_CHARACTERS} "
                "characters. For more text, make a language model with `harken lm`."
            )
        if not abs(weight or 0) <= MAX_WEIGHT:
            raise DataError(f"{where}: the weight {weight} is beyond {MAX_WEIGHT}. Try 2 to 10.")
        if isinstance(source, str | os.PathLike) and (weight or 0) > _MAX_USUAL_WEIGHT:
            message = "%s: %g is taken as the weight of %r, and is very high"
            log.warning(message, where, weight, text)
        if phrase := clean(text):
            phrases[phrase] = default_weight if weight is None else weight
    return {phrase: phrases[phrase] for phrase in usable(list(phrases), can_produce, name)}


def _parse(line: str, can_produce: Callable[[str], bool]) -> tuple[str, float | None]:
    """A final number is a weight if it follows a tab, or if the model could not produce it."""
    line = line.strip().rstrip(",;")
    if line.startswith("#"):
        return "", None
    match = len(line) <= MAX_PHRASE_CHARACTERS and _WEIGHTED.fullmatch(line)
    if match and ("\t" in match[2] or not can_produce(clean(line))):
        return match[1].strip('"'), float(match[3].replace(",", "."))
    return line.strip('"'), None


def usable(
    entries: Sequence[str],
    can_produce: Callable[[str], bool],
    where: str,
    fault: str = "hold what the model cannot produce",
) -> list[str]:
    """Return the entries that can be produced. Warn of the rest, or raise if no word is left."""
    lost, kept = map(list, partition(can_produce, entries))
    if not lost:
        return kept
    remedy = "Check their spelling."
    for case, change in (("capitals", str.upper), ("small letters", str.lower)):
        if 2 * sum(can_produce(change(entry)) for entry in lost[:100]) > len(lost[:100]):
            remedy = f"Write them in {case}."
    examples = ", ".join(repr(entry[:40]) for entry in lost[:_MAX_EXAMPLES])
    message = f"{where}: {len(lost):,} of {len(entries):,} entries {fault}, such as {examples}."
    if not any(character.isalpha() for entry in kept for character in entry):
        raise DataError(f"{message} {remedy}")
    log.warning("%s They are left out. %s", message, remedy)
    return kept
