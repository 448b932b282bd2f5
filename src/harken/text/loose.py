"""The words of a transcript as people write it: with speakers' names, times and (notes)."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from harken.text.cleaning import clean
from harken.text.scripts import split_words
from harken.text.spoken import plain

_CLOCK = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?"
_TIME = re.compile(rf"[\[(]{_CLOCK}[\])]|^{_CLOCK}(?:\s*-+>?\s*{_CLOCK})?(?=\s|$)")
_NAME = r"([^\W\d_][\w.'’-]{0,24}(?: [\w.'’-]{1,24}){0,2})"
# "Ann: Hello", "**Ann:** Hello", "Ann (12:30): Hello", and a line "Ann  12:30".
_LABEL = re.compile(rf"^[\s>*_-]*{_NAME}[*_]* ?(?:[:：](?!\d|//)[*_]*|{_CLOCK}$)")
_NOTE = re.compile(
    r"\([^()]{1,40}\)|\[[^\[\]]{1,60}\]|<[^<>]{1,30}>|\*[^*]{1,30}\*|（[^（）]{1,12}）"
)


class WrittenWord(NamedTuple):
    """As its author wrote it, with any space before it. One in brackets may be a note."""

    text: str
    speaker: str | None
    is_in_brackets: bool = False
    starts_line: bool = False


def words_of(passages: Iterable[tuple[str, str | None]]) -> list[WrittenWord]:
    """Of texts in order, each with its speaker if that is known."""
    lines = [
        (_TIME.sub("", clean(line)).strip(), speaker)
        for text, speaker in passages
        for line in text.splitlines()
    ]
    labels = [_label_of(line) for line, _ in lines]
    is_dialogue = sum(map(bool, labels)) >= max(2, sum(bool(line) for line, _ in lines) / 20)
    words: list[WrittenWord] = []
    named = None
    for (line, speaker), label in zip(lines, labels, strict=True):
        if is_dialogue and label:
            named, line = label[1], line[label.end() :]
        signs = ""  # that stand alone before the line's first word
        count = len(words)
        for text, is_in_brackets in _split(f" {line.strip()}"):
            if plain(text):
                words.append(
                    WrittenWord(signs + text, named or speaker, is_in_brackets, len(words) == count)
                )
                signs = ""
            elif len(words) > count:
                words[-1] = words[-1]._replace(text=words[-1].text + text)
            else:
                signs += text
    return words


def text_of(words: Iterable[WrittenWord]) -> str:
    return clean("".join(word.text for word in words))


def _label_of(line: str) -> re.Match[str] | None:
    """`He said: ...` is no label, since a name has no word in small letters."""
    found = _LABEL.match(line)
    return found if found and not any(word.islower() for word in found[1].split()[1:]) else None


def _split(line: str) -> Iterator[tuple[str, bool]]:
    notes = {at for note in _NOTE.finditer(line) for at in range(*note.span())}
    end = 0
    for word in split_words(line):
        start, first = end, line.index(word, end)
        end = first + len(word)
        letters = [at for at in range(first, end) if line[at].isalnum()]
        yield line[start:end], bool(letters) and notes.issuperset(letters)
