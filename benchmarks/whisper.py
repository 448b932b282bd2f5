"""Whisper beside faster-whisper, on the same samples: python -m benchmarks whisper FOLDER

The transcripts are kept in FOLDER, to be read, and so that a run that was stopped goes on.
"""

import functools
import itertools
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import harken
from benchmarks.accuracy import records_of, wer
from benchmarks.recordings import RATE, samples_of
from harken import files

MODELS, BEAMS = ("openai/whisper-tiny", "openai/whisper-base"), (1, 5)
SETS = "librispeech/test-other", "calls/calls", "fleurs/test"
# Settings are chosen on these. Of each, every so many clips are taken.
DEV_SETS = {"librispeech/dev": 6, "learners/dev": 4}
CHOICES: dict[str, dict[str, Any]] = {
    "As it is": {},
    "With `previous_text`": {"previous_text": True},
    "With `--no-guards`": {"guards": False},
}

Transcribe = Callable[[np.ndarray], str]


@functools.cache
def recordings_of(name: str) -> list[dict]:
    """The clips of read English are joined into one recording."""
    records = records_of(name)[:: DEV_SETS.get(name, 1)]
    records = [each | {"samples": samples_of(each["path"])} for each in records]
    if name.startswith(("calls", "fleurs")):
        return records
    samples = np.concatenate([each["samples"] for each in records])
    return [{"id": "all", "samples": samples, "text": " ".join(each["text"] for each in records)}]


def ours(model: str, **options: Any) -> Transcribe:
    recognizer = harken.load(model, options=harken.DecodeOptions(**options), precision="float32")
    return lambda samples: recognizer.transcribe(samples, RATE).text


def converted(model: str, folder: Path) -> str:
    """The hub's weights, as CTranslate2 reads them."""
    from ctranslate2.converters import TransformersConverter

    if not (path := folder / model / "converted").exists():
        TransformersConverter(model, copy_files=["tokenizer.json"]).convert(str(path))
    return str(path)


def theirs(model: str, beam: int, folder: Path) -> Transcribe:
    """With its defaults, in single precision."""
    import ctranslate2
    import faster_whisper

    peer = faster_whisper.WhisperModel(converted(model, folder), "cpu", compute_type="float32")
    ctranslate2.set_random_seed(0)
    return lambda samples: "".join(own.text for own in peer.transcribe(samples, beam_size=beam)[0])


def scored(path: Path, name: str, make: Callable[[], Transcribe]) -> str:
    records = recordings_of(name)
    if not path.exists():
        transcribe = make()
        heard = {each["id"]: transcribe(each["samples"]) for each in records}
        files.write_text(path, json.dumps(heard, indent=0, ensure_ascii=False))
    return f"{wer(records, json.loads(path.read_text())):.1f}"


def main(folder: Path) -> None:
    print(f"| WER, %: Harken and faster-whisper | Beam | {' | '.join(f'`{n}`' for n in SETS)} |")
    print(f"|---|--:|{'--:|' * len(SETS)}")
    for model, beam in itertools.product(MODELS, BEAMS):
        makers = {
            "harken": functools.partial(ours, model, beam=beam),
            "faster-whisper": functools.partial(theirs, model, beam, folder),
        }
        cells = (
            " and ".join(
                scored(folder / model / f"{name}, {who}, beam {beam}.json", name, make)
                for who, make in makers.items()
            )
            for name in SETS
        )
        print(f"| `{model}` | {beam} | {' | '.join(cells)} |", flush=True)
    print(f"\n| WER, % | Harken | {' | '.join(f'`{name}`' for name in DEV_SETS)} |")
    print(f"|---|---|{'--:|' * len(DEV_SETS)}")
    for model, (title, options) in itertools.product(MODELS, CHOICES.items()):
        make, label = functools.partial(ours, model, **options), "".join(options) or "harken"
        cells = (scored(folder / model / f"{n}, {label}.json", n, make) for n in DEV_SETS)
        print(f"| `{model}` | {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
