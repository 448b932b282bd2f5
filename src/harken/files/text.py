"""Reading text however it was saved, within limits."""

import codecs
import contextlib
import gzip
import io
import math
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from harken.errors import ConfigError, DataError
from harken.files.finding import is_file, open_binary

MAX_LINE_CHARACTERS, MAX_TEXT_CHARACTERS = 1_000_000, 100_000_000
MAX_UNPACKING, _SMALL_BYTES = 200, 2**22  # real text shrinks by 3 to 50 times
ENCODING_VARIABLE = "HARKEN_ENCODING"
_AS_ZERO = "harken-zero"  # what cannot be decoded, like a NUL, is no text
codecs.register_error(_AS_ZERO, lambda error: ("\0", error.end))
GZIP_MARK = b"\x1f\x8b\x08"

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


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


@contextlib.contextmanager
def _open_text(path: Path, legacy: str | None = None) -> Iterator[io.TextIOWrapper]:
    with _unpacked(path) as buffered:
        yield io.TextIOWrapper(buffered, _encoding(path, buffered.peek(4), legacy), _AS_ZERO)


def read_start(path: Path) -> str:
    """Enough of a file to tell its kind, from the first character that is no space."""
    with _open_text(path) as text:
        return text.read(2**12).lstrip("\ufeff").lstrip()


def read_lines(
    path: Path, legacy: str | None = None, longest: int = MAX_LINE_CHARACTERS
) -> Iterator[tuple[int, str]]:
    """The numbered lines of a text file, gzipped or not, without their ends.

    It is UTF-8 unless a byte-order mark says otherwise. If it is not, it is in the `legacy`
    encoding or the one that the user names. None is guessed, which would change words in silence.
    """
    with _open_text(path, legacy) as text:
        encoding = text.encoding
        for number, line in enumerate(iter(lambda: text.readline(longest), ""), 1):
            if len(line) == longest:
                raise DataError(
                    f"{path}, line {number}: longer than {longest:,} characters. "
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
    for _, line in read_lines(path, longest=max(most, MAX_LINE_CHARACTERS)):
        lines.append(line)
        if (size := size + len(line) + 1) > most:
            raise DataError(f"{path} is longer than {most:,} characters. Check the file.")
    return "\n".join(lines)
