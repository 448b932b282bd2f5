"""Reading single items from a seekable binary stream, under OpenVINO's function names."""

import contextlib
import io
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from harken.kaldi.tokens import MATRIX_TOKENS, MAX_TOKEN_BYTES, VECTOR_TOKENS, Reader

_TAG = re.compile(rb"<[/!]?[\w.-]+>")
_WHOLE_TAG = re.compile(_TAG.pattern + rb"(\s|\Z)")
_NUMBER_SIZES = {b"\4": 5, b"\x08": 9}
_MAX_NUMBERS_IN_A_ROW = 16
# The tags of real numbers that only training uses, in nnet1 and at the start of nnet3's components.
_LEARNING_TAG = re.compile(
    rb"<((Bias)?LearnRateCoef|LearningRate(Factor)?|MaxNorm|MaxChange|L2Regularize)>"
)


@contextlib.contextmanager
def _reading(stream: IO[bytes]) -> Iterator[Reader]:
    """Yield a `Reader`, and afterwards leave the stream just after the bytes that it consumed."""
    start = stream.tell()
    size = stream.seek(0, io.SEEK_END)
    stream.seek(start)
    reader = Reader(stream, str(getattr(stream, "name", "the stream")), start, size)
    try:
        yield reader
    finally:
        stream.seek(reader.offset)


def read_placeholder(file_desc: IO[bytes], size: int = 3) -> bytes:
    """Read and return the next `size` bytes, such as the token `FM `."""
    with _reading(file_desc) as reader:
        return reader.array(size, np.uint8, "a placeholder").tobytes()


def read_binary_integer32_token(file_desc: IO[bytes]) -> int:
    """Read a signed or unsigned 32-bit integer, which follows a byte that gives its size."""
    with _reading(file_desc) as reader:
        if reader.peek() not in (b"\4", b"\xfc"):
            reader.expected("an integer of 32 bits")
        return reader.integer()


def read_binary_integer64_token(file_desc: IO[bytes]) -> int:
    """Read a signed or unsigned 64-bit integer, which follows a byte that gives its size."""
    with _reading(file_desc) as reader:
        if reader.peek() not in (b"\x08", b"\xf8"):
            reader.expected("an integer of 64 bits")
        return reader.integer()


def read_binary_float_token(file_desc: IO[bytes]) -> float:
    """Read a float or a double, which follows a byte that gives its size."""
    with _reading(file_desc) as reader:
        return reader.real()


def read_binary_bool_token(file_desc: IO[bytes]) -> bool:
    """Read a boolean, which is the byte `T` or `F`."""
    with _reading(file_desc) as reader:
        return reader.boolean()


def read_blob(file_desc: IO[bytes], size: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Read `size` raw items of `dtype` as a flat array."""
    with _reading(file_desc) as reader:
        return reader.array(int(size), dtype, "data")


def read_binary_matrix(
    file_desc: IO[bytes], read_token: bool = True
) -> tuple[np.ndarray, tuple[int, int]]:
    """Read a plain or compressed matrix, and return its flat values and (rows, columns).

    Pass `read_token=False` if its token, such as `FM`, has just been consumed.
    """
    has_token = read_token or _step_back_over(file_desc, (b"FM ", b"DM ", b"CM ", b"CM2 ", b"CM3 "))
    with _reading(file_desc) as reader:
        matrix = reader.matrix() if has_token else reader.matrix_body(np.dtype("<f4"))
        return matrix.reshape(-1), (matrix.shape[0], matrix.shape[1])


def read_binary_vector(
    file_desc: IO[bytes], read_token: bool = True, dtype: DTypeLike = np.float32
) -> np.ndarray:
    """Read a vector, in the precision of its token `FV` or `DV`.

    Pass `read_token=False` if that has just been consumed, or for a list of `dtype` that has none.
    """
    has_token = read_token or _step_back_over(file_desc, VECTOR_TOKENS)
    with _reading(file_desc) as reader:
        if has_token:
            return reader.vector()
        return reader.array(reader.integer("a vector's size"), dtype, "a vector")


def _step_back_over(stream: IO[bytes], tokens: tuple[bytes, ...]) -> bool:
    """If one of the `tokens` ends at the position, seek to its start and return True."""
    position = stream.tell()
    before = stream.read(position - stream.seek(max(0, position - 4)))
    token = next((token for token in tokens if before.endswith(token)), b"")
    stream.seek(position - len(token))
    return bool(token)


def read_token_value(file_desc: IO[bytes], token: bytes = b"", value_type: Any = np.uint32) -> Any:
    """Read a token, which must be `token` if one is given, and return the value after it."""
    kind = np.dtype(value_type).kind
    with _reading(file_desc) as reader:
        if token:
            reader.expect(token if isinstance(token, str) else token.decode())
        else:
            reader.token()
        if kind == "b":
            return reader.boolean()
        return reader.real() if kind == "f" else reader.integer()


def read_learning_info(pb: IO[bytes]) -> None:
    """Skip any training fields that come next, such as `<LearningRate>` and its value."""
    while True:
        start = pb.tell()
        with _reading(pb) as reader:
            reader.skip_space()
            ahead = reader.peek(32)
            is_flag = ahead.startswith(b"<IsGradient>")
            if is_flag or _LEARNING_TAG.match(ahead):
                reader.token()
                read_value = reader.boolean if is_flag else reader.real
                read_value()
                continue
        pb.seek(start)
        return


def find_next_tag(file_desc: IO[bytes]) -> str:
    """Read up to the next `<Tag>` and return it. Numbers and arrays are skipped, never searched."""
    with _reading(file_desc) as reader:
        while not (match := reader.peek() == b"<" and _TAG.match(reader.peek(MAX_TOKEN_BYTES))):
            if reader.peek(3) in MATRIX_TOKENS and _has_array_header(reader):
                reader.matrix()
            elif reader.peek(3) in VECTOR_TOKENS and _has_array_header(reader):
                reader.vector()
            else:
                reader.take(_size_of_numbers(reader) or 1, "a tag")
        return reader.take(match.end(), "a tag").decode()


def _has_array_header(reader: Reader) -> bool:
    start = reader.peek(4)
    return start.startswith(b"CM ") or start[3:] == (b" " if start[:1] == b"C" else b"\4")


def _size_of_numbers(reader: Reader) -> int:
    """Return the bytes in the next numbers or list. Only the item after them tells which it is."""

    def item_starts(offset: int) -> bool:
        ahead = reader.peek(offset + 64)
        is_array = ahead.startswith(MATRIX_TOKENS + VECTOR_TOKENS, offset)
        return len(ahead) == offset or is_array or bool(_WHOLE_TAG.match(ahead, offset))

    size, counts = 0, []
    for _ in range(_MAX_NUMBERS_IN_A_ROW):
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
