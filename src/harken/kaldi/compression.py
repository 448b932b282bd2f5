"""Kaldi's compressed matrices. Every rounding is Kaldi's, so that the bytes are too."""

import functools
import struct
from collections.abc import Callable

import numpy as np

from harken.errors import DataError

_LEVELS = {"CM": 65535, "CM2": 65535, "CM3": 255}
# By compression method: the form, and the least value and spread unless the data gives them.
_METHODS = {
    2: ("CM", None),
    3: ("CM2", None),
    4: ("CM2", (-32768, 65535)),
    5: ("CM3", None),
    6: ("CM3", (0, 255)),
    7: ("CM3", (0, 1)),
}
_CODES = np.array([0, 64, 192, 255])  # at which a column's four quantiles lie
_UNIT = np.float32(1 / 65535)


def size(form: str, rows: int, columns: int) -> int:
    """Of what follows the header, in bytes."""
    return (8 + rows if form == "CM" else 2 * rows if form == "CM2" else rows) * columns


def expand(
    form: str, data: np.ndarray, least: float, spread: float, rows: int, columns: int
) -> np.ndarray:
    """The (rows, columns) float32 values of the uint8 `data`."""
    if len(data) != size(form, rows, columns):
        raise ValueError(f"{len(data)} bytes are not a {form} of {rows} by {columns}")
    values = np.empty((rows, columns), np.float32)
    if form == "CM":
        _kernel()(data, least, np.float32(spread) * _UNIT, _CODES, values)
    else:
        codes = data.view("<u2" if form == "CM2" else "u1").reshape(rows, columns)
        np.multiply(codes, np.float32(spread * (1 / _LEVELS[form])), out=values)
        values += np.float32(least)
    return values


@functools.cache
def _kernel() -> Callable[..., None]:
    """Importing Numba takes half a second, which readers of plain tables need not pay."""
    from harken.kaldi.compression_kernel import expand_columns

    return expand_columns


def compress(matrix: np.ndarray, method: int) -> bytes:
    """What Kaldi writes with `--compression-method`, from the form's token on."""
    if not matrix.size:
        return b"CM " + bytes(20)
    form, fixed = _METHODS[method if method > 1 else 2 if len(matrix) > 8 else 3]
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = matrix.astype(np.float32, copy=False)
        least, most = matrix.min(), matrix.max()
        if most == least:
            most = np.float32(float(least) + (1 + abs(float(least))))
        spread = most - least
    if not np.isfinite(spread):
        raise DataError("NaN and infinity cannot be compressed. Write it without compression.")
    if fixed:
        least, spread = np.array(fixed, np.float32)

    def quantise(values: np.ndarray) -> np.ndarray:
        scaled = ((values - least) / spread).clip(0, 1) * np.float32(_LEVELS[form])
        return (scaled.astype(np.float64) + 0.499).astype(np.int32)

    header = f"{form} ".encode() + struct.pack("<ffii", least, spread, *matrix.shape)
    if form != "CM":
        return header + quantise(matrix).astype("<u2" if form == "CM2" else "u1").tobytes()
    columns = np.ascontiguousarray(matrix.T)
    quantiles = _strictly_rising(quantise(_quantiles(columns)))
    codes = _code(columns, least + spread * _UNIT * quantiles.astype(np.float32))
    return header + quantiles.astype("<u2").tobytes() + codes.tobytes()


def _quantiles(columns: np.ndarray) -> np.ndarray:
    """(columns, 4) from (columns, rows)."""
    rows = columns.shape[1]
    places = [0, rows // 4, 3 * (rows // 4), rows - 1] if rows > 4 else [0, 1, 2, 3]
    return np.sort(columns)[:, np.minimum(places, rows - 1)]


def _strictly_rising(quantiles: np.ndarray) -> np.ndarray:
    steps = np.arange(4)
    return np.maximum.accumulate(quantiles - steps, axis=1).clip(max=65532) + steps


def _code(columns: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """(columns, rows) uint8: each value's place between its column's (columns, 4) `knots`."""
    piece = (columns >= knots[:, 1:2]).astype(np.intp) + (columns >= knots[:, 2:3])
    low = np.take_along_axis(knots, piece, 1)
    width = np.take_along_axis(np.diff(knots), piece, 1)
    steps = np.diff(_CODES).astype(np.float32)[piece]
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = np.nan_to_num((columns - low) / width * steps, posinf=0)
    return (_CODES[piece] + (scaled.astype(np.float64) + 0.5).clip(0, steps)).astype(np.uint8)
