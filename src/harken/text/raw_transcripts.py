"""Parsing transcripts as people write them, with speaker labels, timestamps and (notes)."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from harken.text.normalisation import clean
from harken.text.scripts import split_words
from harken.text.spoken import word_key

_CLOCK = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,-]\d+)?"
_TIMES = rf"{_CLOCK}(?:\s*-+>?\s*{_CLOCK})?"
_MARKED_TIME = re.compile(rf"[\[(#]{_TIMES}[\])#]")
_TIME_AT_AN_END = re.compile(rf"^{_TIMES}(?=\s|$)|(?<=[\s\]]){_TIMES}$")
_NAME = r"([^\W\d_][\w.,'’-]{0,24}(?: [\w.'’-]{1,24}){0,3})"
# "Ann: Hello", "**Ann:** Hello", "Ann (guest): Hello", "[Ann]: Hello", and a line "Ann  12:30".
_LABEL = re.compile(
    rf"^[\s>*_\[-]*{_NAME}[*_\]]* ?(?:\([^()]{{1,30}}\) ?)?(?:[:：](?!\d|//)[*_]*|{_CLOCK}$)"
)
_PARTICLES = {"al", "bin", "da", "de", "del", "den", "der", "di", "du", "la", "le", "van", "von"}
_NOT_NAMES = {"date", "duration", "location", "note", "notes", "place", "subject", "time", "title"}
_NOTE = re.compile(
    r"\([^()]{1,120}\)|\[[^\[\]]{1,120}\]|<[^<>]{1,30}>|\*[^*]{1,30}\*|（[^（）]{1,30}）"
)
_SPOKEN_SIGNS, _PUNCTUATION = set("&%$€£+@"), re.compile(r"[\s.,;:!?…—–\"'“”‘’«»„¿¡()，。！？、]+")


class WrittenWord(NamedTuple):
    """A word as its author wrote it, with any space before it. One in brackets may be a note."""

    text: str
    speaker: str | None
    is_in_brackets: bool = False
    starts_line: bool = False


def words_of(passages: Iterable[tuple[str, str | None]]) -> list[WrittenWord]:
    """Split consecutive texts, each with its speaker if that is known, into words."""
    lines = [
        (clean(_MARKED_TIME.sub("", line)), speaker)
        for text, speaker in passages
        for line in text.splitlines()
    ]
    # A single line may start with a time of day, so it takes two to show timestamps.
    has_times = sum(bool(_TIME_AT_AN_END.search(line)) for line, _ in lines) > 1
    bare = [_TIME_AT_AN_END.sub("", line).strip() if has_times else line for line, _ in lines]
    labels = [_label_of(raw) or _label_of(line) for (raw, _), line in zip(lines, bare, strict=True)]
    names = Counter(label[0] for label in labels if label)
    labelled = sum(len(line) for line, label in zip(bare, labels, strict=True) if label)
    are_headings = all(not label[1].strip() for label in labels if label)
    is_dialogue = names.total() > len(names) or (
        len(names) > 1 and (are_headings or 3 * labelled > sum(map(len, bare)))
    )
    words: list[WrittenWord] = []
    named = None
    for line, (_, speaker), label in zip(bare, lines, labels, strict=True):
        if is_dialogue and label:
            named, line = label
        words += _words_of_line(line, named or speaker)
    return words


def _words_of_line(line: str, speaker: str | None) -> list[WrittenWord]:
    """Punctuation that stands alone joins a word. Other signs, such as `>>`, are layout."""
    words: list[WrittenWord] = []
    opening = ""
    for text, is_in_brackets in _split(f" {line.strip()}"):
        if word_key(text) and (any(map(str.isalnum, text)) or text.strip() in _SPOKEN_SIGNS):
            words.append(WrittenWord(opening + text, speaker, is_in_brackets, not words))
            opening = ""
        elif _PUNCTUATION.fullmatch(text) and words:
            words[-1] = words[-1]._replace(text=words[-1].text + text)
        elif _PUNCTUATION.fullmatch(text):
            opening += text
    return words


def text_of(words: Iterable[WrittenWord]) -> str:
    return clean("".join(word.text for word in words))


def _label_of(line: str) -> tuple[str, str] | None:
    """Split off a speaker's label. `He said: ...` has none, since `said` is in lower case."""
    if not (match := _LABEL.match(line)) or match[1].lower() in _NOT_NAMES:
        return None
    is_name = all(word in _PARTICLES or not word.islower() for word in match[1].split()[1:])
    return (match[1], line[match.end() :]) if is_name else None


def _split(line: str) -> Iterator[tuple[str, bool]]:
    notes = {index for note in _NOTE.finditer(line) for index in range(*note.span())}
    end = 0
    for word in split_words(line):
        start, first = end, line.index(word, end)
        end = first + len(word)
        letters = [index for index in range(first, end) if line[index].isalnum()]
        yield line[start:end], bool(letters) and notes.issuperset(letters)
