"""The one rule for outputs, tried on every command that writes."""

import contextlib
import inspect
import multiprocessing
import os
import random
import shutil
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from harken import cli, files
from harken.cli import demo
from harken.files import locks
from tests.importers.hub_models import write_whisper
from tests.kaldi.shapes import MADE
from tests.tones import read_manifest, write_corpus, write_manifest
from tests.training.test_trainer import SHORT

WRITE_NOTHING, SLOW = {"score", "serve"}, {"export", "export a network", "compare"}
# A word that names something in the user's folder is an input.
CALLS = {
    "inspect": "inspect data/manifest.jsonl --html OUT --jobs 1",
    "prepare": "prepare data/manifest.jsonl OUT --jobs 1 --shard-size 2",
    "train": f"train recipe.yaml --train data --out OUT {' '.join(SHORT)} train.max_steps=2",
    "demo": "demo --out OUT",
    "test": "test model data/manifest.jsonl --hotwords words.txt --out OUT",
    "transcribe": "transcribe model data --out OUT",
    "transcribe a corpus": "transcribe model data/manifest.jsonl --out OUT",
    "align": "align model data/manifest.jsonl --out OUT",
    "segment": "segment model data --out OUT",
    "compare": "compare data/manifest.jsonl model model --out OUT",
    "lm": "lm words.txt OUT",
    "features": "features data/manifest.jsonl OUT --config fbank.conf --jobs 1",
    "features in a table": "features kaldi ark:OUT --config fbank.conf --jobs 1",
    "import": "import hub OUT",
    "export a network": "export net.raw OUT",
    "export": "export model OUT",
}
FUNCTIONS = {each.name: each.callback for each in cli.app.registered_commands}
each_call = pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.full) if name in SLOW else name for name in CALLS],
)


def test_no_command_is_left_out():
    assert {call.split()[0] for call in CALLS.values()} | WRITE_NOTHING == set(FUNCTIONS)
    for name in WRITE_NOTHING:
        assert not {"out", "html", "overwrite"} & set(inspect.signature(FUNCTIONS[name]).parameters)


