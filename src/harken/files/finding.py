"""Finding the file that a list names, and opening it."""

import functools
import itertools
import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from harken.errors import DataError


def fold_name(name: str) -> str:
    """Fold case and Unicode composition, as Windows and macOS do when they compare names."""
    return unicodedata.normalize("NFC", name).casefold()


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (never raises)


def locate(name: str, folders: Sequence[Path], endings: Sequence[str] = ()) -> Path:
    """Find `name` in the first of `folders` that has it, or else return its path in the first.

    The name may lack one of the `endings`. Without an exact match, a case-insensitive one will do.
    """
    # A list written on Windows has backslashes, which elsewhere are ordinary characters.
    spellings = dict.fromkeys([name, name.replace("\\", "/")])
    names = [os.path.expanduser(each + end) for end in (*endings, "") for each in spellings]  # noqa: PTH111
    for candidate, folder in itertools.product(names, folders):
        if os.path.exists(path := folder / candidate):  # noqa: PTH110 (never raises)
            return path
    matches = (_loose_match(folder / each) for each, folder in itertools.product(names, folders))
    return next(filter(None, matches), folders[0] / name)


def _loose_match(path: Path) -> Path | None:
    """Glob libraries can ignore case, but none matches composed accents with decomposed ones."""
    match = Path(path.anchor)
    try:
        for part in path.parts[bool(path.anchor) :]:
            if not (match / part).exists():
                (part,) = _listing(match.absolute(), match.stat().st_mtime_ns)[fold_name(part)]
            match /= part
    except (OSError, ValueError, KeyError):
        return None
    return match


@functools.lru_cache(64)
def _listing(folder: Path, _changed_at: int) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for path in folder.iterdir():
        names.setdefault(fold_name(path.name), []).append(path.name)
    return names


def open_binary(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}. Check the path.") from None


def cache_folder(name: str) -> Path:
    """Return the folder of one of Harken's caches. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "harken" / name
