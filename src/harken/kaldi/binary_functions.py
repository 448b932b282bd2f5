"""Reading single items from a seekable binary stream, under the names that OpenVINO used."""

import contextlib
import io
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from harken.kaldi.tokens import MATRIX_MARKS, MAX_TOKEN_BYTES, VECTOR_MARKS, Reader

_TAG = re.compile(rb"<[/!]?[\w.-]+>")
_WHOLE_TAG = re.compile(_TAG.pattern + rb"(\s|\Z)")
_NUMBER_SIZES = {b"\4": 5, b"\x08": 9}
_MOST_NUMBERS_IN_A_ROW = 16
# For each tag that serves training alone, in nnet1 and before a component's fields in nnet3.
_LEARNING_TAGS: dict[str, Callable[[Reader], object]] = {
    "<LearnRateCoef>": Reader.real,
    "<LearningRate>": Reader.real,
    "<BiasLearnRateCoef>": Reader.real,
    "<MaxNorm>": Reader.real,
    "<LearningRateFactor>": Reader.real,
    "<MaxChange>": Reader.real,
    "<L2Regularize>": Reader.real,
    "<IsGradient>": Reader.boolean,
}


@contextlib.contextmanager
def _reading(stream: IO[bytes]) -> Iterator[Reader]:
    """Leaves the stream just after what was consumed."""
    start = stream.tell()
    size = stream.seek(0, io.SEEK_END)
    stream.seek(start)
    reader = Reader(stream, str(getattr(stream, "name", "the stream")), start, size)
    try:
        yield reader
    finally:
        stream.seek(reader.offset)


def read_placeholder(file_desc: IO[bytes], size: int = 3) -> bytes:
    with _reading(file_desc) as reader:
        return reader.array(size, np.uint8, "a placeholder").tobytes()


def read_binary_integer32_token(file_desc: IO[bytes]) -> int:
    with _reading(file_desc) as reader:
        if reader.peek() not in (b"\4", b"\xfc"):
            reader.expected("an integer of 32 bits")
        return reader.integer()


def read_binary_integer64_token(file_desc: IO[bytes]) -> int:
    with _reading(file_desc) as reader:
        if reader.peek() not in (b"\x08", b"\xf8"):
            reader.expected("an integer of 64 bits")
        return reader.integer()


def read_binary_float_token(file_desc: IO[bytes]) -> float:
    with _reading(file_desc) as reader:
        return reader.real()


def read_binary_bool_token(file_desc: IO[bytes]) -> bool:
    with _reading(file_desc) as reader:
        return reader.boolean()


def read_blob(file_desc: IO[bytes], size: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    with _reading(file_desc) as reader:
        return reader.array(int(size), dtype, "data")


def read_binary_matrix(
    file_desc: IO[bytes], read_token: bool = True
) -> tuple[np.ndarray, tuple[int, int]]:
    """The flat values and the shape. Without `read_token`, the mark has just been consumed."""
    with _reading(file_desc) as reader:
        if read_token:
            matrix = reader.matrix()
            return matrix.reshape(-1), (matrix.shape[0], matrix.shape[1])
    if _step_back_over(file_desc, (b"FM ", b"DM ", b"CM ", b"CM2 ", b"CM3 ")):
        return read_binary_matrix(file_desc)
    with _reading(file_desc) as reader:
        matrix = reader.bare_matrix(np.dtype("<f4"))
        return matrix.reshape(-1), (matrix.shape[0], matrix.shape[1])


def read_binary_vector(
    file_desc: IO[bytes], read_token: bool = True, dtype: DTypeLike = np.float32
) -> np.ndarray:
    """A mark decides the precision. `dtype` is that of a list without one, such as of integers."""
    marked = read_token or _step_back_over(file_desc, VECTOR_MARKS)
    with _reading(file_desc) as reader:
        if marked:
            return reader.vector()
        return reader.array(reader.integer("a vector's size"), dtype, "a vector")


def _step_back_over(stream: IO[bytes], marks: tuple[bytes, ...]) -> bool:
    position = stream.tell()
    before = stream.read(position - stream.seek(max(0, position - 4)))
    mark = next((mark for mark in marks if before.endswith(mark)), b"")
    stream.seek(position - len(mark))
    return bool(mark)


def read_token_value(file_desc: IO[bytes], token: bytes = b"", value_type: Any = np.uint32) -> Any:
    """The integer, real or boolean after the next token, which must be `token` if one is given."""
    kind = np.dtype(value_type).kind
    with _reading(file_desc) as reader:
        if token:
            reader.expect(token if isinstance(token, str) else token.decode())
        else:
            reader.token()
        return (
            reader.real() if kind == "f" else reader.boolean() if kind == "b" else reader.integer()
        )


def read_learning_info(pb: IO[bytes]) -> None:
    """Skip the learning rates and the like that come next."""
    while True:
        start = pb.tell()
        with _reading(pb) as reader:
            reader.skip_space()
            found = _TAG.match(reader.peek(32))
            if found and found[0].decode() in _LEARNING_TAGS:
                _LEARNING_TAGS[reader.token()](reader)
                continue
        pb.seek(start)
        return


def find_next_tag(file_desc: IO[bytes]) -> str:
    """The next `<Tag>`. Numbers and arrays are stepped over whole, never searched."""
    with _reading(file_desc) as reader:
        while not (found := reader.peek() == b"<" and _TAG.match(reader.peek(MAX_TOKEN_BYTES))):
            if reader.peek(3) in MATRIX_MARKS and _has_header(reader):
                reader.matrix()
            elif reader.peek(3) in VECTOR_MARKS and _has_header(reader):
                reader.vector()
            else:
                reader.take(_size_of_numbers(reader) or 1, "a tag")
        return reader.take(found.end(), "a tag").decode()


def _has_header(reader: Reader) -> bool:
    start = reader.peek(4)
    return start.startswith(b"CM ") or start[3:] == (b" " if start[:1] == b"C" else b"\4")


def _size_of_numbers(reader: Reader) -> int:
    """Of the numbers or the list that come next. Only what follows tells the two apart."""

    def item_starts(at: int) -> bool:
        ahead = reader.peek(at + 64)
        marks = (*MATRIX_MARKS, *VECTOR_MARKS)
        return len(ahead) == at or ahead.startswith(marks, at) or bool(_WHOLE_TAG.match(ahead, at))

    size, counts = 0, []
    for _ in range(_MOST_NUMBERS_IN_A_ROW):
        if (number := reader.peek(size + 5)[size:])[:1] not in _NUMBER_SIZES:
            break
        size += _NUMBER_SIZES[number[:1]]
        if item_starts(size):
            return size
        counts.append((size, int.from_bytes(number[1:], "little")))
    for end, count in reversed(counts):
        for item_size in (4, 8):
            if count < 2**20 and item_starts(end + count * item_size):
                return end + count * item_size
    return counts[0][0] if counts else 0
