"""Reading text files, gzipped or not, within limits on their size."""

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
from harken.files.finding import open_binary

MAX_LINE_CHARACTERS, MAX_TEXT_CHARACTERS = 1_000_000, 100_000_000
MAX_COMPRESSION_RATIO, _SMALL_BYTES = 200, 2**22  # real text shrinks by 3 to 50 times
ENCODING_VARIABLE = "HARKEN_ENCODING"
GZIP_MARK = b"\x1f\x8b\x08"

_UNICODE = "utf-8", "utf-8-sig", "utf-16", "utf-32"
_BOM_BYTES = 4
# A code page may first differ from UTF-8 far into a file.
_DETECTION_BYTES = 2**27
# Undecodable bytes become NUL, which no text has, so that the error can name their line.
_AS_NUL = "harken-nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", error.end))


def check_unpacked(path: Path, size: int, packed: int, max_size: float = math.inf) -> None:
    if size > min(max_size, max(_SMALL_BYTES, MAX_COMPRESSION_RATIO * packed)):
        raise DataError(
            f"{path} unpacks from {packed:,} bytes to {size:,} or more, which is past the limit. "
            "If that is right, give it as plain text."
        )


class _Unzipped(io.RawIOBase):
    """A gzip reader with a limit on the compression ratio, which `gzip` itself lacks."""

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


def _check_encoding(name: str) -> None:
    try:
        "".encode(name)
    except LookupError:
        raise ConfigError(f"{name!r} is no encoding. Give one such as cp1252 or gbk.") from None


@contextlib.contextmanager
def _open_text(path: Path, code_page: str | None = None) -> Iterator[io.TextIOWrapper]:
    import chardet  # too slow for `harken --help`

    code_page = code_page or os.environ.get(ENCODING_VARIABLE)
    _check_encoding(default := code_page or "utf-8")
    examined = _DETECTION_BYTES if code_page else _BOM_BYTES
    with open_binary(path) as file:
        raw: Any = io.BufferedReader(file)
        if raw.peek(len(GZIP_MARK)).startswith(GZIP_MARK):
            raw = _Unzipped(raw, path)
        stream = io.BufferedReader(raw, max(examined, 2**16))
        sample = stream.peek()
        if not sample[-1:].isascii():  # or a last é would pass for UTF-8 that is cut off
            sample += b"\n"
        # chardet may choose only Unicode, since a wrong code page would silently change words.
        detected = chardet.detect(
            sample, max_bytes=examined, include_encodings=_UNICODE, no_match_encoding=None
        )
        yield io.TextIOWrapper(stream, detected["encoding"] or default, _AS_NUL)


def read_start(path: Path) -> str:
    """Read enough of a file to detect its format, without leading white space."""
    with _open_text(path) as text:
        return text.read(2**12).lstrip("\ufeff").lstrip()


def read_lines(
    path: Path, code_page: str | None = None, max_length: int = MAX_LINE_CHARACTERS
) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines of a text file, gzipped or not, without their line endings.

    A file that is not Unicode is read in `code_page`, or else in the one that the user has named.
    """
    with _open_text(path, code_page) as text:
        encoding = text.encoding
        for number, line in enumerate(iter(lambda: text.readline(max_length), ""), 1):
            if len(line) == max_length:
                raise DataError(
                    f"{path}, line {number}: longer than {max_length:,} characters. "
                    "Put one record on each line."
                )
            if "\0" in line:
                raise DataError(
                    f"{path}, line {number}: not {encoding.upper()} text. Save the file as UTF-8, "
                    "or name its encoding before the command, as in `harken --encoding cp1252`."
                )
            # Files joined with `cat` have a byte-order mark at each seam; DOS files end in Ctrl-Z.
            yield number, line.removeprefix("\ufeff").removesuffix("\n").removesuffix("\x1a")


def read_keyed_lines(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield the number, first word and rest of each non-blank line, as in Kaldi's `text`."""
    for number, line in read_lines(path):
        if fields := line.split(maxsplit=1):
            yield number, fields[0], fields[1].strip() if len(fields) > 1 else ""


def read_text(path: Path, max_size: int = MAX_TEXT_CHARACTERS) -> str:
    lines, size = [], 0
    for _, line in read_lines(path, max_length=max(max_size, MAX_LINE_CHARACTERS)):
        lines.append(line)
        if (size := size + len(line) + 1) > max_size:
            raise DataError(f"{path} is longer than {max_size:,} characters. Check the file.")
    return "\n".join(lines)
