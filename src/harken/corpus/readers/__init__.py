"""A reader for each layout. Its `read(path, options)` returns None for any other layout."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance

Items = Iterator[Utterance | Problem]


class ReadOptions(NamedTuple):
    """What the caller asks of a reader.

    Attributes:
        need_text: if false, a missing transcript counts as empty and is no problem.
        columns: for roles such as `text`, the name or the number of a table's column.
        as_written: a transcript may be missing, but one that exists needs words and a recording.
    """

    need_text: bool = True
    allow_commands: bool = False
    columns: Mapping[str, str] = {}
    as_written: bool = False
