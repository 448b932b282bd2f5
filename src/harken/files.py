"""Opening what users give us, and writing so that no reader sees half a file."""

import codecs
import contextlib
import gzip
import io
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from harken.errors import DataError

MAX_LINE_CHARACTERS = 1_000_000
# The workers of a killed run hold its lock for up to five seconds more.
LOCK_WAIT_SECONDS = 8
_LOCK_FILE = ".lock"
GZIP_MARK = b"\x1f\x8b\x08"

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def locate(name: str, folders: Sequence[Path]) -> Path:
    """`name` in the first of `folders` that has it; in the first of all, if none has."""
    # A list written on Windows has backslashes, which elsewhere are letters of a name.
    for spelling in dict.fromkeys([name, name.replace("\\", "/")]):
        for folder in folders:
            path = folder / os.path.expanduser(spelling)  # noqa: PTH111 (never raises)
            if os.path.exists(path):  # noqa: PTH110 (never raises)
                return path
    return folders[0] / name


def open_binary(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}. Check the path.") from None


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    with open_binary(path) as raw:
        buffered = io.BufferedReader(raw)  # type: ignore[type-var]
        if not buffered.peek(3).startswith(GZIP_MARK):
            yield buffered
            return
        try:
            yield io.BufferedReader(gzip.GzipFile(fileobj=buffered))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"{path} cannot be unpacked ({error}). Copy it again.") from None


def read_lines(path: Path, usual: str = "utf-8") -> Iterator[tuple[int, str]]:
    """The numbered lines of a text file, gzipped or not, without their ends.

    Its encoding is the `usual` one unless a byte-order mark says otherwise. Others are refused:
    a guess would change transcripts in silence.
    """
    with _unpacked(path) as buffered:
        start = buffered.peek(4)
        encoding = next((name for mark, name in _MARKS.items() if start.startswith(mark)), usual)
        text = io.TextIOWrapper(buffered, encoding, errors="replace")
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), 1):
            if len(line) == MAX_LINE_CHARACTERS:
                raise DataError(
                    f"{path}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters. "
                    "Put one record on each line."
                )
            if "\ufffd" in line or "\0" in line:
                raise DataError(
                    f"{path}, line {number}: not UTF-8 text, or damaged by an earlier conversion "
                    "(U+FFFD). Save the file as UTF-8."
                )
            # Files that were joined with `cat` carry a mark at each seam.
            yield number, line.removeprefix("\ufeff").removesuffix("\n")


def read_keyed_lines(path: Path) -> Iterator[tuple[int, str, str]]:
    """The number, first word and rest of each line that is not blank, as in Kaldi's `text`."""
    for number, line in read_lines(path):
        if fields := line.split(maxsplit=1):
            yield number, fields[0], fields[1].strip() if len(fields) > 1 else ""


def read_text(path: Path) -> str:
    return "\n".join(line for _, line in read_lines(path))


def _beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only when the block ends well."""
    temporary = _beside(path)
    try:
        with temporary.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder that takes the place of `path`, and all in it, only when the block ends well."""
    path = path.resolve()
    temporary, old = _beside(path), _beside(path)
    temporary.mkdir()
    try:
        yield temporary
        if path.exists():
            path.rename(old)
        temporary.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(temporary, ignore_errors=True)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make `folder`, and keep other processes from writing to it during the block."""
    import filelock  # loads asyncio, which is too slow for `harken --help`

    if folder.exists() and not folder.is_dir():
        raise DataError(f"{folder} is a file. Choose another name for the folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK_FILE)
    try:
        lock.acquire(timeout=LOCK_WAIT_SECONDS)
    except filelock.Timeout:
        raise DataError(f"Another process is writing to {folder}. Wait, or stop it.") from None
    try:
        yield
    finally:
        lock.release()


def check_free(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise DataError(f"{folder} exists already. Remove it, or choose another name.")


def is_empty(folder: Path) -> bool:
    """Whether the folder holds nothing but hidden files."""
    return all(path.name.startswith(".") for path in folder.iterdir())


def write_bytes(path: Path, data: bytes) -> None:
    with atomic_write(path) as stream:
        stream.write(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def check_format(path: Path | str, found: object, supported: int) -> None:
    """Refuse a stored file whose format version this release does not know."""
    if found != supported:
        raise DataError(
            f"{path}: its format version is {found!r}, but this Harken reads version {supported}. "
            "If a newer Harken wrote it, upgrade."
        )
