"""The location of one value: Kaldi's rxfilename, perhaps with a range of rows and columns."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from harken.kaldi import streams
from harken.kaldi.tokens import Error, Reader
from harken.kaldi.values import ValueReader

_RANGE = re.compile(r"(.*)\[([-\d:, ]*)\]", re.DOTALL)
_BOUNDS = re.compile(r"(\d{1,10}):(\d{1,10})")
_ROWS_PAST_THE_END = 2  # Kaldi tolerates these, since segments' times are rounded


def split_range(location: str) -> tuple[str, str | None]:
    match = location.endswith("]") and _RANGE.fullmatch(location)
    return (match[1], match[2]) if match else (location, None)


def search_folders(folder: Path) -> list[Path]:
    """Return the folders from which the relative paths in a script of this folder are tried.

    Kaldi uses the working folder, which is the recipe's and most often two above the script.
    """
    return [Path(), folder, *folder.resolve().parents[:3]]


def resolve_path(location: str, find: Callable[[str], Path]) -> str:
    """Replace the path in a location with `find(path)`, keeping any offset and range."""
    name = split_range(location)[0]
    if streams.is_command(name):
        return location
    path = streams.split_offset(name)[0]
    return f"{find(path)}{location[len(path) :]}"


class LocationReader:
    """Reads values by location, keeping the last archive open because the next is often in it.

    Args:
        find: turns the path in a location into one that works from the working folder.
    """

    def __init__(self, read_value: ValueReader, find: Callable[[str], str] = str) -> None:
        self._read_value, self._find = read_value, find
        self._opened = contextlib.ExitStack()
        self._archive: tuple[str, Reader] | None = None

    def read(self, location: str) -> Any:
        name, bounds = split_range(location)
        path, offset = streams.split_offset(name)
        if offset is None:
            rxfilename = name if streams.is_command(name) else self._find(name)
            with streams.open_reader(rxfilename) as reader:
                value = self._read_value(reader)
        else:
            if self._archive and self._archive[0] == path:
                self._archive[1].seek(offset)
            else:
                self.close()
                opening = streams.open_reader(f"{self._find(path)}:{offset}")
                self._archive = path, self._opened.enter_context(opening)
            value = self._read_value(self._archive[1])
        return value if bounds is None else _select_range(value, bounds, location)

    def close(self) -> None:
        self._archive = None
        self._opened.close()


def _select_range(value: Any, bounds: str, location: str) -> np.ndarray:
    if not isinstance(value, np.ndarray) or len(parts := bounds.split(",")) > value.ndim:
        raise Error(f"{location}: only matrices and vectors have such ranges. Remove it.")
    for axis, part in enumerate(parts):
        if part.strip() == ":":
            continue
        size, match = value.shape[axis], _BOUNDS.fullmatch(part.strip())
        first, last = map(int, match.groups()) if match else (1, 0)
        if first > min(last, size - 1) or last >= size + (0 if axis else _ROWS_PAST_THE_END + 1):
            raise Error(
                f"{location}: {part!r} is no range of its {size} {('rows', 'columns')[axis]}. "
                "Write first:last, counted from 0 and both included."
            )
        value = value[:, first : last + 1] if axis else value[first : last + 1]
    return value.copy()
