"""Finding the recordings in a folder."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from harken.audio import decoding
from harken.errors import DataError

# Recordings that cannot be decoded must be reported, not overlooked.
_UNSUPPORTED = {"gsm", "pcm", "raw"}
AUDIO_SUFFIXES = decoding.SUFFIXES | decoding.OTHER_SUFFIXES | _UNSUPPORTED


def is_audio(path: Path | str) -> bool:
    stem, _, suffix = os.fspath(path).rpartition(".")
    return bool(stem) and suffix.lower() in AUDIO_SUFFIXES


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name != "__MACOSX"


def walk(root: Path) -> Iterator[list[Path]]:
    """The visible files of each folder below `root`, in order of name."""

    def refuse(error: OSError) -> None:
        raise DataError(f"{error.filename}: {error.strerror}. Make the folder readable.")

    visited = set()
    for name, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        if (real_path := folder.resolve()) in visited:
            subfolders.clear()
            continue
        visited.add(real_path)
        subfolders[:] = sorted(filter(_is_visible, subfolders))
        yield [folder / each for each in sorted(filter(_is_visible, names))]


def visible_files(folder: Path) -> list[Path]:
    return next(walk(folder)) if folder.is_dir() else []


def recordings(root: Path) -> Iterator[Path]:
    return (path for paths in walk(root) for path in paths if is_audio(path))


def id_of(path: Path) -> str:
    """The path without its suffix, in Unicode NFC however the file system stores accents."""
    name = os.fsencode(path.with_suffix("").as_posix())
    return unicodedata.normalize("NFC", name.decode(errors="backslashreplace"))
