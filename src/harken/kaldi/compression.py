"""Kaldi's compressed matrices. All rounding follows Kaldi's, so that the bytes are identical."""

import struct

import numpy as np

from harken.errors import DataError

_LEVELS = {"CM": 65535, "CM2": 65535, "CM3": 255}
# For each compression method: the format's token, and (min_value, range) if the method fixes them.
_METHODS = {
    2: ("CM", None),
    3: ("CM2", None),
    4: ("CM2", (-32768, 65535)),
    5: ("CM3", None),
    6: ("CM3", (0, 255)),
    7: ("CM3", (0, 1)),
}
_CODES = np.array([0, 64, 192, 255])  # the codes of a column's percentiles 0, 25, 75 and 100
_UNIT = np.float32(1 / 65535)


def data_size(form: str, rows: int, columns: int) -> int:
    """Return the number of bytes that follow the header."""
    return {"CM": 8 + rows, "CM2": 2 * rows, "CM3": rows}[form] * columns


def decompress(
    form: str, data: np.ndarray, min_value: float, value_range: float, rows: int, columns: int
) -> np.ndarray:
    """Decompress the uint8 `data` to (rows, columns) float32 values."""
    if len(data) != data_size(form, rows, columns):
        raise ValueError(f"{len(data)} bytes are not a {form} of {rows} by {columns}")
    values = np.empty((rows, columns), np.float32)
    if form == "CM":
        # Numba takes half a second to load, and plain tables do not need it.
        from harken.kaldi.compression_kernel import decompress_columns

        decompress_columns(data, min_value, np.float32(value_range) * _UNIT, _CODES, values)
    else:
        codes = data.view("<u2" if form == "CM2" else "u1").reshape(rows, columns)
        np.multiply(codes, np.float32(value_range * (1 / _LEVELS[form])), out=values)
        values += np.float32(min_value)
    return values


def compress(matrix: np.ndarray, method: int) -> bytes:
    """Return the bytes that Kaldi writes with `--compression-method`, from the token on."""
    if not matrix.size:
        return b"CM " + bytes(20)
    if method == 1:  # Kaldi's automatic method
        method = 2 if len(matrix) > 8 else 3
    form, fixed_range = _METHODS[method]
    with np.errstate(over="ignore", invalid="ignore"):
        matrix = matrix.astype(np.float32, copy=False)
        min_value, max_value = matrix.min(), matrix.max()
        if max_value == min_value:
            max_value = np.float32(float(min_value) + (1 + abs(float(min_value))))
        value_range = max_value - min_value
    if not np.isfinite(value_range):
        raise DataError("NaN and infinity cannot be compressed. Write it without compression.")
    if fixed_range:
        min_value, value_range = np.array(fixed_range, np.float32)

    def quantise(values: np.ndarray) -> np.ndarray:
        scaled = ((values - min_value) / value_range).clip(0, 1) * np.float32(_LEVELS[form])
        return (scaled.astype(np.float64) + 0.499).astype(np.int32)

    header = f"{form} ".encode() + struct.pack("<ffii", min_value, value_range, *matrix.shape)
    if form != "CM":
        return header + quantise(matrix).astype("<u2" if form == "CM2" else "u1").tobytes()
    columns = np.ascontiguousarray(matrix.T)
    percentiles = _strictly_rising(quantise(_percentiles(columns)))
    knots = min_value + value_range * _UNIT * percentiles.astype(np.float32)
    return header + percentiles.astype("<u2").tobytes() + _column_codes(columns, knots).tobytes()


def _percentiles(columns: np.ndarray) -> np.ndarray:
    """Return the (columns, 4) percentiles 0, 25, 75 and 100 of (columns, rows) values."""
    rows = columns.shape[1]
    ranks = [0, rows // 4, 3 * (rows // 4), rows - 1] if rows > 4 else [0, 1, 2, 3]
    return np.sort(columns)[:, np.minimum(ranks, rows - 1)]


def _strictly_rising(percentiles: np.ndarray) -> np.ndarray:
    steps = np.arange(4)
    return np.maximum.accumulate(percentiles - steps, axis=1).clip(max=65532) + steps


def _column_codes(columns: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Quantise (columns, rows) values to uint8, linearly between the (columns, 4) `knots`."""
    segment = (columns >= knots[:, 1:2]).astype(np.intp) + (columns >= knots[:, 2:3])
    low = np.take_along_axis(knots, segment, 1)
    width = np.take_along_axis(np.diff(knots), segment, 1)
    steps = np.diff(_CODES).astype(np.float32)[segment]
    with np.errstate(divide="ignore", invalid="ignore"):
        scaled = np.nan_to_num((columns - low) / width * steps, posinf=0)
    return (_CODES[segment] + (scaled.astype(np.float64) + 0.5).clip(0, steps)).astype(np.uint8)
