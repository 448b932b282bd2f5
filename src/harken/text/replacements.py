"""A user's own equivalences for scoring, such as `okay = OK`."""

import csv
import functools
import re
from collections.abc import Sequence
from pathlib import Path

from harken import files
from harken.errors import DataError
from harken.text.normalisation import Normalization, normalized
from harken.text.scripts import split_words

_EQUALS, _COMMENT = re.compile("=>|->|→|="), re.compile(r"(^|\s)#(\s.*|$)|^\s*#.*")
_MOST_WORDS = 20


class Replacements:
    """Each line of the file has a phrase, and what it counts as, which may be nothing."""

    def __init__(self, path: str | Path) -> None:
        self.path, self._pairs = str(path), list[tuple[int, str, str]]()
        for number, line in files.read_lines(Path(path)):
            if not (line := _COMMENT.sub("", line)).strip(" \t,;"):
                continue
            cells = _cells(line)
            if len(cells) < 2 or any(cells[2:]) or not 0 < len(cells[0].split()) <= _MOST_WORDS:
                raise DataError(
                    f"{path}, line {number}: expected a phrase of up to {_MOST_WORDS} words, and "
                    "what it counts as. Write it as in `okay = OK`, or begin the line with #."
                )
            self._pairs.append((number, cells[0], cells[1]))
        if not self._pairs:
            raise DataError(f"{path} has no replacements. Write one a line, as in `okay = OK`.")
        self._table = functools.cache(self._table_for)
        self._table("none")

    def __call__(self, words: Sequence[str], rule: Normalization) -> list[str]:
        """Of words that have passed through the rule. The longest phrase wins."""
        (table, longest), found, at = self._table(rule), list[str](), 0
        while at < len(words):
            phrases = (tuple(words[at : at + size]) for size in range(longest, 0, -1))
            phrase = next((each for each in phrases if each in table), (words[at],))
            found += table.get(phrase, phrase)
            at += len(phrase)
        return found

    def _table_for(self, rule: Normalization) -> tuple[dict[tuple[str, ...], list[str]], int]:
        table: dict[tuple[str, ...], list[str]] = {}
        for number, *sides in self._pairs:
            old, new = (split_words(normalized(str(each), rule)) for each in sides)
            if old and table.setdefault(tuple(old), new) != new:
                raise DataError(
                    f"{self.path}, line {number}: {sides[0]!r} has another replacement above. "
                    "Keep one of them."
                )
        for phrase in table:  # a = b and b = c make a count as c, and a circle ends where it began
            seen = {phrase}
            while (new_phrase := tuple(table[phrase])) in table and new_phrase not in seen:
                seen.add(new_phrase)
                table[phrase] = table[new_phrase]
        return table, max(map(len, table), default=0)


def _cells(line: str) -> list[str]:
    if _EQUALS.search(line):
        return [each.strip() for each in _EQUALS.split(line)]
    for separator in "\t|;,":
        first, *others = (each.strip() for each in next(csv.reader([line], delimiter=separator)))
        if others:
            return [first, *([each for each in others if each] or [""])]
    return []
