"""The small tables beside a graph: `words.txt`, `word_boundary.int` and `silence.csl`."""

import re
from pathlib import Path

from harken import files
from harken.errors import DataError

MAX_SYMBOLS = 20_000_000
_SYMBOL = re.compile(r"[ \t]*([^ \t]+)[ \t]+([0-9]{1,9})\s*")
_POSITIONS = ("begin", "singleton", "internal", "end", "nonword")


def read_symbols(path: Path) -> list[str]:
    """Read a text symbol table as a list indexed by label, with "" for gaps."""
    symbols: dict[int, str] = {}
    for number, line in files.read_lines(path):
        if not line.strip():
            continue
        match = _SYMBOL.fullmatch(line)
        if not match or int(match[2]) in symbols or int(match[2]) >= MAX_SYMBOLS:
            raise DataError(
                f"{path}, line {number}: expected a word and its own number below {MAX_SYMBOLS:,}, "
                f"found {line[:60]!r}. Copy the graph's file again."
            )
        symbols[int(match[2])] = match[1]
    return [symbols.get(id, "") for id in range(max(symbols, default=0) + 1)]


def read_word_boundaries(path: Path) -> dict[int, str]:
    """Read each phone's position in a word: begin, singleton, internal, end or nonword."""
    positions = {}
    for number, phone, position in files.read_keyed_lines(path):
        if not (re.fullmatch("[0-9]{1,9}", phone) and position in _POSITIONS):
            raise DataError(
                f"{path}, line {number}: expected a phone's number and one of "
                f"{', '.join(_POSITIONS)}. Copy the graph's file again."
            )
        positions[int(phone)] = position
    return positions


def read_integers(path: Path) -> list[int]:
    return [int(phone) for phone in re.findall("[0-9]{1,9}", files.read_text(path))]
