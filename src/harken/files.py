"""Opening what users give us, and writing so that no reader sees half a file."""

import codecs
import contextlib
import errno
import functools
import glob
import gzip
import io
import itertools
import math
import os
import shutil
import unicodedata
import uuid
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from harken.errors import ConfigError, DataError

MAX_LINE_CHARACTERS, MAX_TEXT_CHARACTERS = 1_000_000, 100_000_000
MAX_UNPACKING, _SMALL_BYTES = 200, 2**22  # real text shrinks by 3 to 50 times
ENCODING_VARIABLE = "HARKEN_ENCODING"
_AS_ZERO = "harken-zero"  # what cannot be decoded, like a NUL, is no text
codecs.register_error(_AS_ZERO, lambda error: ("\0", error.end))
# The workers of a killed run hold its lock for up to five seconds more.
LOCK_WAIT_SECONDS = 8
_CANNOT_WRITE = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES
_LOCK_FILE = ".lock"
GZIP_MARK = b"\x1f\x8b\x08"

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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


def check_unpacked(path: Path, size: int, packed: int, most: float = math.inf) -> None:
    if size > min(most, max(_SMALL_BYTES, MAX_UNPACKING * packed)):
        raise DataError(
            f"{path} unpacks from {packed:,} bytes to {size:,} or more, which is past the limit. "
            "If that is right, give it as plain text."
        )


class _Unzipped(io.RawIOBase):
    def __init__(self, packed: BinaryIO, path: Path) -> None:
        self._packed, self._path, self._file = packed, path, gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._file.readinto(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise DataError(f"{self._path} cannot be unpacked ({error}). Copy it again.") from None
        if self._packed.seekable():
            check_unpacked(self._path, self._file.tell(), self._packed.tell())
        return count


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    with open_binary(path) as raw:
        buffered = io.BufferedReader(raw)  # type: ignore[type-var]
        is_packed = buffered.peek(3).startswith(GZIP_MARK)
        yield io.BufferedReader(_Unzipped(buffered, path), 2**16) if is_packed else buffered


def _encoding(path: Path, start: bytes, usual: str | None) -> str:
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    if not (legacy := usual or os.environ.get(ENCODING_VARIABLE)):
        return "utf-8"
    try:
        "".encode(legacy)
    except LookupError:
        raise ConfigError(f"{legacy!r} is no encoding. Give one such as cp1252 or gbk.") from None
    with contextlib.suppress(UnicodeDecodeError):
        if is_file(path):
            with _unpacked(path) as stream:
                blocks = codecs.iterdecode(iter(lambda: stream.read(2**20), b""), "utf-8")
                if not any("\0" in block for block in blocks):
                    return "utf-8"
    return legacy


def read_lines(path: Path, legacy: str | None = None) -> Iterator[tuple[int, str]]:
    """The numbered lines of a text file, gzipped or not, without their ends.

    It is UTF-8 unless a byte-order mark says otherwise. If it is not, it is in the `legacy`
    encoding or the one that the user names. None is guessed, which would change words in silence.
    """
    with _unpacked(path) as buffered:
        encoding = _encoding(path, buffered.peek(4), legacy)
        text = io.TextIOWrapper(buffered, encoding, errors=_AS_ZERO)
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), 1):
            if len(line) == MAX_LINE_CHARACTERS:
                raise DataError(
                    f"{path}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters. "
                    "Put one record on each line."
                )
            if "\0" in line:
                raise DataError(
                    f"{path}, line {number}: not {encoding.upper()} text. Save the file as UTF-8, "
                    "or name its encoding before the command, as in `harken --encoding cp1252`."
                )
            # Files that were joined with `cat` carry a mark at each seam; old ones end in Ctrl-Z.
            yield number, line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\x1a")


def read_keyed_lines(path: Path) -> Iterator[tuple[int, str, str]]:
    """The number, first word and rest of each line that is not blank, as in Kaldi's `text`."""
    for number, line in read_lines(path):
        if fields := line.split(maxsplit=1):
            yield number, fields[0], fields[1].strip() if len(fields) > 1 else ""


def read_text(path: Path, most: int = MAX_TEXT_CHARACTERS) -> str:
    lines, size = [], 0
    for _, line in read_lines(path):
        lines.append(line)
        if (size := size + len(line) + 1) > most:
            raise DataError(f"{path} is longer than {most:,} characters. Check the file.")
    return "\n".join(lines)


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
    except OSError as error:
        if error.filename in (None, str(temporary)) and error.errno in _CANNOT_WRITE:
            error.filename = str(path)
        raise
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


def is_empty(folder: Path, but: Collection[str] = ()) -> bool:
    """Whether the folder holds nothing but hidden files, and those names."""
    return all(path.name.startswith(".") or path.name in but for path in folder.iterdir())


def remove_partial(folder: Path, name: str | None = None) -> None:
    """What a killed process was writing, for that name or any. The caller holds a lock."""
    for path in folder.glob(f".{glob.escape(name) if name else '*'}.{'[0-9a-f]' * 8}.partial"):
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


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
