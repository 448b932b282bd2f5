import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from fastapi.testclient import TestClient
from typer.main import get_command

import harken
from harken import collate, features, kaldi, streamdata
from harken.cli import app
from harken.cli.train_command import spread_corpora
from harken.foreign import hub_download
from harken.kaldi.nnet.options import NnetOptions
from harken.models.description import ModelSpec
from harken.models.network import build_network
from harken.text import make_tokenizer
from harken.training.config import Recipe
from scripts import document_settings
from tests.importers.hub_models import write_parakeet, write_whisper
from tests.kaldi.shapes import MADE
from tests.tones import TINY, read_manifest, say

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), ROOT / "recipes/README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_tables_of_settings_are_current():
    assert document_settings.PAGE.read_text() == document_settings.page()


def test_the_example_configuration_loads(tmp_path):
    (tmp_path / "my.yaml").write_text(blocks("docs/configuration.md", "yaml")[0])
    assert Recipe.load(tmp_path / "my.yaml").config.model.encoder.blocks == 6


def test_the_decoding_example_runs(trained_run, tones, tmp_path, monkeypatch, capsys):
    shutil.copytree(tones.test.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for name, source in {"run": trained_run, "a.wav": "u0.wav", "test.jsonl": tones.test}.items():
        Path(name).symlink_to(source)
    exec(blocks("docs/decoding.md", "python")[0], {})
    assert capsys.readouterr().out.count("\n") == 20
    harken.text.write_arpa(harken.text.estimate_ngrams(["do re mi fa"]), "lm.arpa")
    exec(blocks("docs/language.md", "python")[0], {})
    exec(blocks("docs/using.md", "python")[0], {})
    assert capsys.readouterr().out.endswith(f"final {read_manifest(tones.test)[0]['text']}\n")


def test_the_dialogue_example_runs(hears_tones, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hub_download, "download", lambda *_: write_parakeet(tmp_path / "default"))
    turn, silence = say("do re mi fa do re"), np.zeros(8000 * 3)
    soundfile.write("call.wav", np.c_[np.r_[turn, silence], np.r_[silence, turn]], 8000)
    exec(blocks("docs/subtitles.md", "python")[0], {})
    assert re.search(r"Speaker 1: .*Speaker 2: .*\n1\n00:", capsys.readouterr().out, re.DOTALL)


def commands_of(page):
    for block in blocks(page, "sh"):
        for line in block.replace("\\\n", " ").splitlines():
            if found := re.search(r"(?:^|\| |-m )harken (.*?)(?: > .*)?$", line):
                yield shlex.split(found[1], comments=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_of_the_manual_parses(page):
    for name, *words in commands_of(page):
        get_command(app).commands[name].make_context(name, spread_corpora(words))


def test_the_readme_runs_from_top_to_bottom(tones, harken_cli, tmp_path, monkeypatch, capsys):
    """On tones, with tiny networks. The server has tests of its own."""
    monkeypatch.chdir(tmp_path)
    for name, manifest in {"my-data": tones.train, "my-test-data": tones.test}.items():
        shutil.copytree(manifest.parent, name)
    soundfile.write("recording.mp3", say("do fa"), 8000)
    shutil.copy("recording.mp3", "talk.m4a")
    write_whisper(tmp_path / "openai/whisper-tiny")
    monkeypatch.setattr(hub_download, "download", lambda *_: write_parakeet(tmp_path / "default"))
    quick = {
        "u2-small": [*TINY, "train.epochs=12"],
        "finetune": ["train.max_steps=1", "data.workers=0"],
    }
    for words in commands_of("README.md"):
        if words[0] != "serve":
            harken_cli(*words, *quick.get(words[1], ()))
    exec(blocks("README.md", "python")[0], {})
    assert capsys.readouterr().out == "do fa\n" and Path("report/report.html").exists()
    example = blocks("docs/training.md", "python")[0].replace(
        '["train.epochs=30"]', repr([*TINY, "train.max_steps=1"])
    )
    for old, new in {"train.jsonl": tones.test, "dev.jsonl": tones.dev, "run": "other"}.items():
        example = example.replace(f'"{old}"', repr(str(new)))
    exec(example, {})
    assert harken.load("other").spec.family == "u2"


def test_ten_lines_lead_from_a_folder_to_batches(tones, tmp_path, monkeypatch, capsys):
    folder = shutil.copytree(tones.test.parent, tmp_path / "my-data")
    for record in read_manifest(tones.test):
        (folder / f"{record['id']}.txt").write_text(record["text"])
    monkeypatch.chdir(tmp_path)
    first, *others = blocks("docs/streaming.md", "python")
    assert first.count("\n") <= 10
    exec("\n".join([first, *others]), {})
    printed = capsys.readouterr().out
    assert re.search(r"^1 torch.Size\(\[\d+, \d+, 80\]\)", printed, re.MULTILINE)
    assert "20 read = 20 used + 0 skipped" in printed


def test_every_name_of_the_data_library_is_in_the_manual():
    manual = (ROOT / "docs/stages.md").read_text()
    assert [
        name for name in streamdata.__all__ + collate.__all__ if f"`{name}`" not in manual
    ] == []


def test_every_name_for_kaldi_and_features_is_in_the_manual():
    manual = (ROOT / "docs/kaldi.md").read_text() + (ROOT / "docs/features.md").read_text()
    names = {*kaldi.__all__, *features.__all__, *NnetOptions.model_fields}
    assert {name for name in names if not re.search(rf"[`.]{name}\b", manual)} == {
        *("Nnet", "Table", "TransitionModel")  # what functions return
    }


def test_the_kaldi_and_feature_examples_run(tones, harken_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.wav").symlink_to(tones.test.parent / "u0.wav")
    Path("final.mdl").symlink_to(MADE / "cnn.raw")
    harken_cli("features", tones.test, "data/test", "num_mel_bins=6")
    exec(blocks("docs/features.md", "python")[0], {})
    exec(blocks("docs/kaldi.md", "python")[0], {})
    assert len(kaldi.open_table("scp:out.scp")) == 20


def test_the_lfmmi_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("den.fst").write_text("0 0 1 1 0.7\n0 0 200 200 0.7\n0\n")
    for name, label in {"a.fst": 1, "b.fst": 200}.items():
        Path(name).write_text(f"0 0 {label} {label}\n0\n")
    exec(blocks("docs/lfmmi.md", "python")[0], names := {})
    assert (names["outputs"].grad[0, :, 0] < 0).all()


def test_a_family_from_outside_trains_and_is_imported_only_on_request(
    tones, harken_cli, tmp_path, monkeypatch
):
    loss_example, family = blocks("docs/families.md", "python")
    exec(loss_example, {})
    assert family.count("\n") < 60
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("convolutional.py").write_text(family)
    Path("convolutional.yaml").write_text(blocks("docs/families.md", "yaml")[0])
    settings = [each for each in TINY if not each.startswith("model.")]
    harken_cli(
        "train",
        "convolutional.yaml",
        "--train",
        tones.train,
        "--out",
        "run",
        *settings,
        "train.epochs=15",
    )
    assert "pass --allow-commands" in harken_cli("test", "run", tones.test, status=1).err
    assert (
        json.loads(harken_cli("test", "run", tones.test, "--allow-commands", "--json").out)["wer"]
        < 30
    )
    assert harken.load("run", family="convolutional:Convolutional").spec.description.width == 48


@pytest.mark.parametrize("recipe", sorted(ROOT.glob("recipes/*.yaml")), ids=lambda path: path.stem)
def test_recipes_load_and_build_their_networks(recipe):
    for overrides in ([], ["family=u2"]):
        config = Recipe.load(recipe, overrides).config
        spec = ModelSpec(
            config.family, config.model, config.features, make_tokenizer(["a"]), config.decode
        )
        with torch.device("meta"):
            assert build_network(spec).size > 1e5


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall("^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


@pytest.mark.full
@pytest.mark.downloads
def test_five_commands_lead_from_long_recordings_to_a_served_model(
    outside_data, harken_cli, tmp_path, monkeypatch
):
    """With real speech in capitals, and Whisper tiny in the default model's place."""
    monkeypatch.chdir(tmp_path)
    data, small = outside_data / "data/learners", "openai/whisper-tiny"
    Path("recordings").mkdir()
    speakers = itertools.groupby(read_manifest(data / "dev.jsonl"), lambda each: each["speaker"])
    for speaker, own in [(name, list(own)) for name, own in speakers][-4:]:
        clips = [harken.audio.read(data / each["audio_filepath"]) for each in own]
        joined = np.concatenate([samples for samples, _ in clips])
        soundfile.write(f"recordings/{speaker}.flac", joined, clips[0][1])
        lines = (f"S{speaker}: {each['text']}" for each in own)
        Path(f"recordings/{speaker}.txt").write_text("Lesson one\n" + "\n".join(lines))
    commands = [
        [small if word.startswith("nvidia/") else word for word in words]
        for words in commands_of("docs/adapting.md")
    ]
    assert len(commands) == 5
    harken_cli(commands[0][0], small, *commands[0][1:])
    harken_cli(*commands[1])
    said = harken_cli(*commands[2], "train.epochs=2", "data.workers=0").err
    assert "lack the model's case and punctuation" in said and "% after" in said
    assert "the best" in harken_cli(*commands[3]).out
    with TestClient(harken.serve.make_app(harken.load(commands[4][1]))) as client:
        upload = {"file": (data / own[0]["audio_filepath"]).read_bytes()}
        text = client.post("/v1/audio/transcriptions", files=upload).json()["text"]
    assert text[0].isupper() and not text.isupper()


@pytest.mark.full
def test_the_mini_librispeech_recipe_runs_and_can_be_repeated(outside_data, tmp_path):
    """On a few utterances in the published layout, for a few steps."""
    data = outside_data / "data/librispeech"
    records = [each for each in read_manifest(data / "train.jsonl") if each["duration"] < 5]
    for part, own in (("train-clean-5", records[3:30]), ("dev-clean-2", records[:3])):
        for each in own:
            folder = tmp_path / "LibriSpeech" / part / each["speaker"] / each["chapter"]
            folder.mkdir(parents=True, exist_ok=True)
            soundfile.write(
                folder / f"{each['id']}.flac", *harken.audio.read(data / each["audio_filepath"])
            )
            with (folder / f"{each['speaker']}-{each['chapter']}.trans.txt").open("a") as stream:
                stream.write(f"{each['id']} {each['text']}\n")
    texts = [each["text"].lower() for each in records]
    words = sorted({word for text in texts for word in text.split()})[::-1][20:]
    (tmp_path / "lexicon").write_text("".join(f"{word} {' '.join(word)}\n" for word in words))
    harken.text.write_arpa(harken.text.estimate_ngrams(texts, 2), tmp_path / "lm.arpa.gz")
    command = [ROOT / "recipes/mini-librispeech.sh", "LibriSpeech", "lexicon", "lm.arpa.gz", "out"]
    path = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    for families in ({}, {"FAMILIES": "lfmmi transducer ds2"}):
        environment = os.environ | path | families
        subprocess.run([*command, "train.max_steps=2"], cwd=tmp_path, env=environment, check=True)
    assert len(list(tmp_path.glob("out/*-report/report.html"))) == 4
