"""A corpus that a tiny network learns in seconds: each word is a tone."""

import json

import numpy as np
import soundfile

PITCHES = {"do": 300, "re": 700, "mi": 1400, "fa": 2600}
TINY = [
    "model.encoder.width=32",
    "model.encoder.feed_forward=32",
    "model.encoder.blocks=1",
    "model.encoder.subsampling.channels=8",
    "model.decoder.feed_forward=32",
    "augment.frequency_masks=0",
    "augment.time_masks_per_second=0",
    "data.batch_seconds=8",
    "data.workers=0",
    "train.keep_best=3",
]


def say(text, rate=8000, seed=0):
    random = np.random.default_rng(seed)
    parts = [np.zeros(rate // 20)]
    for word in text.split():
        time = np.arange(int(rate * random.uniform(0.12, 0.2))) / rate
        parts += [0.3 * np.sin(2 * np.pi * PITCHES[word] * time), np.zeros(rate // 10)]
    signal = np.concatenate(parts)
    return (signal + random.normal(0, 0.003, len(signal))).astype(np.float32)


def write_manifest(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_manifest(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_corpus(folder, count, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    random, records = np.random.default_rng(seed), []
    for number in range(count):
        text = " ".join(random.choice(list(PITCHES), random.integers(1, 5)))
        soundfile.write(folder / f"u{number}.wav", say(text, seed=[seed, number]), 8000)
        speaker = f"s{number % 12}"
        records.append(
            {
                "id": f"u{number}",
                "audio_filepath": f"u{number}.wav",
                "text": text,
                "speaker": speaker,
            }
        )
    return write_manifest(folder / "manifest.jsonl", records)
