"""Synthetic speech from the demo's corpus, for tests in which a tone would be no speech."""

import functools
from pathlib import Path

import numpy as np

import harken
from tests.tones import read_manifest

RATE = 16000
FOLDER = Path(harken.__file__).parent / "demo_corpus"


@functools.cache
def clips():
    records = [each for each in read_manifest(FOLDER / "test.jsonl") if each["speaker"] == "m3"]
    samples, rate = harken.audio.read(FOLDER / records[0]["audio_filepath"])
    samples = harken.audio.resample(samples, rate, RATE)
    cut = (
        samples[round(RATE * own["offset"]) :][: round(RATE * own["duration"])] for own in records
    )
    return [clip[slice(*np.flatnonzero(abs(clip) > 0.01)[[0, -1]])] for clip in cut]


def spoken(pauses, noise=0.001):
    """An utterance between each two pauses, and where each of them is."""
    parts, spans = [np.zeros(round(pauses[0] * RATE))], []
    for clip, pause in zip(clips(), pauses[1:], strict=False):
        start = sum(map(len, parts)) / RATE
        parts += clip, np.zeros(round(pause * RATE))
        spans.append((start, start + len(clip) / RATE))
    samples = np.concatenate(parts)
    return (samples + np.random.default_rng(0).normal(0, noise, len(samples))).astype("f"), spans
