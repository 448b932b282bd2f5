"""Noise and rooms, from folders of recordings."""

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
from harken.streamdata.seeds import Sample, sample_random
from harken.streamdata.stage import PipelineStage

_KEPT_SAMPLES = 2**26  # decoded, in each process: 256 MiB


class _Sounds(PipelineStage):
    """Changes a share of the samples by a recording that is drawn from `sounds`."""

    def __init__(self, sounds: Location, probability: float) -> None:
        paths = (
            [path for names in walk(Path(sounds)) for path in names]
            if Path(sounds).is_dir()
            else [Path(sounds)]
        )
        self._utterances = [
            Utterance(id=str(path), text="", source=path) for path in paths if is_audio(path)
        ] or list(corpus.read(sounds))
        self._probability = probability
        self._decoded: dict[tuple[int, int], np.ndarray] = {}
        self._kept = 0

    def run(self, source: Iterable[Sample]) -> Iterator[Sample]:
        for sample in source:
            random, samples = sample_random(sample, type(self).__name__), waveform(sample)
            if len(samples) and random.random() < self._probability:
                sound = self._sound(
                    int(random.integers(len(self._utterances))), sample["sample_rate"]
                )
                sample = with_waveform(sample, self._change(samples, sound, random))
            yield sample

    def _change(
        self, samples: np.ndarray, sound: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        raise NotImplementedError

    def _sound(self, number: int, rate: int) -> np.ndarray:
        if (sound := self._decoded.get((number, rate))) is not None:
            return sound
        clip = ClipLoader().load(self._utterances[number])
        if isinstance(clip, Problem):
            # Not an UtteranceError: the speech is not at fault, and must not be skipped for it.
            raise DataError(f"{type(self).__name__} cannot use {clip.id!r}: {clip.detail}")
        # One microphone: the mean of an array's responses is no room's.
        sound = audio.resample(to_mono(clip.samples[:, :1]), clip.rate, rate)
        # Draws are uniform, so no choice of what to keep beats the first that came.
        if self._kept + len(sound) <= _KEPT_SAMPLES:
            self._decoded[number, rate] = sound
            self._kept += len(sound)
        return sound


def _energy(samples: np.ndarray) -> float:
    return float(np.einsum("i,i", samples, samples))


class audio_add_noise(_Sounds):
    """Add a stretch of noise to `wav`, at a signal-to-noise ratio drawn from `snr_db`.

    `noises` is a recording, a folder of them (no transcripts needed), or a corpus. One that is
    too short is looped.
    """

    def __init__(
        self, noises: Location, snr_db: tuple[float, float] = (5, 20), probability: float = 1.0
    ) -> None:
        if not snr_db[0] <= snr_db[1]:
            raise ConfigError(f"The signal-to-noise ratios are {snr_db}. Give the lower first.")
        super().__init__(noises, probability)
        self._snr_db = snr_db

    def _change(
        self, samples: np.ndarray, sound: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        if len(sound) < len(samples):
            sound = np.tile(sound, len(samples) // len(sound) + 2)
        start = random.integers(len(sound) - len(samples) + 1)
        noise = sound[start : start + len(samples)]
        wanted = _energy(samples) / 10 ** (random.uniform(*self._snr_db) / 10)
        present = _energy(noise)
        return samples + noise * np.float32((wanted / present) ** 0.5) if present else samples


class audio_reverberate(_Sounds):
    """Convolve `wav` with a room's impulse response, keeping its length, timing and energy.

    `responses` is a recording, a folder of them, or a corpus.
    """

    def __init__(self, responses: Location, probability: float = 1.0) -> None:
        super().__init__(responses, probability)

    def _change(
        self, samples: np.ndarray, sound: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        direct = int(np.abs(sound).argmax())
        heard = _convolve(samples, sound)[direct : direct + len(samples)]
        present = _energy(heard)
        return heard * np.float32((_energy(samples) / present) ** 0.5) if present else samples


def _convolve(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    """By overlap-add: a few transforms of one size are quicker than one of each utterance's."""
    size = 1 << (4 * len(response) - 1).bit_length()
    step = size - len(response) + 1
    blocks = np.pad(samples, (0, -len(samples) % step)).reshape(-1, step)
    forward = functools.partial(torch.fft.rfft, n=size)
    spectra = forward(torch.from_numpy(blocks)) * forward(torch.from_numpy(response))
    result = np.zeros(blocks.size + size, np.float32)
    for number, block in enumerate(torch.fft.irfft(spectra, size).numpy()):
        result[number * step : number * step + size] += block
    return result
