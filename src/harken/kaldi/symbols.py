"""The small tables beside a graph: `words.txt`, `word_boundary.int` and `silence.csl`."""

import re
from pathlib import Path

from harken import files
from harken.errors import DataError

MAX_SYMBOLS = 20_000_000
_SYMBOL = re.compile(r"[ \t]*([^ \t]+)[ \t]+([0-9]{1,9})\s*")
_PLACES = ("begin", "singleton", "internal", "end", "nonword")


def read_symbols(path: Path) -> list[str]:
    """By number. One that the file leaves out is empty."""
    symbols: dict[int, str] = {}
    for number, line in files.read_lines(path):
        if not line.strip():
            continue
        found = _SYMBOL.fullmatch(line)
        if not found or int(found[2]) in symbols or int(found[2]) >= MAX_SYMBOLS:
            raise DataError(
                f"{path}, line {number}: expected a word and its own number below {MAX_SYMBOLS:,}, "
                f"found {line[:60]!r}. Copy the graph's file again."
            )
        symbols[int(found[2])] = found[1]
    return [symbols.get(id, "") for id in range(max(symbols, default=0) + 1)]


def read_word_boundaries(path: Path) -> dict[int, str]:
    """Each phone's place in a word: begin, singleton, internal, end or nonword."""
    places = {}
    for number, phone, place in files.read_keyed_lines(path):
        if not (re.fullmatch("[0-9]{1,9}", phone) and place in _PLACES):
            raise DataError(
                f"{path}, line {number}: expected a phone's number and one of "
                f"{', '.join(_PLACES)}. Copy the graph's file again."
            )
        places[int(phone)] = place
    return places


def read_phone_list(path: Path) -> list[int]:
    return [int(phone) for phone in re.findall("[0-9]{1,9}", files.read_text(path))]
