"""Serialising values to the bytes that Kaldi writes for them."""

import io
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from harken.errors import DataError
from harken.kaldi import compression
from harken.kaldi.fst import Fst
from harken.kaldi.tokens import BINARY_HEADER, Reader
from harken.kaldi.values import SIZED_INTEGER, Posterior
from harken.kaldi.waves import Wave, wave_bytes

_INTEGER, _REAL = struct.Struct("<Bi"), struct.Struct("<Bf")


def encode(value: Any, *, text: bool, compression_method: int | None = None) -> bytes:
    """Serialise a value. Its type decides the kind, and an array's dtype the precision."""
    try:
        if isinstance(value, Wave):
            return wave_bytes(value)
        if isinstance(value, Fst):
            return f"\n{value.to_text()}\n".encode() if text else value.to_bytes()
        if isinstance(value, str):
            return _tokens([value], end="")
        if isinstance(value, list | tuple) and value and isinstance(value[0], str):
            return _tokens(value, end=" ")
        if _is_posterior(value):
            return _posterior_text(value) if text else BINARY_HEADER + _posterior(value)
        array = _as_array(value)
        if compression_method and array.ndim == 2:
            return _compressed(array, compression_method, text)
        return _array_text(array) if text else BINARY_HEADER + _array(array)
    except (struct.error, TypeError, OverflowError, ValueError) as error:
        remedy = "" if isinstance(error, DataError) else ". See docs/kaldi.md for the kinds."
        raise DataError(f"{error}{remedy}") from None


def _tokens(tokens: Iterable[str], end: str) -> bytes:
    for token in tokens:
        if len(token.encode().split()) != 1 or token != token.strip():
            raise DataError(f"{token!r} is not one word. Give a list of words.")
    return f"{' '.join(tokens)}{end}\n".encode()


def _is_posterior(value: Any) -> bool:
    if not isinstance(value, list) or not all(isinstance(frame, list) for frame in value):
        return False
    return all(isinstance(pair, tuple | list) for frame in value for pair in frame)


def _posterior(frames: Posterior) -> bytes:
    parts = [_INTEGER.pack(4, len(frames))]
    for frame in frames:
        parts.append(_INTEGER.pack(4, len(frame)))
        parts += [_INTEGER.pack(4, id) + _REAL.pack(4, weight) for id, weight in frame]
    return b"".join(parts)


def _posterior_text(frames: Posterior) -> bytes:
    pairs = ("".join(f"{id:d} {np.float32(p):.7g} " for id, p in frame) for frame in frames)
    return ("".join(f"[ {frame}] " for frame in pairs) + "\n").encode()


def _as_array(value: Any) -> np.ndarray:
    """Convert to int32, float32 or float64, with at most two axes. Matrices are never integer."""
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    if array.ndim > 2 or array.dtype.kind not in "iuf":
        raise ValueError(f"Kaldi has no value like {array.dtype} of shape {array.shape}")
    if array.dtype.kind != "f" and array.ndim < 2:
        if array.size and not -(2**31) <= int(array.min()) <= int(array.max()) < 2**31:
            raise DataError("Kaldi's integers have 32 bits, and these need more.")
        return array.astype("<i4")
    is_double = array.dtype.kind == "f" and array.itemsize >= 8 and array.ndim > 0
    array = array.astype("<f8" if is_double else "<f4", copy=False)
    return array.reshape(0, 0) if array.ndim == 2 and not array.size else array


def _compressed(matrix: np.ndarray, method: int, text: bool) -> bytes:
    data = compression.compress(matrix, method)
    if not text:
        return BINARY_HEADER + data
    return _array_text(Reader(io.BytesIO(data), "a matrix").matrix())


def _array(array: np.ndarray) -> bytes:
    sizes = b"".join(_INTEGER.pack(4, size) for size in array.shape)
    if array.ndim == 0:
        return b"\4" + array.tobytes()
    if array.dtype.kind == "i":
        items = np.empty(len(array), SIZED_INTEGER)
        items["size"], items["value"] = 4, array
        return sizes + items.tobytes()
    token = ("F" if array.itemsize == 4 else "D") + ("V " if array.ndim == 1 else "M ")
    return b"".join([token.encode(), sizes, np.ascontiguousarray(array).reshape(-1).data])


def _array_text(array: np.ndarray) -> bytes:
    def row(values: np.ndarray) -> str:
        return ("%d " if array.dtype.kind == "i" else "%.7g ") * values.size % (*values.flat,)

    if array.ndim == 0 or array.dtype.kind == "i":
        return f"{row(array)}\n".encode()
    if array.ndim == 1 or not array.size:
        return f" [ {row(array)}]\n".encode()
    return (" [" + "".join(f"\n  {row(values)}" for values in array) + "]\n").encode()
