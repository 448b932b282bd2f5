"""The spectrum kernel. Each SIMD lane holds one frame, so every step is vertical arithmetic.

A frame of N real samples is treated as N/2 complex ones (even samples real, odd imaginary).
Their FFT Z gives the real signal's X by

    2 X[k] = (Z[k] + Z*[N/2 - k]) - i w^k (Z[k] - Z*[N/2 - k]),    w = exp(-2 pi i / N).

`work` holds complex value n of all lanes at n * PAIR: first the real parts, then the imaginary.
Indices into tables are unsigned, which spares Numba's check for negative ones.
"""

import math
from typing import Any

import numpy as np
from numpy import ndarray, uint64

from harken.features.options import EPSILON
from harken.simd import (
    LANES,
    aligned_zeros,
    inline,
    kernel,
    load,
    maximum,
    prefetch,
    splat,
    split_exponent,
    sqrt,
    store,
    transpose,
)

_LOG_2 = math.log(2)
PAIR = 2 * LANES
# The samples to prefetch in each butterfly: LANES hops of 160 over the 256 of a usual frame.
_PREFETCH = LANES * 160 // 256
TILE = 64  # frames transposed at once; few enough to stay in the cache


@inline
def _transpose(samples: ndarray, start: int, rows: ndarray) -> None:
    """Set rows[j, f] to sample j of hop f, so that neighbouring frames lie side by side."""
    hop, hops = rows.shape
    for first in range(0, hops, LANES):
        origin = start + first * hop
        if hop >= LANES and origin + LANES * hop <= len(samples):
            for row in range(0, hop, LANES):
                row = min(row, hop - LANES)
                transpose(samples, origin + row, hop, rows, row * hops + first, hops)
        else:
            for index in range(min(LANES * hop, len(samples) - origin)):
                rows[index % hop, first + index // hop] = samples[origin + index]


@inline
def _scatter(lane_sums: ndarray, first: int, sums: ndarray) -> None:
    """Transpose the lanes back into rows of `sums`, for the frames from `first` on."""
    frames, filters = sums.shape
    if filters >= LANES and first + LANES <= frames:
        for index in range(0, filters, LANES):
            index = min(index, filters - LANES)
            transpose(lane_sums, index * LANES, LANES, sums, first * filters + index, filters)
    else:
        for lane in range(min(LANES, frames - first)):
            for index in range(filters):
                sums[first + lane, index] = lane_sums[index * LANES + lane]


@inline
def _dither(
    rows: ndarray, first: int, noise: ndarray, start: int, scale: Any, dithered: ndarray
) -> None:
    """Copy the frames from `first` on to (size, LANES) `dithered`, adding fresh noise to each."""
    hop, hops = rows.shape
    for offset in range(0, len(dithered), hop):
        column = first + offset // hop
        for row in range(min(hop, len(dithered) - offset)):
            pos = (offset + row) * LANES
            added = load(noise, start + pos) * splat(1 / scale)
            store(dithered, pos, load(rows, row * hops + column) + added)


@inline
def _sum(rows: ndarray, first: int, size: int) -> Any:
    """Sum each frame from `first` on. Four accumulators hide the latency of the additions."""
    hop, hops = rows.shape
    a = b = c = d = splat(0)
    for offset in range(0, size, hop):
        column, count = first + offset // hop, min(hop, size - offset)
        for four in range(count // 4):
            pos = 4 * four * hops + column
            a, b = a + load(rows, pos), b + load(rows, pos + hops)
            c, d = c + load(rows, pos + 2 * hops), d + load(rows, pos + 3 * hops)
        for row in range(count // 4 * 4, count):
            a = a + load(rows, row * hops + column)
    return (a + b) + (c + d)


@inline
def _energy(rows: ndarray, first: int, size: int, mean: Any) -> Any:
    hop, hops = rows.shape
    total = splat(0)
    for offset in range(0, size, hop):
        for row in range(min(hop, size - offset)):
            value = load(rows, row * hops + first + offset // hop) - mean
            total = total + value * value
    return total


@inline
def _apply_window(
    rows: ndarray, first: int, mean: Any, preemphasis: Any, window: ndarray, work: ndarray
) -> None:
    """Remove the mean, pre-emphasise, window and pad with zeros, into `work`."""
    hop, hops = rows.shape
    previous = load(rows, first) - mean
    for offset in range(0, len(window), hop):
        column = first + offset // hop
        for row in range(min(hop, len(window) - offset)):
            value, weight = load(rows, row * hops + column) - mean, window[uint64(offset + row)]
            windowed = (value - splat(preemphasis) * previous) * splat(weight)
            store(work, (offset + row) * LANES, windowed)
            previous = value
    for pos in range(len(window) * LANES, len(work), LANES):
        store(work, pos, splat(0))


@inline
def _twiddle(work: ndarray, pos: int, real: Any, imag: Any, root: Any) -> None:
    cos, sin = splat(root.real), splat(root.imag)
    store(work, pos, real * cos - imag * sin)
    store(work, pos + LANES, real * sin + imag * cos)


@inline
def _butterfly(work: ndarray, pos: int, step: int) -> tuple[Any, ...]:
    """Start a four-point transform: store its first output and return the other three."""
    a_real, a_imag = load(work, pos), load(work, pos + LANES)
    b_real, b_imag = load(work, pos + step), load(work, pos + step + LANES)
    c_real, c_imag = load(work, pos + 2 * step), load(work, pos + 2 * step + LANES)
    d_real, d_imag = load(work, pos + 3 * step), load(work, pos + 3 * step + LANES)
    even_real, even_imag = a_real + c_real, a_imag + c_imag
    odd_real, odd_imag = b_real + d_real, b_imag + d_imag
    diff_real, diff_imag = a_real - c_real, a_imag - c_imag
    rotated_real, rotated_imag = b_imag - d_imag, d_real - b_real
    store(work, pos, even_real + odd_real)
    store(work, pos + LANES, even_imag + odd_imag)
    return (
        diff_real + rotated_real,
        diff_imag + rotated_imag,
        even_real - odd_real,
        even_imag - odd_imag,
        diff_real - rotated_real,
        diff_imag - rotated_imag,
    )


@inline
def _radix_4_pass(work: ndarray, span: int, roots: ndarray, samples: ndarray, ahead: int) -> int:
    """Do one FFT pass while prefetching `samples` from `ahead` on; return the new `ahead`.

    The wait for memory then hides behind arithmetic; asking for many lines at once gains nothing.
    """
    step, stride = span // 4 * PAIR, len(roots) // span
    for block in range(0, len(work), span * PAIR):
        prefetch(samples, ahead)
        real1, imag1, real2, imag2, real3, imag3 = _butterfly(work, block, step)
        store(work, block + step, real1)
        store(work, block + step + LANES, imag1)
        store(work, block + 2 * step, real2)
        store(work, block + 2 * step + LANES, imag2)
        store(work, block + 3 * step, real3)
        store(work, block + 3 * step + LANES, imag3)
        for offset in range(1, span // 4):
            prefetch(samples, ahead + offset * _PREFETCH)
            pos, twiddle = block + offset * PAIR, offset * stride
            real1, imag1, real2, imag2, real3, imag3 = _butterfly(work, pos, step)
            _twiddle(work, pos + step, real1, imag1, roots[uint64(twiddle)])
            _twiddle(work, pos + 2 * step, real2, imag2, roots[uint64(2 * twiddle)])
            _twiddle(work, pos + 3 * step, real3, imag3, roots[uint64(3 * twiddle)])
        ahead += span // 4 * _PREFETCH
    return ahead


@inline
def _radix_2_pass(work: ndarray, span: int, roots: ndarray) -> None:
    """Do a radix-2 FFT pass. It can only be the first pass, so there is one block."""
    step = span // 2 * PAIR
    for offset in range(span // 2):
        pos = offset * PAIR
        a_real, a_imag = load(work, pos), load(work, pos + LANES)
        b_real, b_imag = load(work, pos + step), load(work, pos + step + LANES)
        store(work, pos, a_real + b_real)
        store(work, pos + LANES, a_imag + b_imag)
        _twiddle(work, pos + step, a_real - b_real, a_imag - b_imag, roots[uint64(2 * offset)])


@inline
def _generic_pass(work: ndarray, span: int, radix: int, roots: ndarray, scratch: ndarray) -> None:
    """Do an FFT pass of any radix by the plain DFT, for sizes that are not a power of two."""
    step = span // radix * PAIR
    for block in range(0, len(work), span * PAIR):
        for offset in range(span // radix):
            pos = block + offset * PAIR
            for term in range(radix):
                store(scratch, term * PAIR, load(work, pos + term * step))
                store(scratch, term * PAIR + LANES, load(work, pos + term * step + LANES))
            for output in range(radix):
                real = imag = splat(0)
                for term in range(radix):
                    root = roots[term * output % radix * (len(roots) // radix)]
                    cos, sin = splat(root.real), splat(root.imag)
                    x, y = load(scratch, term * PAIR), load(scratch, term * PAIR + LANES)
                    real, imag = real + x * cos - y * sin, imag + x * sin + y * cos
                root = roots[offset * output * (len(roots) // span)]
                _twiddle(work, pos + output * step, real, imag, root)


@inline
def _power(work: ndarray, reversal: ndarray, roots: ndarray, power: ndarray) -> None:
    """Set power[k] to |2 X[k]|^2 for k from 0 to N/2."""
    half = len(reversal)
    for low in range(half // 2 + 1):
        pos = np.int64(reversal[low]) * PAIR
        mirror = np.int64(reversal[uint64(half - low if low else 0)]) * PAIR
        a_real, a_imag = load(work, pos), load(work, pos + LANES)
        b_real, b_imag = load(work, mirror), load(work, mirror + LANES)
        even_real, even_imag = a_real + b_real, a_imag - b_imag
        odd_real, odd_imag = a_imag + b_imag, b_real - a_real
        cos, sin = splat(roots[low].real), splat(roots[low].imag)
        term_real, term_imag = odd_real * cos - odd_imag * sin, odd_real * sin + odd_imag * cos
        real, imag = even_real + term_real, even_imag + term_imag
        store(power, low * LANES, real * real + imag * imag)
        real, imag = even_real - term_real, even_imag - term_imag
        store(power, (half - low) * LANES, real * real + imag * imag)


@inline
def _filter(
    power: ndarray, ends: ndarray, firsts: ndarray, weights: ndarray, sums: ndarray
) -> None:
    """Each filter weighs an even number of bins from its first on."""
    entry = 0
    for index in range(len(ends)):
        a = b = splat(0)
        pos = firsts[index] * LANES
        while entry < ends[index]:
            a = a + splat(weights[uint64(entry)]) * load(power, pos)
            b = b + splat(weights[uint64(entry + 1)]) * load(power, pos + LANES)
            entry, pos = entry + 2, pos + 2 * LANES
        store(sums, index * LANES, a + b)


@inline
def _project(sums: ndarray, projection: ndarray, projected: ndarray) -> None:
    """Multiply by `projection`, four rows at a time, which share loads and hide latency."""
    for row in range(0, len(projection), 4):
        a = b = c = d = splat(0)
        weights = projection[row : row + 4]
        for index in range(projection.shape[1]):
            value = load(sums, index * LANES)
            a, b = a + splat(weights[0, index]) * value, b + splat(weights[1, index]) * value
            c, d = c + splat(weights[2, index]) * value, d + splat(weights[3, index]) * value
        store(projected, row * LANES, a)
        store(projected, (row + 1) * LANES, b)
        store(projected, (row + 2) * LANES, c)
        store(projected, (row + 3) * LANES, d)


@inline
def _log(values: Any) -> Any:
    """Take the logarithm of positive numbers, to the last bit or two. NaN and infinity give NaN."""
    exponent, mantissa = split_exponent(values)
    ratio = (mantissa - splat(1)) / (mantissa + splat(1))
    square = ratio * ratio
    series = splat(2) + square * (splat(2 / 3) + square * (splat(2 / 5) + square * splat(2 / 7)))
    return exponent * splat(_LOG_2) + (ratio * series + (values - values))


@kernel
def filter_frames(
    samples: ndarray,
    scale: np.float32,
    hop: int,
    noise: ndarray,
    noise_starts: ndarray,
    remove_mean: bool,
    preemphasis: np.float32,
    window: ndarray,
    radices: ndarray,
    reversal: ndarray,
    roots: ndarray,
    use_power: bool,
    filter_ends: ndarray,
    filter_firsts: ndarray,
    filter_weights: ndarray,
    use_log: bool,
    projection: ndarray,
    features: ndarray,
    energies: ndarray,
) -> None:
    """Fill `features`, and if wanted the (2, frames) `energies` before and after windowing."""
    frames, filters = len(features), len(filter_ends)
    size, half = len(window), len(reversal)
    hops = TILE + (size - 1) // hop
    hops += -hops % LANES
    rows = aligned_zeros(hop * hops).reshape(hop, hops)
    work, power = aligned_zeros(half * PAIR), aligned_zeros((half + 2) * LANES)
    scratch = aligned_zeros(half * PAIR if half & (half - 1) else 0)
    lane_sums, lane_energies = aligned_zeros(filters * LANES), aligned_zeros(2 * LANES)
    projected = aligned_zeros(len(projection) * LANES) if len(projection) else lane_sums
    dithered = aligned_zeros(size * LANES).reshape(size, LANES)
    scaled_window = window * scale
    for first in range(0, frames, LANES):
        if first % TILE == 0:
            _transpose(samples, first * hop, rows)
        source, column = rows, first % TILE
        if len(noise_starts):
            _dither(rows, column, noise, noise_starts[first // LANES], scale, dithered)
            source, column = dithered, 0
        # A product with 1 / size would leave a constant signal short of exactly zero.
        mean = _sum(source, column, size) / splat(size) if remove_mean else splat(0)
        _apply_window(source, column, mean, preemphasis, scaled_window, work)
        if energies.size:
            store(lane_energies, 0, _energy(source, column, size, mean) * splat(scale * scale))
            store(lane_energies, LANES, _energy(work.reshape(-1, LANES), 0, size, splat(0)))
        span, ahead = half, (first + hops) * hop
        for index in range(len(radices)):
            radix = radices[index]
            if radix == 4:
                ahead = _radix_4_pass(work, span, roots, samples, ahead)
            elif radix == 2:
                _radix_2_pass(work, span, roots)
            else:
                _generic_pass(work, span, radix, roots, scratch)
            span //= radix
        _power(work, reversal, roots, power)
        if not use_power:
            for pos in range(0, len(power), LANES):
                store(power, pos, sqrt(load(power, pos)))
        _filter(power, filter_ends, filter_firsts, filter_weights, lane_sums)
        if use_log:
            for pos in range(0, len(lane_sums), LANES):
                store(lane_sums, pos, _log(maximum(load(lane_sums, pos), splat(EPSILON))))
        _project(lane_sums, projection, projected)
        _scatter(projected, first, features)
        for lane in range(min(LANES, energies.shape[1] - first)):
            energies[0, first + lane] = lane_energies[lane]
            energies[1, first + lane] = lane_energies[LANES + lane]
