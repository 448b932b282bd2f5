"""The tables that the SIMD spectrum kernel needs, and the wrapper that checks its arguments."""

import numpy as np

from harken.features import spectra_kernel
from harken.features.analysis import Analysis, window
from harken.features.signals import Seed, check_finite
from harken.simd import LANES

# Each group of frames reads its dither from a table of noise, at one of this many offsets.
# Drawing every number afresh would cost more than the features do.
_NOISE_OFFSETS = 2**16


def _radices(size: int) -> list[int]:
    """Factorise `size`, with the fours last, since a last radix-4 pass needs no twiddles."""
    fours, primes, factor = [], [], 2
    while size % 4 == 0:
        fours.append(4)
        size //= 4
    while size > 1:
        if size % factor:
            factor += 1
        else:
            primes.append(factor)
            size //= factor
    return primes + fours


def _digit_reversal(size: int, radices: list[int]) -> np.ndarray:
    """Return the index at which the in-place FFT leaves each frequency."""
    frequencies, indices = np.arange(size), np.zeros(size, np.int64)
    for radix in radices:
        size //= radix
        indices += frequencies % radix * size
        frequencies //= radix
    return indices


class Spectra:
    """Computes the features that an `Analysis` describes."""

    GROUP = LANES  # frames that share one draw of `draw_noise`

    def __init__(self, analysis: Analysis) -> None:
        options, filters = analysis.options, analysis.filters
        half, count = options.fft_size // 2, len(filters)
        projection = np.empty((0, count)) if analysis.projection is None else analysis.projection
        if filters.shape[1:] != (half + 1,) or projection.shape[1:] != (count,):
            raise ValueError(f"{filters.shape} and {projection.shape} do not fit {half + 1} bins")
        self.analysis = analysis
        self._window = window(options).astype(np.float32)
        self._projection = np.pad(projection, [(0, -len(projection) % 4), (0, 0)]).astype("f4")
        radices = _radices(half)
        self._radices = np.array(radices, np.int64)
        self._digit_reversal = _digit_reversal(half, radices).astype(np.uint64)
        self._roots = np.exp(-1j * np.pi * np.arange(2 * half) / half).astype(np.complex64)
        spans = [np.trim_zeros(weights) for weights in filters]
        spans = [np.pad(span, (0, len(span) % 2)) for span in spans]
        self._filter_firsts = (filters != 0).argmax(axis=1)
        self._filter_ends = np.cumsum([len(span) for span in spans])
        # The kernel's real-input split leaves every amplitude doubled.
        gain = 4 if analysis.use_power else 2
        self._filter_weights = (np.concatenate(spans) / gain).astype(np.float32)
        noise_size = _NOISE_OFFSETS + options.window_size * LANES if options.dither else 0
        noise = np.random.default_rng(0).standard_normal(noise_size) * options.dither
        self._noise = noise.astype(np.float32)

    def draw_noise(self, seed: Seed, frames: int) -> np.ndarray:
        """Draw an offset into the noise table for each group of frames; none without dither."""
        if not self.analysis.options.dither:
            return np.empty(0, np.int64)
        return np.random.default_rng(seed).integers(_NOISE_OFFSETS, size=-(-frames // LANES))

    def __call__(
        self, samples: np.ndarray, scale: float, frames: int, noise_starts: np.ndarray
    ) -> np.ndarray:
        """Compute (frames, values) from `samples` times `scale`. Frame 0 starts at sample 0."""
        analysis, options = self.analysis, self.analysis.options
        features = np.empty((frames, analysis.size), np.float32)
        energies = np.empty((2, 0 if analysis.energy_column is None else frames), np.float32)
        if frames == 0:
            return features
        if len(noise_starts) != (-(-frames // LANES) if options.dither else 0):
            raise ValueError(f"{len(noise_starts)} draws of noise do not fit {frames} frames")
        spectra_kernel.filter_frames(
            np.require(samples, np.float32, ["C", "W", "A"]),
            np.float32(scale),
            options.hop,
            self._noise,
            noise_starts,
            options.remove_dc_offset,
            np.float32(options.preemphasis_coefficient),
            self._window,
            self._radices,
            self._digit_reversal,
            self._roots,
            analysis.use_power,
            self._filter_ends,
            self._filter_firsts,
            self._filter_weights,
            analysis.use_log,
            self._projection,
            features,
            energies,
        )
        check_finite(features[:, 0])  # one bad sample spoils every value of its frame
        if analysis.energy_column is not None:
            energy = energies[0 if options.raw_energy else 1]
            features[:, analysis.energy_column] = np.log(np.maximum(energy, analysis.energy_floor))
        return features
