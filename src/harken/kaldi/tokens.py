"""Kaldi's tokens, numbers and arrays, in binary and text. All other readers build on this one."""

import io
import re
import struct
from typing import IO, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from harken.errors import DataError
from harken.kaldi import compression

BINARY_HEADER = b"\0B"
MAX_TOKEN_BYTES = 4096
MAX_TEXT_BYTES = 2**30  # of one line or one matrix
MATRIX_TOKENS = (b"FM ", b"DM ", b"CM ", b"CM2", b"CM3")
VECTOR_TOKENS = (b"FV ", b"DV ")

_BLOCK, _MAX_BLOCK = 2**12, 2**24
_NEXT_HEADER = 128  # bytes read along with an array, so that the next header needs no system call
_NOT_SPACE, _SPACE = re.compile(rb"\S"), re.compile(rb"\s")
_INTEGER_CODES = {4: "<i", 8: "<q", 252: "<I", 248: "<Q"}  # by size byte, negated if unsigned
_INTEGERS = {size: struct.Struct(code) for size, code in _INTEGER_CODES.items()}
_REALS = {4: struct.Struct("<f"), 8: struct.Struct("<d")}
_SHAPE, _COMPRESSED_HEADER = struct.Struct("<BiBi"), struct.Struct("<ffii")
_PRECISIONS: dict[int, np.dtype] = {ord("F"): np.dtype("<f4"), ord("D"): np.dtype("<f8")}


class Error(DataError):
    """Raised for a damaged or unsupported Kaldi file. The message gives the byte offset."""


