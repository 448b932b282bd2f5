"""Training from WeNet's and PaddleSpeech's YAML files and manifests."""

import logging

import numpy as np
import pytest
import yaml

import harken
from harken import kaldi
from harken.settings import flatten
from harken.training.config import Recipe
from harken.training.optimisation import learning_rate
from tests.tones import read_manifest, write_manifest

BLOCKS = {"attention_heads": 2, "linear_units": 16, "num_blocks": 1}
U2 = {
    "encoder": "conformer",
    "encoder_conf": BLOCKS | {"output_size": 16},
    "decoder": "transformer",
}
U2 |= {"decoder_conf": BLOCKS, "optim": "adam", "optim_conf": {"lr": 0.002}, "accum_grad": 2}
WENET = U2 | {
    "max_epoch": 1,
    "grad_clip": 4,
    "novelty": 1,
    "cmvn_conf": {"cmvn_file": "data/train/global_cmvn"},
    "dataset_conf": {
        "filter_conf": {"max_length": 2000, "min_length": 0, "token_max_length": 200},
        "resample_conf": {"resample_rate": 8000},
        "fbank_conf": {"num_mel_bins": 20, "dither": 0.1},
        "spec_aug_conf": {"num_t_mask": 3, "max_t": 5},
        "spec_sub": True,
        "spec_trim": False,
        "spec_trim_conf": {"max_t": 50},
        "batch_conf": {"batch_type": "dynamic", "max_frames_in_batch": 2000},
    },
}
STEPS = [
    {"type": "fbank_kaldi", "fs": 8000, "n_mels": 20, "n_shift": 80, "win_length": 200},
    {"type": "time_mask", "T": 5, "n_mask": 1, "inplace": True, "replace_with_zero": True},
]
PADDLE = {
    "n_epoch": 1,
    "unit_type": "word",
    "batch_size": 30,
    "train_manifest": "data/manifest.train",
}
PADDLE |= {"preprocess_config": "conf/preprocess.yaml", "num_workers": 0}
DS2 = {"rnn_layer_size": 8, "num_rnn_layers": 1, "use_gru": True, "lr": "5e-4", "lr_decay": 0.5}


def write_recipe(folder, values, steps=STEPS):
    (folder / "conf").mkdir(exist_ok=True)
    (folder / "conf/preprocess.yaml").write_text(yaml.safe_dump({"process": steps}))
    (folder / "conf/train.yaml").write_text(yaml.safe_dump(values))
    return folder / "conf/train.yaml"


def rewritten(manifest, path, shape):
    records = read_manifest(manifest)
    return write_manifest(
        path,
        [
            shape(each["id"], str(manifest.parent / each["audio_filepath"]), each["text"])
            for each in records
        ],
    )


