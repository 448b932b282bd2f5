"""Reading the values of tables, and telling their kinds apart.

Kaldi's programs know what kind a table holds; the bytes do not always say. `KINDS` names them.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from harken.errors import ConfigError
from harken.kaldi import fst, waves
from harken.kaldi.tokens import MATRIX_TOKENS, VECTOR_TOKENS, Error, Reader
from harken.settings import suggestion

Posterior = list[list[tuple[int, float]]]

SIZED_INTEGER = np.dtype([("size", "u1"), ("value", "<i4")])
_LOOK_AHEAD = 256
_FRAME = re.compile(rb"\s*\[([^][]*)\]")
# Kaldi ends a posterior's line with a space, and a vector's without.
_POSTERIOR_START = re.compile(rb"\[( -?\d+ [^\s\]]+)* \] (\[|\r?$)")
_INTEGER_LINE, _REAL_LINE = re.compile(rb"[-\d\s]*"), re.compile(rb"-?[\d.]+(e[-+]?\d+)?\s*")


def _read_integers(reader: Reader) -> np.ndarray:
    what, start = "an integer vector", reader.offset
    if not reader.binary:
        return reader.numbers(reader.line(what).strip(), np.int32, what, start).reshape(-1)
    items = reader.array(reader.integer(f"the size of {what}"), SIZED_INTEGER, what)
    if (items["size"] != 4).any():
        reader.fail(f"expected {what}, found other data. Check the table's kind.", start)
    return items["value"].copy()


def _read_posterior(reader: Reader) -> Posterior:
    if reader.binary:
        return [
            [(reader.integer(), reader.real()) for _ in range(reader.count("a number of pairs"))]
            for _ in range(reader.count("a number of frames"))
        ]
    what = "a posterior: [ id weight ... ] for each frame"
    line = reader.line(what)
    try:
        if _FRAME.sub(b"", line).strip():
            raise ValueError
        frames = [frame.split() for frame in _FRAME.findall(line)]
        return [
            [(int(id), float(weight)) for id, weight in zip(words[::2], words[1::2], strict=True)]
            for words in frames
        ]
    except ValueError:
        reader.expected(what, line + b"\n")


def _read_tokens(reader: Reader) -> list[str]:
    line = reader.line("words")
    try:
        return [word.decode() for word in line.split()]
    except UnicodeDecodeError:
        reader.expected("words in UTF-8", line + b"\n")


def _read_token(reader: Reader) -> str:
    start = reader.offset
    if len(tokens := _read_tokens(reader)) != 1:
        reader.fail(f"expected one word, found {len(tokens)}. Try the kind 'tokens'.", start)
    return tokens[0]


KINDS: dict[str, Callable[[Reader], Any]] = {
    "matrix": Reader.matrix,
    "vector": Reader.vector,
    "int-vector": _read_integers,
    "int": Reader.integer,
    "float": Reader.real,
    "posterior": _read_posterior,
    "token": _read_token,
    "tokens": _read_tokens,
    "wave": waves.read_wave,
    "fst": fst.read_fst,
}


class ValueReader:
    """Reads the values of one table. Unless it is given a kind, the first value settles it."""

    def __init__(self, kind: str | None = None) -> None:
        if kind is not None and kind not in KINDS:
            raise ConfigError(f"Unknown kind of value {kind!r}. {suggestion(kind, KINDS)}")
        self._kind, self._is_given = kind, kind is not None

    def __call__(self, reader: Reader) -> Any:
        reader.start_object()
        if self._kind is None:
            kind, certain = _binary_kind(reader) if reader.binary else _text_kind(reader)
            if not certain:
                return KINDS[kind](reader)
            self._kind = kind
        try:
            return KINDS[self._kind](reader)
        except Error as error:
            if self._is_given or reader.binary or self._kind in ("wave", "fst"):
                raise
            hint = f"Or, if the values are not of the kind {self._kind!r}, name their kind."
            raise Error(f"{error} {hint}") from None


def _binary_kind(reader: Reader) -> tuple[str, bool]:
    """Return the next value's kind, and whether that is certain. An empty value is ambiguous."""
    token = reader.peek(3)
    if token in MATRIX_TOKENS + VECTOR_TOKENS:
        return "matrix" if token in MATRIX_TOKENS else "vector", True
    if token[:1] == b"\x08":
        return "float", True
    if token[:1] != b"\4":
        reader.expected("a matrix, a vector, integers or a posterior")
    # Every number has the byte 4 before it, and no key starts with that.
    count = int.from_bytes(reader.peek(5)[1:], "little", signed=True)
    if reader.peek(6)[5:] != b"\4":
        return ("int", True) if count else ("int-vector", False)
    sizes = reader.peek(5 * min(max(count, 0), 2**20) + 6)[::5]
    return "posterior" if sizes.count(4) > count + 1 else "int-vector", True


def _text_kind(reader: Reader) -> tuple[str, bool]:
    if reader.peek(4) in waves.MAGICS and reader.peek(12)[8:] == b"WAVE":
        return "wave", True
    if reader.peek(4) == fst.MAGIC:
        return "fst", True
    line = _whole_line(reader)
    if b"\0" in line:
        reader.expected("a value of a Kaldi table")
    if not line.strip():
        is_fst = re.match(rb"\s*\d+\t", reader.peek(_LOOK_AHEAD))
        return ("fst", True) if is_fst else ("int-vector", False)
    if _POSTERIOR_START.match(line):
        return "posterior", True
    if re.match(rb"\s*\[\s*\]", line):
        return "matrix", False
    if re.match(rb"\s*\[([-+.\d\s]|$)", line):
        return "vector" if b"]" in line else "matrix", True
    if _INTEGER_LINE.fullmatch(line):
        return "int-vector", True
    return "float" if _REAL_LINE.fullmatch(line) else "tokens", True


def _whole_line(reader: Reader) -> bytes:
    size = _LOOK_AHEAD
    while b"\n" not in (ahead := reader.peek(size)) and len(ahead) == size < 2**26:
        size *= 4
    return ahead.partition(b"\n")[0]
