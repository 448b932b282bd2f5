"""The pretrained models on real speech: python -m benchmarks accuracy FOLDER

The transcripts are kept in FOLDER, to be read, and so that a run that was stopped goes on.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import jiwer
from huggingface_hub import hf_hub_download
from transformers.models.whisper import english_normalizer

import harken
from benchmarks.timing import data_folder
from harken import audio, files

ENGLISH_ONLY = "nvidia/parakeet-ctc-0.6b"
MODELS = {
    "nvidia/parakeet-tdt-0.6b-v3": ("float32", "auto"),
    ENGLISH_ONLY: ("auto",),
    "openai/whisper-base": ("float32", "auto"),
}
SETS = "librispeech/test-other", "learners/test", "calls/utterances", "fleurs/test"


def records_of(name: str) -> list[dict]:
    manifest = data_folder() / "data" / f"{name}.jsonl"
    records = map(json.loads, manifest.read_text().splitlines())
    return [each | {"path": manifest.parent / each["audio_filepath"]} for each in records]


def transcribe(recognizer: harken.Recognizer, records: list[dict]) -> dict[str, str]:
    """The model is told the language, so that none loses by guessing it from a short clip."""
    heard: dict[str, str] = {}
    for language in dict.fromkeys(each.get("language", "en") for each in records):
        own = [each for each in records if each.get("language", "en") == language]
        features = [recognizer.features(*audio.read(each["path"])) for each in own]
        found = recognizer.changed(language=language).transcribe_features(features)
        heard |= {each["id"]: said.text for each, said in zip(own, found, strict=True)}
    return heard


def normalizers() -> tuple[Callable[[str], str], Callable[[str], str]]:
    """Whisper's, for English and for other languages."""
    spellings = Path(hf_hub_download("openai/whisper-base", "normalizer.json")).read_text()
    english = english_normalizer.EnglishTextNormalizer(json.loads(spellings))
    return english, english_normalizer.BasicTextNormalizer()


def wer(records: list[dict], heard: dict[str, str]) -> float:
    english, basic = normalizers()
    rules = [english if each.get("language", "en") == "en" else basic for each in records]
    said = [rule(each["text"]) for rule, each in zip(rules, records, strict=True)]
    found = [rule(heard[each["id"]]) for rule, each in zip(rules, records, strict=True)]
    return 100 * jiwer.wer(said, found)


def heard_by(model: str, precision: str, name: str, folder: Path) -> dict[str, str]:
    if not (path := folder / model / f"{name}, {precision}.json").exists():
        heard = transcribe(harken.load(model, precision=precision), records_of(name))
        files.write_text(path, json.dumps(heard, indent=0))
    return json.loads(path.read_text())


def main(folder: Path) -> None:
    print(f"| WER, % | Precision | {' | '.join(f'`{name}`' for name in SETS)} | The first three |")
    print(f"|---|---|{'--:|' * (len(SETS) + 1)}")
    english = [record for name in SETS[:3] for record in records_of(name)]
    for model, precisions in MODELS.items():
        for precision in precisions:
            cells, heard = [""] * len(SETS), {}
            for at, name in enumerate(SETS[: 3 if model == ENGLISH_ONLY else None]):
                heard |= heard_by(model, precision, name, folder)
                cells[at] = f"{wer(records_of(name), heard):.1f}"
            cells.append(f"{wer(english, heard):.2f}")
            print(f"| `{model}` | {precision} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