@pytest.fixture(scope="module")
def original(trained_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    shutil.copytree(trained_run / "model", folder / "model")
    shutil.copy(MADE / "tdnn.raw", folder / "net.raw")
    write_whisper(folder / "hub")
    records = read_manifest(write_corpus(folder / "data", 6))
    for each in records:
        (folder / "data" / f"{each['id']}.txt").write_text(each["text"])
    (folder / "kaldi").mkdir()
    lines = (f"{each['id']} data/{each['audio_filepath']}\n" for each in records)
    (folder / "kaldi/wav.scp").write_text("".join(lines))
    (folder / "words.txt").write_text("do re\nmi fa do\n")
    (folder / "fbank.conf").write_text("--sample-frequency=8000\n")
    shutil.copy(Path(cli.__file__).parents[1] / "presets/u2-small.yaml", folder / "recipe.yaml")
    return folder


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def home(original, tones, tmp_path, monkeypatch):
    """A user's folder, as the working folder. None of its bytes may have changed at the end."""
    monkeypatch.chdir(folder := shutil.copytree(original, tmp_path / "home"))
    monkeypatch.setattr(locks, "LOCK_WAIT_SECONDS", 0.05)
    train = demo.run_training
    briefly = "u2-small", [*SHORT, "train.max_steps=2"]
    monkeypatch.setattr(
        demo, "run_training", lambda *own: train(*briefly, own[2], [tones.dev], None, "cpu")
    )
    before = snapshot(folder)
    yield folder
    assert before.items() <= snapshot(folder).items()


def call(name, out):
    words = CALLS[name].replace("OUT", str(out)).split()
    takes_overwrite = "overwrite" in inspect.signature(FUNCTIONS[words[0]]).parameters
    return words + ["--overwrite"] * takes_overwrite


def status_of(arguments):
    with pytest.raises(SystemExit) as stop:
        cli.main(arguments)
    return stop.value.code


@each_call
def test_an_input_that_is_given_as_the_output_stays_as_it_is(name, home, tmp_path):
    inputs = [word for word in CALLS[name].split()[1:] if Path(word).exists()]
    theirs = before = snapshot(home)
    for number, path in enumerate([*inputs, "data/u0.wav", "model/config.yaml"]):
        (link := tmp_path / f"link{number}.onnx").symlink_to(home / path)
        spellings = [path, f"./{path}", f"absent/../{path}", link]
        if is_file := Path(path).is_file():
            (hard := tmp_path / f"hard{number}.onnx").hardlink_to(path)
            spellings.append(hard)
        for out in spellings:
            status = status_of(call(name, out))
            after = snapshot(home)
            assert theirs.items() <= after.items(), out
            assert status == 1 or not is_file, out
            assert after == before or status == 0, out
            before = after


@contextlib.contextmanager
def held_at(rename, arguments):
    """The command in another process, waiting before its nth file appears. Gives their number."""
    here, there = multiprocessing.Pipe()

    def run():
        count = 0

        def audit(event, paths):
            nonlocal count
            if event == "os.rename" and "__pycache__" not in str(paths[0]):
                count += 1
                if count == rename:
                    there.send(count)
                    there.recv()

        sys.addaudithook(audit)
        status = status_of(arguments)
        there.send(count)
        os._exit(status)

    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    there.close()
    try:
        yield process, here, here.recv()
    finally:
        process.kill()
        process.join()


@each_call
def test_neighbours_rivals_and_kills_cost_nothing(name, home, harken_cli):
    """The outputs are named as a network's must be."""
    draw = random.Random(name)
    with held_at(0, call(name, first := Path("first.onnx"))) as (process, _, renames):
        process.join()
        assert process.exitcode == 0
    hidden_or_dated = ".", "events."
    made = [path for path in files.files_below(first) if not path.name.startswith(hidden_or_dated)]

    # Someone's file has the name of one of the results.
    theirs = Path("second.onnx", *([draw.choice(made)] if made else []))
    theirs.parent.mkdir(parents=True, exist_ok=True)
    theirs.write_text("precious")
    before = snapshot(home)
    assert "second.onnx" in harken_cli(*call(name, "second.onnx"), status=1).err
    assert snapshot(home) == before

    # During a run a second one starts, and someone saves a file there.
    with held_at(draw.randint(1, renames), call(name, "third.onnx")) as (process, pipe, _):
        harken_cli(*call(name, "third.onnx"), status=1)
        (notes := Path("third.onnx" if made else ".", "notes.md")).write_text("precious")
        pipe.send("go on")
        process.join()
    assert process.exitcode == 0 and notes.read_text() == "precious"
    assert all(Path("third.onnx", path).is_file() for path in made)

    with held_at(draw.randint(1, renames), call(name, out := Path("fourth.onnx"))):
        pass
    status_of(call(name, out))  # which may find that the killed run's results were complete
    assert all((out / path).is_file() for path in made) and out.exists()
    assert not [*home.rglob("*.partial"), *home.rglob("*.harken-work")]


def test_features_never_go_over_the_recordings(home, harken_cli):
    assert "data/u0.wav" in harken_cli("features", "kaldi", "scp:kaldi/wav.scp", status=1).err
    harken_cli("features", "kaldi", "scp:kaldi/wav.scp", "--overwrite", status=1)


def test_a_result_is_replaced_on_request_unless_someone_has_changed_it(home, harken_cli):
    harken_cli("lm", "words.txt", "lm.arpa")
    assert "--overwrite" in harken_cli("lm", "words.txt", "lm.arpa", status=1).err
    (path := Path("lm.arpa")).chmod(0o600)
    harken_cli("lm", "words.txt", "lm.arpa", "--overwrite")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.write_text("corrected")
    harken_cli("lm", "words.txt", "lm.arpa", "--overwrite", status=1)
    assert path.read_text() == "corrected"


def test_a_folder_stays_the_same_folder_and_a_pipe_a_pipe(home, harken_cli, monkeypatch):
    os.mkfifo("pipe")
    read = []
    (reader := threading.Thread(target=lambda: read.append(Path("pipe").read_text()))).start()
    harken_cli("lm", "words.txt", "pipe")
    reader.join()
    assert "\\data\\" in read[0] and Path("pipe").is_fifo()
    (out := home / "aligned").mkdir()
    out.chmod(0o2750)
    monkeypatch.chdir(out)
    harken_cli("align", "../model", "../data/manifest.jsonl", "--out", ".")
    assert not files.is_empty(Path()) and stat.S_IMODE(out.stat().st_mode) == 0o2750


def test_another_models_transcripts_do_not_count_as_done(home, harken_cli):
    harken_cli("transcribe", "model", "data", "--out", "said")
    ours = snapshot(home / "said")
    harken_cli("transcribe", shutil.copytree("model", "moved"), "data", "--out", "said")
    assert "--overwrite" in harken_cli("transcribe", "hub", "data", "--out", "said", status=1).err
    assert snapshot(home / "said") == ours
    harken_cli("transcribe", "hub", "data", "--out", "said", "--overwrite")
    assert Path("said/u0.txt").read_bytes() != ours[home / "said/u0.txt"]


def test_the_longest_names_and_like_names_get_transcripts_of_their_own(home, harken_cli):
    names = ["a/x.wav", "b/x.wav", "a/;;x.wav", f"a/{'n' * 251}.wav", f"a/{'n' * 250}m.wav"]
    for name in names:
        Path("talks", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("data/u0.wav", Path("talks", name))
    harken_cli("transcribe", "model", "talks", "--out", "said", "--format", "json")
    assert len(list(Path("said").rglob("*.json"))) == len(names)
    paths = [Path("talks", name) for name in names]
    for given in (["talks"], paths, paths[2:3]):
        lines = harken_cli("transcribe", "model", *given, "--format", "ctm").out.splitlines()
        ids = {line.split()[0] for line in lines if not line.startswith(";;")}
        assert len(ids) == (1 if given == paths[2:3] else len(names))


def test_results_are_on_disk_before_a_closed_pipe_ends_the_command(home):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "harken", *call("test", "report")]
    subprocess.run(command, stdout=writing, stderr=writing)
    os.close(writing)
    assert len(Path("report/hyp.txt").read_text().splitlines()) == 6


def test_damaged_weights_are_named(trained_run, tones, harken_cli, tmp_path):
    weights = shutil.copytree(trained_run / "model", tmp_path / "model") / "model.safetensors"
    data = weights.read_bytes()
    weights.write_bytes(data[:-5] + bytes([data[-5] ^ 1]) + data[-4:])
    assert str(weights) in harken_cli("transcribe", weights.parent, tones.dev, status=1).err


def test_every_reference_counts_or_the_test_fails(home, harken_cli):
    records = read_manifest(Path("data/manifest.jsonl"))
    said = len(records[0]["text"].split())
    write_manifest(Path("data/empty.jsonl"), [records[0] | {"text": ""}, *records[1:]])
    done = harken_cli("test", "model", "data/empty.jsonl")
    assert "6 utterances" in done.out and f"{said} inserted" in done.out and "'u0'" in done.err
    write_manifest(Path("data/lost.jsonl"), [*records, {"audio_filepath": "no.wav", "text": "do"}])
    done = harken_cli("test", "model", "data/lost.jsonl", "--out", "report", status=1)
    assert "no.wav" in done.err and not done.out and not Path("report").exists()
    assert "1 skipped" in harken_cli("test", "model", "data/lost.jsonl", "--max-skipped", 0.2).err