class Reader:
    """Reads forwards through a file or a pipe.

    Args:
        name: what errors call the stream.
        offset: the stream's current position.
        size: the stream's length, if known. Without it, memory is taken only as bytes arrive.
    """

    def __init__(
        self, stream: IO[bytes], name: str, offset: int = 0, size: int | None = None
    ) -> None:
        self.name = name
        self.binary = True
        self._stream = stream
        self._size = size
        self._buffer, self._pos, self._buffer_offset = b"", 0, offset

    @property
    def offset(self) -> int:
        return self._buffer_offset + self._pos

    def fail(self, problem: str, offset: int | None = None) -> NoReturn:
        raise Error(f"{self.name}, byte {self.offset if offset is None else offset}: {problem}")

    def expected(self, wanted: str, found: bytes | None = None) -> NoReturn:
        """Raise an error that shows `found`, which was just consumed, or else the next bytes."""
        offset = self.offset - len(found or b"")
        if found := found or self.peek(16):
            remedy = "It is damaged, or another kind of file."
            self.fail(f"expected {wanted}, found {repr(found[:40])[1:]}. {remedy}", offset)
        self.fail(f"expected {wanted}, but the file ends. Copy or write it again.")

    def _fill(self, wanted: int = _BLOCK) -> bool:
        more = self._stream.read(min(wanted, _MAX_BLOCK))
        self._buffer, self._buffer_offset = self._buffer[self._pos :] + more, self.offset
        self._pos = 0
        return bool(more)

    def peek(self, count: int = 1) -> bytes:
        """Return the next `count` bytes, or fewer at the end, without consuming them."""
        while len(data := self._buffer[self._pos : self._pos + count]) < count:
            if not self._fill(max(count - len(data), _BLOCK)):
                break
        return data

    def take(self, count: int, what: str) -> bytes:
        data = self.peek(count)
        if len(data) < count:
            self.fail(f"expected {what}, but the file ends. Copy or write it again.")
        self._pos += count
        return data

    def accept(self, data: bytes) -> bool:
        """Consume `data` if it comes next."""
        if is_next := self._buffer.startswith(data, self._pos) or self.peek(len(data)) == data:
            self._pos += len(data)
        return is_next

    def accept_buffered(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        """Consume a match in the buffer. This fast path misses one that is not yet read."""
        if match := pattern.match(self._buffer, self._pos):
            self._pos = match.end()
        return match

    def seek(self, offset: int) -> None:
        """Move to an offset. The stream must have a known size."""
        if 0 <= offset - self._buffer_offset <= len(self._buffer):
            self._pos = offset - self._buffer_offset
        else:
            self._stream.seek(min(offset, self._size or 0))
            self._buffer, self._pos, self._buffer_offset = b"", 0, offset

    def unpack(self, layout: struct.Struct, what: str) -> tuple[Any, ...]:
        return layout.unpack(self.take(layout.size, what))

    def start_object(self) -> None:
        """Consume Kaldi's binary header if it comes next, and set `binary` accordingly."""
        self.binary = self.accept(BINARY_HEADER)

    def skip_space(self) -> bool:
        """Skip white space, and return whether anything follows."""
        while not (match := _NOT_SPACE.search(self._buffer, self._pos)):
            self._pos = len(self._buffer)
            if not self._fill():
                return False
        self._pos = match.start()
        return True

    def peek_item(self, count: int = 1) -> bytes:
        """Peek at the first bytes of the next item. In text, skip white space first."""
        if not self.binary:
            self.skip_space()
        return self.peek(count)

    def word(self, what: str) -> bytes:
        """Read up to the next white space, which is not consumed."""
        self.skip_space()
        while not (match := _SPACE.search(self._buffer, self._pos, self._pos + MAX_TOKEN_BYTES)):
            if len(self._buffer) - self._pos >= MAX_TOKEN_BYTES:
                self.expected(what)
            if not self._fill():
                break
        word = self._buffer[self._pos : match.start() if match else None]
        self._pos += len(word)
        return word or self.expected(what)

    def token(self, what: str = "a token") -> str:
        word = self.word(what)
        self._pos += len(self.peek())
        return word.decode(errors="replace")

    def expect(self, *tokens: str) -> str:
        wanted = " or ".join(tokens)
        word = self.word(wanted)
        if (token := word.decode(errors="replace")) not in tokens:
            self.expected(wanted, word)
        self._pos += len(self.peek())
        return token

    def accept_token(self, token: str) -> bool:
        if is_next := self.peek_item(len(token)) == token.encode():
            self.expect(token)
        return is_next

    def read_until(self, end: bytes, what: str, *, allow_eof: bool = False) -> bytes:
        """Return the text before the next `end` byte, and consume both."""
        parts, start = [], self.offset
        while (index := self._buffer.find(end, self._pos)) < 0:
            parts.append(self._buffer[self._pos :])
            self._pos = len(self._buffer)
            if b"\0" in parts[-1] or self.offset - start > MAX_TEXT_BYTES:
                self.fail(f"expected {what}, found binary data. The file is damaged.", start)
            if not self._fill(_BLOCK * len(parts)):
                return b"".join(parts) if allow_eof else self.expected(what)
        parts.append(self._buffer[self._pos : index])
        self._pos = index + 1
        return b"".join(parts)

    def line(self, what: str = "a line") -> bytes:
        return self.read_until(b"\n", what, allow_eof=True)

    def rest(self) -> bytes:
        data = self._buffer[self._pos :] + self._stream.read()
        self._buffer, self._pos, self._buffer_offset = b"", 0, self.offset + len(data)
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

    def count(self, what: str, maximum: int = 2**31 - 1) -> int:
        start = self.offset
        if not 0 <= (value := self.integer(what)) <= maximum:
            self.fail(f"{what} is {value:,}, outside 0 to {maximum:,}. The file is damaged.", start)
        return value

    def boolean(self) -> bool:
        if self.peek_item() not in (b"T", b"F"):
            self.expected("T or F")
        return self.take(1, "T or F") == b"T"

    def array(self, count: int, dtype: DTypeLike, what: str) -> np.ndarray:
        """Read `count` raw items into a new array."""
        return self._bytes(count * np.dtype(dtype).itemsize, what).view(dtype)

    def _bytes(self, size: int, what: str) -> np.ndarray:
        start = self._buffer_offset + self._pos
        if size < 0:
            self.fail(f"{what} has a negative size. The file is damaged.")
        if self._size is None:
            capacity = min(size, _MAX_BLOCK)
        elif start + size > self._size:
            self._cut_short(what, size, self._size - start, start)
        else:
            capacity = size + _NEXT_HEADER
        data, buffered = (
            np.empty(capacity, np.uint8),
            self._buffer[self._pos : self._pos + min(size, capacity)],
        )
        view, filled = data.data, len(buffered)
        view[:filled] = buffered
        self._pos += filled
        if filled == size:
            return data[:size]
        if self._pos < len(self._buffer):  # the buffer holds more than `data` has room for
            return np.concatenate([data, self._bytes(size - filled, what)])
        while filled < size:
            if filled == len(data):
                data = np.concatenate([data, np.empty(min(filled, size - filled), np.uint8)])
                view = data.data
            if not (received := self._stream.readinto(view[filled:])):  # type: ignore[attr-defined]
                self._cut_short(what, size, filled, start)
            filled += received
        self._buffer, self._pos, self._buffer_offset = bytes(view[size:filled]), 0, start + size
        return data[:size]

    def _cut_short(self, what: str, size: int, present: int, start: int) -> NoReturn:
        problem = f"expected {size:,} bytes of {what}, but the file ends after {max(present, 0):,}"
        self.fail(f"{problem}. Copy or write it again.", start)

    def numbers(self, text: bytes, dtype: DTypeLike, what: str, start: int) -> np.ndarray:
        """Parse `text`, which began at byte `start`, as a (lines, numbers) array."""
        if not text.strip():
            return np.empty((0, 0), dtype)
        try:
            return np.loadtxt(io.BytesIO(text), dtype, comments=None, ndmin=2, encoding="ascii")
        except (ValueError, OverflowError) as error:
            cause = str(error).partition(";")[0].rstrip(".")[:200]
            self.fail(f"expected {what}, but {cause}. Correct the text.", start)

    def bracketed(self, what: str) -> bytes:
        """Read the text between `[` and `]`."""
        self.skip_space()
        if not self.accept(b"["):
            self.expected(f"the [ of {what}")
        return self.read_until(b"]", f"the ] of {what}")

    def integer_list(self, width: int = 1) -> np.ndarray:
        """Read Kaldi's integer vector, or with `width` 2 its pairs, as a flat int32 array."""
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
        """Read a vector in its stored precision. Text gives float32."""
        if not self.binary:
            start = self.offset
            if len(rows := self.numbers(self.bracketed("a vector"), "f4", "a vector", start)) > 1:
                self.fail("expected a vector, found a matrix. Check the table's kind.", start)
            return rows.reshape(-1)
        if (token := self.peek(3)) not in VECTOR_TOKENS:
            self.expected("a vector (FV or DV)")
        self._pos += 3
        return self.array(self.integer("a vector's size"), _PRECISIONS[token[0]], "a vector")

    def matrix(self) -> np.ndarray:
        """Read a matrix in its stored precision. Text and compressed matrices give float32."""
        if not self.binary:
            start = self.offset
            return self.numbers(self.bracketed("a matrix"), np.float32, "a matrix", start)
        if (token := self.peek(3)) not in MATRIX_TOKENS:
            self.expected("a matrix (FM, DM, CM, CM2 or CM3)")
        self._pos += 3
        if token[0] in _PRECISIONS:
            return self.matrix_body(_PRECISIONS[token[0]])
        if token != b"CM " and not self.accept(b" "):
            self.expected("a space")
        return self._compressed_matrix(token.decode().rstrip())

    def matrix_body(self, dtype: np.dtype) -> np.ndarray:
        """Read the shape and the values that follow the token FM or DM."""
        header = self.take(_SHAPE.size, "a matrix's rows and columns")
        row_size, rows, column_size, columns = _SHAPE.unpack(header)
        if not row_size == column_size == 4 or rows < 0 or columns < 0:
            self.expected("a matrix's rows and columns", header)
        data = self._bytes(rows * columns * dtype.itemsize, "a matrix")
        return np.ndarray((rows, columns), dtype, data)

    def _compressed_matrix(self, form: str) -> np.ndarray:
        what = "a compressed matrix"
        header = self.take(_COMPRESSED_HEADER.size, f"the header of {what}")
        min_value, value_range, rows, columns = _COMPRESSED_HEADER.unpack(header)
        if min(rows, columns) < 0 or not abs(min_value) + abs(value_range) < 3e38:
            self.expected(f"the header of {what}", header)
        if rows * columns == 0:
            self.accept(bytes(4))  # Kaldi writes these, and then cannot read them itself
            return np.empty((0, 0), np.float32)
        data = self._bytes(compression.data_size(form, rows, columns), what)
        return compression.decompress(form, data, min_value, value_range, rows, columns)
