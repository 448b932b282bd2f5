"""Finding the file that a list names, and opening it."""

import functools
import itertools
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from harken.errors import DataError


def loosely(name: str) -> str:
    """As Windows and macOS compare names: without case, and however accents are composed."""
    return unicodedata.normalize("NFC", name).casefold()


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (never raises)


def locate(name: str, folders: Sequence[Path], endings: Sequence[str] = ()) -> Path:
    """`name` in the first of `folders` that has it; in the first of all, if none has.

    It may lack one of the `endings`. Failing an exact match, one that matches `loosely` will do.
    """
    # A list written on Windows has backslashes, which elsewhere are letters of a name.
    spellings = dict.fromkeys([name, name.replace("\\", "/")])
    names = [os.path.expanduser(each + end) for end in (*endings, "") for each in spellings]  # noqa: PTH111
    for each, folder in itertools.product(names, folders):
        if os.path.exists(path := folder / each):  # noqa: PTH110 (never raises)
            return path
    found = (_loose_match(folder / each) for each, folder in itertools.product(names, folders))
    return next(filter(None, found), folders[0] / name)


def _loose_match(path: Path) -> Path | None:
    """Glob libraries can ignore case, but none matches composed accents with decomposed ones."""
    place = Path(path.anchor)
    try:
        for part in path.parts[bool(path.anchor) :]:
            if not (place / part).exists():
                (part,) = _listing(place.absolute(), place.stat().st_mtime_ns)[loosely(part)]
            place /= part
    except (OSError, ValueError, KeyError):
        return None
    return place


@functools.lru_cache(64)
def _listing(folder: Path, _changed_at: int) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for path in folder.iterdir():
        names.setdefault(loosely(path.name), []).append(path.name)
    return names


def open_binary(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}. Check the path.") from None


def cache_folder(name: str) -> Path:
    """For what can be made again. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "harken" / name
