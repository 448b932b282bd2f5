"""Kaldi's tokens, numbers and arrays, in binary and text. All other readers rest on this one."""

import io
import re
import struct
from typing import IO, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from harken.errors import DataError
from harken.kaldi import compression

BINARY_MARK = b"\0B"
MAX_TOKEN_BYTES = 4096
MAX_TEXT_BYTES = 2**30  # of one line or one matrix
MATRIX_MARKS = (b"FM ", b"DM ", b"CM ", b"CM2", b"CM3")
VECTOR_MARKS = (b"FV ", b"DV ")

_BLOCK, _LARGEST_BLOCK = 2**12, 2**24
_NEXT_HEADER = 128  # bytes read along with an array, which spares the next one a system call
_NOT_SPACE, _SPACE = re.compile(rb"\S"), re.compile(rb"\s")
_INTEGERS = {
    size: struct.Struct(code) for size, code in {4: "<i", 8: "<q", 252: "<I", 248: "<Q"}.items()
}
_REALS = {4: struct.Struct("<f"), 8: struct.Struct("<d")}
_SHAPE, _COMPRESSED_HEADER = struct.Struct("<BiBi"), struct.Struct("<ffii")
_PRECISIONS: dict[int, np.dtype] = {ord("F"): np.dtype("<f4"), ord("D"): np.dtype("<f8")}


class Error(DataError):
    """A Kaldi file is damaged, foreign or unsupported. The message gives the byte offset."""


