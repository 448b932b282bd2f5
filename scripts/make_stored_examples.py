"""Write what a format version must go on opening: python -m scripts.make_stored_examples FOLDER

That is a prepared corpus of tones, an unfinished run, a tiny model of each family, an export, and
what each model makes of the corpus.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from harken.cli import main
from tests.importers import experiment, hub_models
from tests.test_stored import RUN, results_of
from tests.tones import read_manifest, write_corpus, write_manifest

SHARED = ["features.num_mel_bins=10", "augment.frequency_masks=0", "augment.time_masks=0"]
SHARED += ["data.batch_seconds=4", "data.workers=0", "train.epochs=12", "train.keep_best=1"]
FRONT = ["model.encoder.width=16", "model.encoder.subsampling.channels=4"]
ENCODER = [
    *FRONT,
    "model.encoder.feed_forward=8",
    "model.encoder.blocks=1",
    "model.encoder.heads=2",
]
U2 = [*ENCODER, "model.decoder.feed_forward=8", "model.decoder.blocks=1"]
FAMILIES = {
    "u2": [*U2, "model.encoder.positions=key"],
    "u2_kaldi": U2,
    "u2_st": U2,
    "ds2": [*FRONT, "model.encoder.layers=1"],
    "transducer": ENCODER,
    "lfmmi": ["model.tdnnf.width=16", "model.tdnnf.bottleneck=8", "model.tdnnf.blocks=2"],
}


def harken(*words: object) -> None:
    try:
        main([str(word) for word in words])
    except SystemExit as stop:
        if stop.code:
            raise


def write_tones(folder: Path, count: int) -> Path:
    manifest = write_corpus(folder, count)
    records = [each | {"translation": each["text"].upper()} for each in read_manifest(manifest)]
    return write_manifest(manifest, records)


def make(out: Path, scratch: Path) -> None:
    harken("prepare", write_tones(scratch / "few", 4), out / "corpus", "--shard-size", 3)
    harken("features", out / "corpus", scratch / "stored", "num_mel_bins=10")
    harken("prepare", scratch / "stored", out / "features", "--features")
    many = write_tones(scratch / "many", 80)
    harken("features", many, scratch / "many-stored", "num_mel_bins=10")
    for family, own in FAMILIES.items():
        is_stored, run = family == "u2_kaldi", scratch / family
        train = scratch / "many-stored" if is_stored else many
        harken(
            "train", f"{family}-small", "--train", train, "--out", run, *SHARED[is_stored:], *own
        )
        shutil.copytree(run / "model", out / "models" / family)
    sizes = "model.width=8", "model.layers=1", "train.epochs=3"
    harken(
        "train",
        "lm-small",
        "--train",
        many,
        "--init",
        scratch / "u2",
        "--out",
        scratch / "lm",
        *sizes,
    )
    shutil.copytree(scratch / "lm/model", out / "lm")
    foreign = {
        "kaldi": experiment.write(scratch / "exp", {}),
        "wav2vec2": hub_models.write_ctc(scratch / "ctc"),
        "whisper": hub_models.write_whisper(scratch / "whisper"),
    }
    for family, source in foreign.items():
        harken("import", source, out / "models" / family)
    harken("export", out / "models/transducer", out / "models/onnx")
    os.chdir(out)  # so that the run names no folder of this machine
    harken(*RUN, "train.max_steps=3")
    for part in ("tensorboard", "model", "checkpoints/previous.safetensors"):
        path = out / "run" / part
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    for hidden in out.rglob(".*"):
        hidden.unlink()
    expected = {each.name: results_of(each) for each in sorted((out / "models").iterdir())}
    expected["lm"] = results_of(out / "models/u2", out / "lm")
    os.chdir(shutil.copytree(out, scratch / "resumed"))
    harken(*RUN)
    expected["losses"] = [each["loss"] for each in read_manifest(Path("run/metrics.jsonl"))]
    (out / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(sys.argv[1]).absolute(), Path(folder))
