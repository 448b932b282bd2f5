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
_MAX_WORDS = 20


class Replacements:
    """Rules from a file, each line of which has a phrase and its possibly empty replacement."""

    def __init__(self, path: str | Path) -> None:
        self.path, self._pairs = str(path), list[tuple[int, str, str]]()
        for number, line in files.read_lines(Path(path)):
            if not (line := _COMMENT.sub("", line)).strip(" \t,;"):
                continue
            cells = _cells(line)
            if len(cells) < 2 or any(cells[2:]) or not 0 < len(cells[0].split()) <= _MAX_WORDS:
                raise DataError(
                    f"{path}, line {number}: expected a phrase of up to {_MAX_WORDS} words, and "
                    "what it counts as. Write it as in `okay = OK`, or begin the line with #."
                )
            self._pairs.append((number, cells[0], cells[1]))
        if not self._pairs:
            raise DataError(f"{path} has no replacements. Write one a line, as in `okay = OK`.")
        self._table = functools.cache(self._table_for)
        self._table("none")

    def __call__(self, words: Sequence[str], rule: Normalization) -> list[str]:
        """Replace phrases in words that `rule` has normalised. The longest phrase wins."""
        table, longest = self._table(rule)
        result, start = list[str](), 0
        while start < len(words):
            phrases = (tuple(words[start : start + size]) for size in range(longest, 0, -1))
            phrase = next((each for each in phrases if each in table), (words[start],))
            result += table.get(phrase, phrase)
            start += len(phrase)
        return result

    def _table_for(self, rule: Normalization) -> tuple[dict[tuple[str, ...], list[str]], int]:
        table: dict[tuple[str, ...], list[str]] = {}
        for number, *sides in self._pairs:
            old, new = (split_words(normalized(str(each), rule)) for each in sides)
            if old and table.setdefault(tuple(old), new) != new:
                raise DataError(
                    f"{self.path}, line {number}: {sides[0]!r} has another replacement above. "
                    "Keep one of them."
                )
        for phrase in table:  # follow chains such as a = b, b = c, stopping at a cycle
            seen = {phrase}
            while (new_phrase := tuple(table[phrase])) in table and new_phrase not in seen:
                seen.add(new_phrase)
                table[phrase] = table[new_phrase]
        return table, max(map(len, table), default=0)


def _cells(line: str) -> list[str]:
    if _EQUALS.search(line):
        return [each.strip() for each in _EQUALS.split(line)]
    for separator in "\t|;,":
        first, *rest = (each.strip() for each in next(csv.reader([line], delimiter=separator)))
        if rest:
            return [first, *([each for each in rest if each] or [""])]
    return []