class Reader:
    """Reads forwards through a file or a pipe.

    Args:
        name: what errors call the stream.
        offset: where the stream stands now.
        size: of the whole stream, if known. Without it, memory is taken only as bytes arrive.
    """

    def __init__(
        self, stream: IO[bytes], name: str, offset: int = 0, size: int | None = None
    ) -> None:
        self.name = name
        self.binary = True
        self._stream = stream
        self._size = size
        self._buffer, self._at, self._buffer_offset = b"", 0, offset

    @property
    def offset(self) -> int:
        return self._buffer_offset + self._at

    def fail(self, problem: str, offset: int | None = None) -> NoReturn:
        raise Error(f"{self.name}, byte {self.offset if offset is None else offset}: {problem}")

    def expected(self, wanted: str, found: bytes | None = None) -> NoReturn:
        """`found` is what was just consumed; without it, the next bytes are shown."""
        offset = self.offset - len(found or b"")
        if found := found or self.peek(16):
            remedy = "It is damaged, or another kind of file."
            self.fail(f"expected {wanted}, found {repr(found[:40])[1:]}. {remedy}", offset)
        self.fail(f"expected {wanted}, but the file ends. Copy or write it again.")

    def _fill(self, wanted: int = _BLOCK) -> bool:
        more = self._stream.read(min(wanted, _LARGEST_BLOCK))
        self._buffer, self._buffer_offset = self._buffer[self._at :] + more, self.offset
        self._at = 0
        return bool(more)

    def peek(self, count: int = 1) -> bytes:
        """The next bytes; fewer at the end."""
        while len(data := self._buffer[self._at : self._at + count]) < count:
            if not self._fill(max(count - len(data), _BLOCK)):
                break
        return data

    def take(self, count: int, what: str) -> bytes:
        data = self.peek(count)
        if len(data) < count:
            self.fail(f"expected {what}, but the file ends. Copy or write it again.")
        self._at += count
        return data

    def accept(self, data: bytes) -> bool:
        """Consume `data` if it comes next."""
        if found := self._buffer.startswith(data, self._at) or self.peek(len(data)) == data:
            self._at += len(data)
        return found

    def accept_at_hand(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        """A short cut for the usual case. It may miss, since it reads nothing from the stream."""
        if found := pattern.match(self._buffer, self._at):
            self._at = found.end()
        return found

    def seek(self, offset: int) -> None:
        """In a file of known size."""
        if 0 <= offset - self._buffer_offset <= len(self._buffer):
            self._at = offset - self._buffer_offset
        else:
            self._stream.seek(min(offset, self._size or 0))
            self._buffer, self._at, self._buffer_offset = b"", 0, offset

    def unpack(self, layout: struct.Struct, what: str) -> tuple[Any, ...]:
        return layout.unpack(self.take(layout.size, what))

    def start_object(self) -> None:
        """Learn from the mark whether what follows is binary."""
        self.binary = self.accept(BINARY_MARK)

    def skip_space(self) -> bool:
        """Move to the next other byte, and tell whether there is one."""
        while not (found := _NOT_SPACE.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._fill():
                return False
        self._at = found.start()
        return True

    def look(self, count: int = 1) -> bytes:
        """The first bytes of the next item."""
        if not self.binary:
            self.skip_space()
        return self.peek(count)

    def word(self, what: str) -> bytes:
        """The bytes up to the next white space, which stays."""
        self.skip_space()
        while not (found := _SPACE.search(self._buffer, self._at, self._at + MAX_TOKEN_BYTES)):
            if len(self._buffer) - self._at >= MAX_TOKEN_BYTES:
                self.expected(what)
            if not self._fill():
                break
        word = self._buffer[self._at : found.start() if found else None]
        self._at += len(word)
        return word or self.expected(what)

    def token(self, what: str = "a token") -> str:
        word = self.word(what)
        self._at += len(self.peek())
        return word.decode(errors="replace")

    def expect(self, *tokens: str) -> str:
        wanted = " or ".join(tokens)
        word = self.word(wanted)
        if (token := word.decode(errors="replace")) not in tokens:
            self.expected(wanted, word)
        self._at += len(self.peek())
        return token

    def accept_token(self, token: str) -> bool:
        if found := self.look(len(token)) == token.encode():
            self.expect(token)
        return found

    def through(self, end: bytes, what: str, *, or_to_the_end: bool = False) -> bytes:
        """The text before the next `end` byte. Both are consumed."""
        parts, start = [], self.offset
        while (place := self._buffer.find(end, self._at)) < 0:
            parts.append(self._buffer[self._at :])
            self._at = len(self._buffer)
            if b"\0" in parts[-1] or self.offset - start > MAX_TEXT_BYTES:
                self.fail(f"expected {what}, found binary data. The file is damaged.", start)
            if not self._fill(_BLOCK * len(parts)):
                return b"".join(parts) if or_to_the_end else self.expected(what)
        parts.append(self._buffer[self._at : place])
        self._at = place + 1
        return b"".join(parts)

    def line(self, what: str = "a line") -> bytes:
        return self.through(b"\n", what, or_to_the_end=True)

    def rest(self) -> bytes:
        data = self._buffer[self._at :] + self._stream.read()
        self._buffer, self._at, self._buffer_offset = b"", 0, self.offset + len(data)
        return data

    def _number(self, layouts: dict[int, struct.Struct], parse: Any, what: str) -> Any:
        if self.binary:
            if not (size := self.peek()) or size[0] not in layouts:
                self.expected(what)
            return layouts[size[0]].unpack_from(self.take(1 + layouts[size[0]].size, what), 1)[0]
        word = self.word(what)
        try:
            return parse(word)
        except ValueError:
            self.expected(what, word)

    def integer(self, what: str = "an integer") -> int:
        return int(self._number(_INTEGERS, int, what))

    def real(self, what: str = "a real number") -> float:
        return float(self._number(_REALS, float, what))

    def count(self, what: str, most: int = 2**31 - 1) -> int:
        start = self.offset
        if not 0 <= (value := self.integer(what)) <= most:
            self.fail(f"{what} is {value:,}, outside 0 to {most:,}. The file is damaged.", start)
        return value

    def boolean(self) -> bool:
        if self.look() not in (b"T", b"F"):
            self.expected("T or F")
        return self.take(1, "T or F") == b"T"

    def array(self, count: int, dtype: DTypeLike, what: str) -> np.ndarray:
        """`count` bare items, as an array of their own."""
        return self._bytes(count * np.dtype(dtype).itemsize, what).view(dtype)

    def _bytes(self, size: int, what: str) -> np.ndarray:
        start = self._buffer_offset + self._at
        if size < 0:
            self.fail(f"{what} has a negative size. The file is damaged.")
        if self._size is None:
            room = min(size, _LARGEST_BLOCK)
        elif start + size > self._size:
            self._cut_short(what, size, self._size - start, start)
        else:
            room = size + _NEXT_HEADER
        data, held = np.empty(room, np.uint8), self._buffer[self._at : self._at + min(size, room)]
        view, filled = data.data, len(held)
        view[:filled] = held
        self._at += filled
        if filled == size:
            return data[:size]
        if self._at < len(self._buffer):  # more was looked ahead at than there is room for
            return np.concatenate([data, self._bytes(size - filled, what)])
        while filled < size:
            if filled == len(data):
                data = np.concatenate([data, np.empty(min(filled, size - filled), np.uint8)])
                view = data.data
            if not (arrived := self._stream.readinto(view[filled:])):  # type: ignore[attr-defined]
                self._cut_short(what, size, filled, start)
            filled += arrived
        self._buffer, self._at, self._buffer_offset = bytes(view[size:filled]), 0, start + size
        return data[:size]

    def _cut_short(self, what: str, size: int, present: int, start: int) -> NoReturn:
        self.fail(
            f"expected {size:,} bytes of {what}, but the file ends after {max(present, 0):,}. "
            "Copy or write it again.",
            start,
        )

    def numbers(self, text: bytes, dtype: DTypeLike, what: str, start: int) -> np.ndarray:
        """The (lines, numbers) of `text`, which began at byte `start`."""
        if not text.strip():
            return np.empty((0, 0), dtype)
        try:
            return np.loadtxt(io.BytesIO(text), dtype, comments=None, ndmin=2, encoding="ascii")
        except (ValueError, OverflowError) as error:
            cause = str(error).partition(";")[0].rstrip(".")[:200]
            self.fail(f"expected {what}, but {cause}. Correct the text.", start)

    def bracketed(self, what: str) -> bytes:
        """The text between `[` and `]`."""
        self.skip_space()
        if not self.accept(b"["):
            self.expected(f"the [ of {what}")
        return self.through(b"]", f"the ] of {what}")

    def integer_list(self, width: int = 1) -> np.ndarray:
        """Kaldi's list of integers, or with `width` 2 of pairs, as a flat int32 array."""
        what, start = "a list of integers", self.offset
        if self.binary:
            if self.peek() != b"\4":
                self.expected(what)
            return self.array(self.integer(what) * width, "<i4", what)
        words = self.bracketed(what).replace(b",", b" ").split()
        if len(words) % width:
            self.fail("expected pairs of integers. Correct the text.", start)
        return self.numbers(b" ".join(words), np.int32, what, start).reshape(-1)

    def vector(self) -> np.ndarray:
        """In the stored precision; text gives float32."""
        if not self.binary:
            start = self.offset
            if len(rows := self.numbers(self.bracketed("a vector"), "f4", "a vector", start)) > 1:
                self.fail("expected a vector, found a matrix. Check the table's kind.", start)
            return rows.reshape(-1)
        if (mark := self.peek(3)) not in VECTOR_MARKS:
            self.expected("a vector (FV or DV)")
        self._at += 3
        return self.array(self.integer("a vector's size"), _PRECISIONS[mark[0]], "a vector")

    def matrix(self) -> np.ndarray:
        """In the stored precision; text and the compressed forms give float32."""
        if not self.binary:
            start = self.offset
            return self.numbers(self.bracketed("a matrix"), np.float32, "a matrix", start)
        if (mark := self.peek(3)) not in MATRIX_MARKS:
            self.expected("a matrix (FM, DM, CM, CM2 or CM3)")
        self._at += 3
        if mark[0] in _PRECISIONS:
            return self.bare_matrix(_PRECISIONS[mark[0]])
        if mark != b"CM " and not self.accept(b" "):
            self.expected("a space")
        return self._compressed_matrix(mark.decode().rstrip())

    def bare_matrix(self, dtype: np.dtype) -> np.ndarray:
        """What follows FM or DM."""
        header = self.take(_SHAPE.size, "a matrix's rows and columns")
        row_size, rows, column_size, columns = _SHAPE.unpack(header)
        if not row_size == column_size == 4 or rows < 0 or columns < 0:
            self.expected("a matrix's rows and columns", header)
        data = self._bytes(rows * columns * dtype.itemsize, "a matrix")
        return np.ndarray((rows, columns), dtype, data)

    def _compressed_matrix(self, form: str) -> np.ndarray:
        what = "a compressed matrix"
        header = self.take(_COMPRESSED_HEADER.size, f"the header of {what}")
        least, spread, rows, columns = _COMPRESSED_HEADER.unpack(header)
        if min(rows, columns) < 0 or not abs(least) + abs(spread) < 3e38:
            self.expected(f"the header of {what}", header)
        if rows * columns == 0:
            self.accept(bytes(4))  # Kaldi writes these, and then cannot read them itself
            return np.empty((0, 0), np.float32)
        data = self._bytes(compression.size(form, rows, columns), what)
        return compression.expand(form, data, least, spread, rows, columns)
