"""Frames to weighted sums of their spectrum: the tables for the lane kernel, and its wrapper."""

import numpy as np

from harken.features import spectra_kernel
from harken.features.options import FrameOptions
from harken.simd import LANES

# Dither is read from this many Gaussian numbers at a random place for each group of frames.
# Drawing every number afresh would cost more than the features do.
_NOISE_PLACES = 2**16


def _window(options: FrameOptions) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, options.window_size)
    hann, blackman = 0.5 - 0.5 * np.cos(angle), options.blackman_coeff
    return {
        "povey": hann**0.85,
        "hanning": hann,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "sine": np.sin(angle / 2),
        "rectangular": np.ones_like(angle),
        "blackman": blackman - 0.5 * np.cos(angle) + (0.5 - blackman) * np.cos(2 * angle),
    }[options.window_type]


def _radices(size: int) -> list[int]:
    """Factors of `size`, with the fours last: a last pass of four needs no twiddles."""
    fours, others, factor = [], [], 2
    while size % 4 == 0:
        fours.append(4)
        size //= 4
    while size > 1:
        if size % factor:
            factor += 1
        else:
            others.append(factor)
            size //= factor
    return others + fours


def _places(size: int, radices: list[int]) -> np.ndarray:
    """Where the in-place FFT leaves each frequency: at its digit-reversed index."""
    frequencies, places = np.arange(size), np.zeros(size, np.int64)
    for radix in radices:
        size //= radix
        places += frequencies % radix * size
        frequencies //= radix
    return places


class Spectra:
    """Applies (filters, fft_size // 2 + 1) weights to the power or magnitude of each frame."""

    def __init__(self, options: FrameOptions, filters: np.ndarray, *, use_power: bool) -> None:
        half = options.fft_size // 2
        if filters.ndim != 2 or filters.shape[1] != half + 1:
            raise ValueError(f"filters must be (count, {half + 1}), not {filters.shape}")
        self._options = options
        self._use_power = use_power
        self._window = _window(options).astype(np.float32)
        radices = _radices(half)
        self._radices = np.array(radices, np.int64)
        self._places = _places(half, radices).astype(np.uint64)
        self._roots = np.exp(-1j * np.pi * np.arange(2 * half) / half).astype(np.complex64)
        spans = [np.trim_zeros(weights) for weights in filters]
        spans = [np.pad(span, (0, len(span) % 2)) for span in spans]
        self._filter_firsts = (filters != 0).argmax(axis=1)
        self._filter_ends = np.cumsum([len(span) for span in spans])
        # The kernel's real-input split leaves every amplitude doubled.
        self._filter_weights = (np.concatenate(spans) / (4 if use_power else 2)).astype(np.float32)
        noise_size = _NOISE_PLACES + options.window_size * LANES if options.dither else 0
        noise = np.random.default_rng(0).standard_normal(noise_size) * options.dither
        self._noise = noise.astype(np.float32)

    def __call__(
        self,
        samples: np.ndarray,
        scale: float,
        *,
        use_log: bool,
        with_energy: bool,
        seed: int | np.random.Generator | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Process one-dimensional `samples`, each multiplied by `scale`.

        Returns:
            (frames, filters) sums or their logarithms, and if wanted (2, frames) energies:
            before pre-emphasis and window, and after them.
        """
        options = self._options
        frames = options.frames(len(samples))
        sums = np.empty((frames, len(self._filter_ends)), np.float32)
        energies = np.empty((2, frames if with_energy else 0), np.float32)
        if frames == 0:
            return sums, energies
        if not options.snip_edges:
            first = options.hop // 2 - options.window_size // 2
            mirrored = np.pad(samples, options.window_size, "symmetric")
            samples = mirrored[options.window_size + first :]
        noise_starts = np.empty(0, np.int64)
        if options.dither:
            groups = -(-frames // LANES)
            noise_starts = np.random.default_rng(seed).integers(_NOISE_PLACES, size=groups)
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
            self._places,
            self._roots,
            self._use_power,
            self._filter_ends,
            self._filter_firsts,
            self._filter_weights,
            use_log,
            sums,
            energies,
        )
        return sums, energies
