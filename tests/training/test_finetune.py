import json
import re

import pytest
import torch

import harken
from harken.models.tensor_files import read_tensors
from tests.importers import experiment
from tests.importers.hub_models import write_ctc, write_whisper
from tests.importers.test_checkpoints import MADE
from tests.tones import read_manifest, say, write_manifest


@pytest.fixture
def finetune(tones, harken_cli, tmp_path):
    def run(model, *settings, change=str, out="run", status=0):
        sets = []
        for name in ("train", "dev"):
            manifest = getattr(tones, name)
            records = [
                each
                | {
                    "audio_filepath": str(manifest.parent / each["audio_filepath"]),
                    "text": change(each["text"]),
                }
                for each in read_manifest(manifest)
            ]
            sets += f"--{name}", write_manifest(tmp_path / f"{name}.jsonl", records)
        quick = "data.workers=0", "augment.frequency_masks=0", "augment.time_masks=0"
        return harken_cli(
            "train",
            "finetune",
            "--init",
            model,
            *sets,
            "--out",
            tmp_path / out,
            *quick,
            *settings,
            status=status,
        ).err

    return run


def initials(text):
    return " ".join(word[0] for word in text.split())


def dev_losses(run):
    return [line["dev_loss"] for line in read_manifest(run / "metrics.jsonl") if "dev_loss" in line]


def weights(run):
    return read_tensors(run / "model/model.safetensors")[0]


def gain(messages):
    return tuple(
        map(float, re.search(r"Dev WER: (\S+) % before, (\S+) % after", messages).groups())
    )


def test_a_new_word_grows_the_token_layers_and_the_lower_ones_stay(
    finetune, trained_run, harken_cli, tmp_path
):
    def change(text):
        return text.replace("fa", "x")

    messages = finetune(trained_run, "train.learning_rate=0.005", change=change)
    old, new = weights(trained_run), weights(tmp_path / "run")
    assert "grow: it lacks 1" in messages and len(new["ctc.bias"]) == len(old["ctc.bias"]) + 1
    assert old["encoder.subsampling.out.weight"].equal(new["encoder.subsampling.out.weight"])
    assert not old["encoder.final_norm.weight"].equal(new["encoder.final_norm.weight"])
    measured = [
        json.loads(
            harken_cli(
                "test", model, tmp_path / "dev.jsonl", "--json", "--method", "ctc_greedy_search"
            ).out
        )["wer"]
        for model in (trained_run, tmp_path / "run")
    ]
    assert gain(messages) == pytest.approx(measured, abs=0.05) and measured[1] < measured[0] / 2
    assert gain(finetune(trained_run, "train.learning_rate=0.005", change=change)) == gain(messages)


def test_tokens_in_another_case_keep_their_weights(finetune, trained_run, tmp_path):
    messages = finetune(
        trained_run,
        "train.max_steps=1",
        "train.learning_rate=1e-12",
        "train.must_improve=false",
        change=lambda text: text.upper().replace("FA", "DO"),
    )
    assert "take the case" in messages and "restart" not in messages
    assert harken.load(tmp_path / "run").spec.tokenizer.tokens[3:] == ["DO", "FA", "MI", "RE"]
    torch.testing.assert_close(weights(tmp_path / "run"), weights(trained_run))


@pytest.mark.parametrize("name", ["wenet-conv2d8", "paddle-gru"])
def test_an_imported_model_learns_another_alphabet(name, finetune, tmp_path):
    messages = finetune(MADE / name, "train.epochs=3", "train.learning_rate=0.01", change=initials)
    losses = dev_losses(tmp_path / "run")
    assert "restart" in messages and losses[-1] < losses[0]


@pytest.mark.full
@pytest.mark.parametrize("write", [write_ctc, write_whisper])
def test_a_hub_model_learns_and_resumes_exactly(write, finetune, harken_cli, tmp_path):
    model = write(tmp_path / "hub", spread=0.05, **{"banned": 0} if write is write_whisper else {})
    settings = (
        "train.learning_rate=0.004",
        "train.freeze=null",
        "train.epochs=16",
        "data.batch_seconds=4",
    )
    before, after = gain(finetune(model, *settings, change=initials))
    tested = harken_cli("test", tmp_path / "run", tmp_path / "dev.jsonl", "--json").out
    # From random weights, a network on samples needs far longer to spell whole transcripts.
    max_cer = 30 if write is write_whisper else 90
    assert after < before and json.loads(tested)["cer"] < max_cer
    assert dev_losses(tmp_path / "run")[-1] < dev_losses(tmp_path / "run")[0] / 2
    finetune(model, "train.max_steps=4", "model.dropout=0.1", out="once")
    for steps in (2, 4):
        more = "train.checkpoint_activations=true", "model.dropout=0.1"
        finetune(model, f"train.max_steps={steps}", *more, out="twice")
    torch.testing.assert_close(weights(tmp_path / "once"), weights(tmp_path / "twice"))
    assert harken.load(tmp_path / "run").options.language in (
        ("en", "es") if write is write_whisper else (None,)
    )


def test_whisper_learns_suppressed_tokens_and_still_takes_long_recordings(finetune, tmp_path):
    model = write_whisper(tmp_path / "hub", spread=0.05, generation={"suppress_tokens": [2, 3]})
    quick = "train.learning_rate=0.004", "train.freeze=null", "data.batch_seconds=4"
    finetune(model, *quick, "train.epochs=2", change=lambda _: "do #")  # the hub's token 2
    finetune(tmp_path / "run", "train.max_steps=1", "train.learning_rate=1e-9", out="again")
    samples = say("do re mi fa " * 4, 16000)
    for run in ("run", "again"):
        recognizer = harken.load(tmp_path / run, options=harken.DecodeOptions(vad=False))
        transcript, banned = (
            recognizer.transcribe(samples, 16000),
            recognizer.decoder.context.request.banned,
        )
        assert transcript.text.count("#") > 1 and transcript.words[-1].end > 2
        assert recognizer.spec.tokenizer.decode(banned[2:]) == "$"


def test_it_needs_a_model_that_can_be_trained(tones, harken_cli, finetune, tmp_path):
    command = "train", "finetune", "--train", tones.train, "--out", tmp_path / "run"
    assert "Name one with --init" in harken_cli(*command, status=1).err
    assert "cannot be fine-tuned" in finetune(experiment.write(tmp_path / "exp", {}), status=1)
    assert "hub model" in finetune(write_ctc(tmp_path / "hub"), "train.init=encoder", status=1)
