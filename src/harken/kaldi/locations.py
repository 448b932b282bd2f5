"""Where one value lies: an extended file name, and perhaps a range of rows and columns."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harken import files
from harken.kaldi import streams
from harken.kaldi.tokens import Error
from harken.kaldi.values import ValueReader

_RANGE = re.compile(r"(.*)\[([-\d:, ]*)\]", re.DOTALL)
_BOUNDS = re.compile(r"(\d{1,10}):(\d{1,10})")
_ROWS_PAST_THE_END = 2  # what Kaldi forgives, since segments' times are rounded


def split_range(location: str) -> tuple[str, str | None]:
    found = _RANGE.fullmatch(location)
    return (found[1], found[2]) if found else (location, None)


def search_folders(folder: Path) -> list[Path]:
    """Where the relative paths in a script of this folder may start.

    For Kaldi that is the working folder: the recipe's, which is most often two above the script.
    """
    return [Path(), folder, *folder.resolve().parents[:3]]


def anchor(location: str, folders: Sequence[Path], found: dict[str, str] | None = None) -> str:
    """The location with a path that works from here. `found` remembers paths between calls."""
    name = split_range(location)[0]
    if streams.is_command(name):
        return location
    path, found = streams.split_offset(name)[0], {} if found is None else found
    if path not in found:
        found[path] = str(files.locate(path, folders))
    return found[path] + location[len(path) :]


def read_location(location: str, read_value: ValueReader) -> Any:
    name, bounds = split_range(location)
    with streams.open_reader(name) as reader:
        value = read_value(reader)
    if bounds is None:
        return value
    if not isinstance(value, np.ndarray) or len(parts := bounds.split(",")) > value.ndim:
        raise Error(f"{location}: only matrices and vectors have such ranges. Remove it.")
    for axis, part in enumerate(parts):
        if part.strip() == ":":
            continue
        size, found = value.shape[axis], _BOUNDS.fullmatch(part.strip())
        first, last = map(int, found.groups()) if found else (1, 0)
        if first > min(last, size - 1) or last >= size + (0 if axis else _ROWS_PAST_THE_END + 1):
            raise Error(
                f"{location}: {part!r} is no range of its {size} {('rows', 'columns')[axis]}. "
                "Write first:last, counted from 0 and both included."
            )
        value = value[:, first : last + 1] if axis else value[first : last + 1]
    return value.copy()
