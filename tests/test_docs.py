import importlib
import json
import operator
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
import torch
from typer.main import get_command

import harken
from harken import kaldi
from harken.cli import app
from harken.cli.train_command import spread_corpora
from harken.models.description import ModelSpec
from harken.models.network import build_network
from harken.text import make_tokenizer
from harken.training.config import Recipe
from scripts import write_reference
from tests.kaldi.shapes import MADE
from tests.manual import ROOT, blocks, commands_in
from tests.tones import TINY, read_manifest

PAGES = [*ROOT.glob("*.md"), ROOT / "recipes/README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def test_the_reference_is_current():
    """If this fails, run: python -m scripts.write_reference"""
    for path, text in write_reference.pages().items():
        assert path.read_text() == text


def test_the_example_configuration_loads(tmp_path):
    (tmp_path / "my.yaml").write_text(blocks("docs/training.md", "yaml")[0])
    assert Recipe.load(tmp_path / "my.yaml").config.model.encoder.blocks == 6


def test_the_decoding_examples_run(trained_run, tones, tmp_path, monkeypatch, capsys):
    shutil.copytree(tones.test.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for name, source in {"run": trained_run, "a.wav": "u0.wav", "test.jsonl": tones.test}.items():
        Path(name).symlink_to(source)
    exec(blocks("docs/data.md", "python")[0], {})
    assert capsys.readouterr().out.count("\n") == 20
    harken.text.write_arpa(harken.text.estimate_ngrams(["do re mi fa"]), "lm.arpa")
    whole, live = blocks("docs/decoding.md", "python")
    text = read_manifest(tones.test)[0]["text"]
    exec(whole, {})
    assert capsys.readouterr().out == f"{text}\n"
    exec(live, {})
    assert capsys.readouterr().out.endswith(f"final {text}\n")


def test_every_command_of_the_manual_parses():
    shown = [
        words for page in PAGES for block in blocks(page, "sh") for words in commands_in(block)
    ]
    commands = get_command(app).commands
    assert {name for name, *_ in shown} == set(commands)
    for name, *words in shown:
        commands[name].make_context(name, spread_corpora(words))


def test_ten_lines_lead_from_a_folder_to_batches(tones, tmp_path, monkeypatch, capsys):
    folder = shutil.copytree(tones.test.parent, tmp_path / "my-data")
    for record in read_manifest(tones.test):
        (folder / f"{record['id']}.txt").write_text(record["text"])
    monkeypatch.chdir(tmp_path)
    first, *others = blocks("docs/batches.md", "python")[:-2]  # the last two are of losses
    assert first.count("\n") <= 10
    exec("\n".join([first, *others]), {})
    printed = capsys.readouterr().out
    assert re.search(r"^1 torch.Size\(\[\d+, \d+, 80\]\)", printed, re.MULTILINE)
    assert "20 read = 20 used + 0 skipped" in printed


def test_the_code_that_the_architecture_names_is_there():
    named = re.findall(r"`([\w/]+)\.py(?::([\w.]+))?`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) > 40
    for path, name in named:
        if path.startswith("tests/"):
            assert (ROOT / f"{path}.py").exists()
        elif name or "/" in path:
            module = importlib.import_module(f"harken.{path.replace('/', '.')}")
            assert not name or operator.attrgetter(name)(module)


def test_the_pages_that_messages_name_are_there():
    sources = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    pages = set(re.findall(r"docs/[\w/]+\.md", sources))
    assert pages and [page for page in pages if not (ROOT / page).exists()] == []


def test_the_kaldi_and_feature_examples_run(tones, harken_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.wav").symlink_to(tones.test.parent / "u0.wav")
    Path("final.mdl").symlink_to(MADE / "cnn.raw")
    harken_cli("features", tones.test, "data/test", "num_mel_bins=6")
    for example in blocks("docs/kaldi.md", "python"):
        exec(example, {})
    assert len(kaldi.open_table("scp:out.scp")) == 20


def test_the_examples_of_losses_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("den.fst").write_text("0 0 1 1 0.7\n0 0 200 200 0.7\n0\n")
    for name, label in {"a.fst": 1, "b.fst": 200}.items():
        Path(name).write_text(f"0 0 {label} {label}\n0\n")
    *_, transducer, lfmmi = blocks("docs/batches.md", "python")
    exec(transducer, names := {})
    assert names["logits"].grad.abs().sum() > 0
    exec(lfmmi, names)
    assert (names["outputs"].grad[0, :, 0] < 0).all()


def test_a_family_from_outside_trains_and_is_imported_only_on_request(
    tones, harken_cli, tmp_path, monkeypatch
):
    (family,) = blocks("docs/architecture.md", "python")
    assert family.count("\n") < 60
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("convolutional.py").write_text(family)
    Path("convolutional.yaml").write_text(blocks("docs/architecture.md", "yaml")[0])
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


def test_links_lead_somewhere():
    links = [
        (page, target, anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text())
    ]
    assert len(links) > 100
    broken = []
    for page, target, anchor in links:
        path = page.parent / target if target else page
        if not path.exists() or (anchor and anchor not in anchors_of(path)):
            broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []


def anchors_of(page):
    headings = re.findall("^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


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
