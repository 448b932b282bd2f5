"""A reader for each layout. `read(path, request)` gives None if the path is of another."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance

Items = Iterator[Utterance | Problem]


class Request(NamedTuple):
    """How to read.

    Attributes:
        need_text: if not, a missing transcript is an empty one, and no problem.
        as_written: a transcript may be missing, but not its recording, and not be blank.
        columns: for roles such as `text`, the name or the number of a table's column.
    """

    need_text: bool = True
    allow_commands: bool = False
    columns: Mapping[str, str] = {}
    as_written: bool = False