def test_wenets_recipe_and_list_train_and_every_key_is_accounted_for(tones, harken_cli, tmp_path):
    corpus = rewritten(
        tones.train,
        tmp_path / "data.list",
        lambda *own: dict(zip(("key", "wav", "txt"), own, strict=True)),
    )
    recipe, run = write_recipe(tmp_path, WENET), tmp_path / "run"
    said = harken_cli("train", recipe, "--train", corpus, "--out", run, "data.workers=0").err
    translated, lost = said.split("Preparing")[0].split("cannot be honoured")
    assert "train.clip=4, from grad_clip" in translated
    assert "data.batch_seconds=20.0, from dataset_conf.batch_conf.max_frames_in_batch" in translated
    assert {key for key in flatten(WENET) if f" {key}" in lost} == {
        *("novelty", "cmvn_conf.cmvn_file", "dataset_conf.spec_sub"),
        "dataset_conf.filter_conf.token_max_length",
    }
    config = yaml.safe_load((run / "run.yaml").read_text())["config"]
    assert (config["augment"]["time_masks"], config["augment"]["speeds"]) == (3, [1])
    assert (config["data"]["max_seconds"], config["model"]["encoder"]["causal"]) == (20, False)
    assert harken.load(run).sample_rate == 8000


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("u2", U2),
        ("ds2", DS2),
        ("u2_st", U2 | {"model_conf": {"asr_weight": 0.5}}),
        ("u2_kaldi", U2),
    ],
)
def test_paddles_recipes_and_manifests_train(family, keys, tones, harken_cli, tmp_path):
    steps, places = STEPS, {}
    if family == "u2_kaldi":
        harken_cli("features", tones.train, tmp_path / "data", "num_mel_bins=20")
        places = dict(map(str.split, (tmp_path / "data/feats.scp").read_text().splitlines()))
        steps, keys = STEPS[1:], keys | {"feat_dim": 20}

    def shape(id, path, text):
        texts = [text.upper(), text] if family == "u2_st" else [text]
        feat = {"name": "input1", "feat": places.get(id, path), "shape": [1, 20]}
        return {
            "utt": id,
            "utt2spk": "global",
            "input": [feat],
            "output": [{"text": each} for each in texts],
        }

    corpus, run = rewritten(tones.train, tmp_path / "manifest.train", shape), tmp_path / "run"
    recipe = write_recipe(tmp_path, PADDLE | keys, steps)
    said = harken_cli("train", recipe, "--train", corpus, "--out", run).err
    assert "train_manifest: give --train" in said and "time_mask.replace_with_zero: masks" in said
    spec = harken.load(run).spec
    assert (spec.family, spec.features.size, spec.features.frame_shift) == (family, 20, 10)
    assert ("DO" in spec.tokenizer.tokens) == (family == "u2_st")
    assert "120 utterances" in harken_cli("test", run, corpus).out


def test_translation_from_stored_features_is_refused(tmp_path):
    keys = (
        PADDLE | U2 | {"model_conf": {"asr_weight": 0.5}, "feat_dim": 83, "preprocess_config": None}
    )
    with pytest.raises(harken.HarkenError, match="takes stored features"):
        Recipe.load(write_recipe(tmp_path, keys))


def test_their_schedules_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.getLogger("harken"), "handlers", [])
    noam = PADDLE | U2 | {"scheduler": "noam", "scheduler_conf": {"warmup_steps": 100}}
    train = Recipe.load(write_recipe(tmp_path, noam)).config.train
    for step in (1, 50, 100, 900):
        theirs = 0.002 * 16**-0.5 * min(step**-0.5, step * 100**-1.5)
        assert learning_rate(train, step, 0.5) == pytest.approx(theirs)
    train = Recipe.load(write_recipe(tmp_path, PADDLE | DS2 | {"n_epoch": 3})).config.train
    rates = [learning_rate(train, step, step / 6) for step in range(1, 7)]
    assert rates == pytest.approx(5e-4 * np.array([1, 1, 0.5, 0.5, 0.25, 0.25]))


def test_each_kind_of_line_is_read_and_a_malformed_one_is_named(tones, tmp_path):
    wav = str(tones.test.parent / "u0.wav")
    with kaldi.TableWriter(f"ark:{tmp_path / 'a.ark'}") as writer:
        writer.write("e", np.ones((30, 4), np.float32))
    records = [
        {"key": "a", "wav": wav, "txt": "one", "start": 0.1, "end": 0.3, "speaker": "s"},
        {"utt": "b", "utt2spk": "t", "feat": wav, "feat_shape": [1.0], "text": "two"},
        {"utt": "c", "feat": wav, "text": ["tres", "three"]},
        {"utt": "e", "input": [{"feat": "a.ark:2"}], "output": [{"text": "four"}]},
        {"key": "f", "wav": wav},
        {"key": "g", "wav": wav, "txt": "x", "start": 0.3, "end": 0.1},
        {"utt": "h", "input": []},
    ]
    problems = []
    found = list(
        harken.corpus.read(write_manifest(tmp_path / "list", records), on_problem=problems.append)
    )
    assert [(each.id, each.text, each.speaker, each.translation) for each in found] == [
        *(("a", "one", "s", None), ("b", "two", "t", None)),
        *(("c", "three", None, "tres"), ("e", "four", None, None)),
    ]
    assert (found[0].start, found[0].duration, found[3].duration) == (0.1, 0.2, 0.3)
    assert [each.reason for each in problems] == ["missing transcript", *["malformed line"] * 2]
