"""A quick decoder for 16-bit mono FLAC (RFC 9639).

It checks no CRC, so the bytes or the samples need a checksum of their own. Whatever the bytes are,
it stays inside its arrays.
"""

import hashlib
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy import int64, ndarray, uint64

from harken.simd import inline, kernel

_BITS, _MAX_ORDER, _UNROLLED_ORDER = 16, 32, 8
_WINDOW = 56  # bits of a `_peek` that can be relied on
_FAILED = -1
_MAX_SAMPLES = 2**27
_FIXED_PREDICTORS = np.array(
    [[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]]
)


@intrinsic
def _big_endian_word(_: Any, data: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(first, [args[1]]), ir.IntType(64).as_pointer())
        return builder.bswap(builder.load(address, align=1, typ=ir.IntType(64)))

    return types.uint64(data, types.intp), generate


@intrinsic
def _leading_zeros(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctlz(args[0], cgutils.false_bit)

    return types.int64(types.uint64), generate


@inline
def _peek(data: ndarray, bit: Any) -> Any:
    """Read 64 bits from `bit` on. Reads past the end get the padding, eight bytes of ones."""
    return _big_endian_word(data, min(bit >> 3, len(data) - 8)) << uint64(bit & 7)


@inline
def _top(word: Any, count: Any) -> Any:
    return int64(word >> uint64(1) >> uint64(63 - count))


@inline
def _unsigned(data: ndarray, bit: Any, count: Any) -> Any:
    return _top(_peek(data, bit), count)


@inline
def _signed(data: ndarray, bit: Any, count: Any) -> Any:
    return int64(_peek(data, bit)) >> (64 - count) if count else 0


@inline
def _rice(data: ndarray, bit: Any, parameter: Any) -> tuple[Any, Any]:
    """Decode one Rice-coded residual, and return it with the next bit position."""
    word = _peek(data, bit)
    zeros = _leading_zeros(word)
    if zeros + parameter < _WINDOW:
        # The bits that are kept include the 1 that ends the zeros.
        folded = ((zeros - 1) << parameter) + int64(word >> uint64(63 - zeros - parameter))
    else:
        zeros = 0
        while not _unsigned(data, bit + zeros, 1):
            zeros += 1
        folded = zeros << parameter | _unsigned(data, bit + zeros + 1, parameter)
    return (folded >> 1) ^ -(folded & 1), bit + zeros + 1 + parameter


@inline
def _predict(
    data: ndarray, bit: Any, size: Any, order: Any, weights: ndarray, shift: Any, block: ndarray
) -> Any:
    """Add the residuals to their predictions. One loop does both, so their latencies overlap."""
    width, partitions = 4 + _unsigned(data, bit, 2), 1 << _unsigned(data, bit + 2, 4)
    if width > 5 or size % partitions or size // partitions < order:
        return _FAILED
    bit, start = bit + 6, _MAX_ORDER + order
    w1, w2, w3, w4, w5, w6, w7, w8 = weights[:_UNROLLED_ORDER]
    s8, s7, s6, s5, s4, s3, s2, s1 = block[start - _UNROLLED_ORDER : start]
    for partition in range(1, partitions + 1):
        parameter = _unsigned(data, bit, width)
        stop = _MAX_ORDER + partition * (size // partitions)
        escaped = parameter == (1 << width) - 1
        plain_width = _unsigned(data, bit + width, 5)
        bit += width + 5 * escaped
        for index in range(start, stop):
            if escaped:
                residual, bit = _signed(data, bit, plain_width), bit + plain_width
            else:
                residual, bit = _rice(data, bit, parameter)
            total = w8 * s8 + w7 * s7 + w6 * s6 + w5 * s5 + w4 * s4 + w3 * s3 + w2 * s2
            for lag in range(_UNROLLED_ORDER, order):
                total += weights[uint64(lag)] * block[uint64(index - lag - 1)]
            sample = residual + ((total + w1 * s1) >> shift)
            block[uint64(index)] = sample
            s8, s7, s6, s5, s4, s3, s2, s1 = s7, s6, s5, s4, s3, s2, s1, sample
        start = stop
    return bit


@inline
def _subframe(data: ndarray, bit: Any, size: Any, block: ndarray) -> tuple[Any, Any]:
    """Fill `block` from `_MAX_ORDER` on. Return the next bit position and the wasted bits."""
    kind, wasted = _unsigned(data, bit, 7), 0
    if _unsigned(data, bit + 7, 1):
        wasted = _leading_zeros(_peek(data, bit + 8)) + 1
    bit, width = bit + 8 + wasted, _BITS - wasted
    is_fixed, is_linear = 8 <= kind <= 12, 32 <= kind < 64
    order = kind - 8 if is_fixed else kind - 31 if is_linear else size
    if width < 1 or order > size or not (kind <= 1 or is_fixed or is_linear):
        return _FAILED, 0
    if kind == 0:
        block[_MAX_ORDER : _MAX_ORDER + size] = _signed(data, bit, width)
        return bit + width, wasted
    for index in range(order):
        block[_MAX_ORDER + index], bit = _signed(data, bit, width), bit + width
    if kind == 1:
        return bit, wasted
    weights, shift = np.zeros(_MAX_ORDER, int64), 0
    if is_fixed:
        for lag in range(order):
            weights[lag] = _FIXED_PREDICTORS[order, lag]
    else:
        precision, shift, bit = _unsigned(data, bit, 4) + 1, _unsigned(data, bit + 4, 5), bit + 9
        for lag in range(order):
            weights[lag], bit = _signed(data, bit, precision), bit + precision
    return _predict(data, bit, size, order, weights, shift, block), wasted


@inline
def _frame_header(data: ndarray, bit: Any) -> tuple[Any, Any]:
    """Return the next bit position and the block size, which is 0 if this is no mono frame."""
    size_code, rate_code = _unsigned(data, bit + 16, 4), _unsigned(data, bit + 20, 4)
    if _unsigned(data, bit, 15) != 0x7FFC or _unsigned(data, bit + 24, 4) or not size_code:
        return bit, 0
    # The frame's number is coded like a UTF-8 character.
    bit += 32 + 8 * max(1, _leading_zeros(~_peek(data, bit + 32)))
    if size_code in (6, 7):
        size, bit = _unsigned(data, bit, 8 * (size_code - 5)) + 1, bit + 8 * (size_code - 5)
    else:
        size = 192 if size_code == 1 else 144 << size_code if size_code < 6 else 1 << size_code
    return bit + (8 if rate_code == 12 else 16 if rate_code > 12 else 0) + 8, size


@kernel
def _decode_frames(data: ndarray, start: int, out: ndarray) -> bool:
    block = np.empty(_MAX_ORDER + 2**16, int64)
    block[:_MAX_ORDER] = 0
    bit, done = 8 * start, 0
    while done < len(out):
        bit, size = _frame_header(data, bit)
        if not 0 < size <= len(out) - done:
            return False
        bit, wasted = _subframe(data, bit, size, block)
        if not 0 <= bit <= 8 * (len(data) - 8):
            return False
        scale = np.float32((1 << wasted) / 32768)
        for index in range(size):
            out[uint64(done + index)] = np.float32(np.int32(block[_MAX_ORDER + index])) * scale
        bit, done = (bit + 7) // 8 * 8 + 16, done + size
    return True


def decode_trusted_flac(data: bytes) -> tuple[np.ndarray, int] | None:
    """Decode bytes known to be intact to (samples,) float32 and a rate; None if unsupported."""
    stream_info = int.from_bytes(data[18:26])
    rate, count = stream_info >> 44, stream_info % 2**36
    channels, bits = (stream_info >> 41 & 7) + 1, (stream_info >> 36 & 31) + 1
    if data[:4] != b"fLaC" or (channels, bits) != (1, _BITS) or not 0 < count <= _MAX_SAMPLES:
        return None
    start, is_last = 4, False
    while not is_last and start < len(data):
        is_last = data[start] >= 0x80
        start += 4 + int.from_bytes(data[start + 1 : start + 4])
    samples = np.empty(count, np.float32)
    padded = np.frombuffer(data + b"\xff" * 8, np.uint8)
    return (samples, rate) if _decode_frames(padded, start, samples) else None


def decode_checked_flac(data: bytes) -> tuple[np.ndarray, int] | None:
    """Decode to (samples,) int16 and a rate; None unless they match the header's MD5 sum."""
    if not any(data[26:42]) or not (decoded := decode_trusted_flac(data)):
        return None
    with np.errstate(invalid="ignore"):
        samples = (decoded[0] * 32768).astype("<i2")
    matches = hashlib.md5(samples.data, usedforsecurity=False).digest() == data[26:42]
    return (samples, decoded[1]) if matches else None
