"""Additive noise and reverberation, from recordings of noise and of room impulse responses."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from harken import audio, corpus
from harken.audio.samples import to_mono
from harken.corpus.clips import ClipLoader
from harken.corpus.folders import is_audio, walk
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import ConfigError, DataError
from harken.shards.urls import Location
from harken.streamdata.audio_stages import waveform, with_waveform
from harken.streamdata.stage import PipelineStage, Sample, sample_random

_MAX_CACHED_SAMPLES = 2**26  # 256 MiB of decoded audio in each process


class _RecordingAugmentation(PipelineStage):
    """Changes a share of the samples with a recording that is drawn at random from `source`."""

    def __init__(self, source: Location, probability: float) -> None:
        root = Path(source)
        paths = [path for names in walk(root) for path in names] if root.is_dir() else [root]
        self._utterances = [
            Utterance(id=str(path), text="", source=path) for path in paths if is_audio(path)
        ] or list(corpus.read(source))
        self._probability = probability
        self._cache: dict[tuple[int, int], np.ndarray] = {}
        self._cached_samples = 0

    def run(self, source: Iterable[Sample]) -> Iterator[Sample]:
        for sample in source:
            random, samples = sample_random(sample, type(self).__name__), waveform(sample)
            if len(samples) and random.random() < self._probability:
                index = int(random.integers(len(self._utterances)))
                recording = self._load(index, sample["sample_rate"])
                sample = with_waveform(sample, self._apply(samples, recording, random))
            yield sample

    def _apply(
        self, samples: np.ndarray, recording: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        raise NotImplementedError

    def _load(self, index: int, rate: int) -> np.ndarray:
        if (recording := self._cache.get((index, rate))) is not None:
            return recording
        clip = ClipLoader().load(self._utterances[index])
        if isinstance(clip, Problem):
            # Not an UtteranceError: the speech is not at fault, and must not be skipped for it.
            raise DataError(f"{type(self).__name__} cannot use {clip.id!r}: {clip.detail}")
        # Take the first channel: the mean over a microphone array is not a real impulse response.
        recording = audio.resample(to_mono(clip.samples[:, :1]), clip.rate, rate)
        # Draws are uniform, so evicting entries would not raise the hit rate.
        if self._cached_samples + len(recording) <= _MAX_CACHED_SAMPLES:
            self._cache[index, rate] = recording
            self._cached_samples += len(recording)
        return recording


def _energy(samples: np.ndarray) -> float:
    return float(np.einsum("i,i", samples, samples))


class audio_add_noise(_RecordingAugmentation):
    """Add a random stretch of noise to `wav`, at a signal-to-noise ratio drawn from `snr_db`.

    `noises` is a recording, a folder of them without transcripts, or a corpus. A recording that is
    too short is looped. `probability` is the share of the samples that get noise.
    """

    def __init__(
        self, noises: Location, snr_db: tuple[float, float] = (5, 20), probability: float = 1.0
    ) -> None:
        if not snr_db[0] <= snr_db[1]:
            raise ConfigError(f"The signal-to-noise ratios are {snr_db}. Give the lower first.")
        super().__init__(noises, probability)
        self._snr_db = snr_db

    def _apply(
        self, samples: np.ndarray, recording: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        if len(recording) < len(samples):
            recording = np.tile(recording, len(samples) // len(recording) + 2)
        start = random.integers(len(recording) - len(samples) + 1)
        noise = recording[start : start + len(samples)]
        target = _energy(samples) / 10 ** (random.uniform(*self._snr_db) / 10)
        energy = _energy(noise)
        return samples + noise * np.float32((target / energy) ** 0.5) if energy else samples


class audio_reverberate(_RecordingAugmentation):
    """Convolve `wav` with a random room impulse response, keeping its length, timing and energy.

    `responses` is a recording, a folder of them without transcripts, or a corpus.
    """

    def __init__(self, responses: Location, probability: float = 1.0) -> None:
        super().__init__(responses, probability)

    def _apply(
        self, samples: np.ndarray, recording: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        delay = int(np.abs(recording).argmax())
        wet = _convolve(samples, recording)[delay : delay + len(samples)]
        energy = _energy(wet)
        return wet * np.float32((_energy(samples) / energy) ** 0.5) if energy else samples


def _convolve(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Convolve by overlap-add: FFTs of one size are quicker than a new size for each utterance."""
    size = 1 << (4 * len(response) - 1).bit_length()
    step = size - len(response) + 1
    blocks = np.pad(samples, (0, -len(samples) % step)).reshape(-1, step)
    rfft = functools.partial(torch.fft.rfft, n=size)
    spectra = rfft(torch.from_numpy(blocks)) * rfft(torch.from_numpy(response))
    result = np.zeros(blocks.size + size, np.float32)
    for index, block in enumerate(torch.fft.irfft(spectra, size).numpy()):
        result[index * step : index * step + size] += block
    return result
