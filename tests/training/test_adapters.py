"""Fine-tuning Parakeet, with small random ones."""

import json

import pytest
import safetensors.torch
import torch

import harken
from harken import settings, tasks
from harken.models.network import load_network
from harken.models.opening import open_model
from harken.models.parakeet.encoder import FastConformer
from tests.importers.hub_models import write_parakeet
from tests.tones import read_manifest, write_manifest

QUICK = "data.workers=0", "data.batch_seconds=8", "train.rank=8", "train.learning_rate=0.02"
QUICK += "train.freeze=0.5", "train.adapter_share=1", "augment.speeds=[1]", "augment.gain_db=0"
QUICK += "augment.frequency_masks=0", "augment.time_masks_per_second=0"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parakeets")
    return {
        kind: write_parakeet(folder / kind, kind, subsampling_factor=4) for kind in ("tdt", "ctc")
    }


@pytest.fixture
def finetune(first, tones, harken_cli, tmp_path):
    def run(*more, kind="tdt", out="run", train=tones.train, status=0):
        corpora = "--train", train, "--dev", tones.dev, "--out", tmp_path / out
        return harken_cli(
            "train", "finetune", "--init", first[kind], *corpora, *QUICK, *more, status=status
        ).err

    return run


def weights_of(model):
    return load_network(open_model(model), "cpu").state_dict()


@pytest.mark.parametrize("kind", ["tdt", "ctc"])
def test_only_the_upper_blocks_matrices_change_and_the_model_is_as_it_was_validated(
    kind, first, tones, tmp_path
):
    recipe = tasks.Recipe.load(
        "finetune", [*QUICK, "train.must_improve=false", "train.epochs=2"], init=first[kind]
    )
    run = tmp_path / "run"
    arguments = tasks.RunArguments(output=run, train=[tones.train], dev=tones.dev, init=first[kind])
    (trainer := tasks.Trainer(recipe, arguments)).setup()
    before = trainer.valid()["dev_loss"]
    trainer.run()
    assert not (run / "frozen").exists()
    old, new = weights_of(first[kind]), weights_of(run)
    changed = [name for name in old if not torch.equal(old[name], new[name])]
    assert len(changed) == 8 and all(name.startswith("encoder.blocks.1.") for name in changed)
    stored = safetensors.torch.load_file(run / "checkpoints/latest.safetensors")
    assert all(name.startswith(("network.updates.", "optimizer.")) for name in stored)
    adapted = trainer.valid()["dev_loss"]
    trainer.model = load_network(open_model(run), "cpu")
    assert (
        trainer.valid()["dev_loss"] == pytest.approx(adapted, rel=0.01) and adapted < 0.8 * before
    )
    assert harken.load(run).spec.decode.piece_seconds == 30


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_it_resumes_exactly_and_frozen_layers_see_each_utterance_once(
    finetune, tmp_path, monkeypatch, precision
):
    seen, embed = [], FastConformer.embed
    monkeypatch.setattr(
        FastConformer, "embed", lambda *args: seen.append(len(args[1])) or embed(*args)
    )
    overrides = "train.must_improve=false", "train.epochs=2", f"train.precision={precision}"
    finetune(*overrides, out="whole")
    assert sum(seen) == 120 + 12
    finetune(*overrides, "train.max_steps=3")
    assert "Resuming after step 3" in finetune(*overrides)
    whole, resumed = (weights_of(tmp_path / name) for name in ("whole", "run"))
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)


def test_without_a_gain_the_result_is_the_first_model(finetune, first, tmp_path):
    messages = finetune("train.learning_rate=1e-12", "train.max_steps=1")
    assert "No checkpoint beats the first model" in messages
    old, new = weights_of(first["tdt"]), weights_of(tmp_path / "run")
    assert all(torch.equal(old[name], new[name]) for name in old)


def test_texts_are_spelt_with_the_models_own_tokens(finetune, tones, tmp_path):
    records = [
        each
        | {
            "text": each["text"].upper() + "!",
            "audio_filepath": str(tones.test.parent / each["audio_filepath"]),
        }
        for each in read_manifest(tones.test)
    ]
    records[0]["text"] = "DO 世"
    messages = finetune(
        "train.max_steps=1", kind="ctc", train=write_manifest(tmp_path / "m.jsonl", records)
    )
    texts = json.loads((tmp_path / "run/restyled.json").read_text())
    assert texts[f"u1 {records[1]['text']}"] == read_manifest(tones.test)[1]["text"]
    assert "the model has no tokens for '世'" in messages


def test_all_weights_can_be_trained_instead(finetune, first, tmp_path):
    finetune("train.rank=null", "train.max_steps=2", "train.must_improve=false")
    old, new = weights_of(first["tdt"]), weights_of(tmp_path / "run")
    assert not torch.equal(old["out.weight"], new["out.weight"])


def test_a_run_older_than_a_setting_continues_without_it(finetune, tmp_path):
    quick = "train.learning_rate=1e-12", "train.max_steps=1"
    finetune(*quick, "train.must_improve=false", "data.style=corpus")
    assert "data.style=corpus" in finetune(*quick, status=1)
    record = settings.read_yaml(tmp_path / "run/run.yaml")
    del record["config"]["train"]["must_improve"], record["config"]["data"]["style"]
    settings.write_yaml(tmp_path / "run/run.yaml", record)
    assert "first model" not in finetune(*quick) + finetune(*quick)


def test_by_default_the_result_lies_part_of_the_way_from_the_first_model(
    first, tones, harken_cli, tmp_path
):
    corpora = "--init", first["tdt"], "--train", tones.dev, "--dev", tones.test, "--out", tmp_path
    words = "train", "finetune", *corpora, "data.workers=0", "train.must_improve=false"
    name, changes = "encoder.blocks.0.macaron.out.weight", []
    for more in ([], ["train.adapter_share=1"]):
        harken_cli(*words, "train.warmup_steps=0", *more)
        changes.append(weights_of(tmp_path)[name] - weights_of(first["tdt"])[name])
    share = tasks.Recipe.load("finetune", init=first["tdt"]).config.train.adapter_share
    assert (
        float(changes[0].norm() / changes[1].norm()) == pytest.approx(share, rel=1e-3) and share < 1
    )
