"""Whatever happens to the machine ends in the right result or a clear error, and loses nothing."""

import contextlib
import gzip
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import harken
from harken import corpus, tasks
from harken.audio import decoding
from harken.corpus.clips import ClipLoader
from harken.errors import DataError, TrainingError
from tests.audio.test_containers import write
from tests.corpus.test_packing import contents
from tests.tones import read_manifest, write_corpus, write_manifest
from tests.training.test_trainer import SHORT, metrics, trainer, weights

KILLS = [3, pytest.param(50, marks=pytest.mark.full)]


def start(*arguments, **options):
    command = [sys.executable, "-m", "harken", *map(str, arguments)]
    return subprocess.Popen(
        command, start_new_session=True, stderr=subprocess.PIPE, text=True, **options
    )


def wait_for(process, path):
    deadline = time.monotonic() + 120
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        if time.monotonic() > deadline:
            process.kill()
        time.sleep(0.002)
    return time.monotonic()


def kill_at_random_moments(count, command, folder, check, rerun):
    """The moments cover the time from the output folder's making to the end of an unbroken run."""
    with start(*command(folder / "unbroken")) as process:
        began = wait_for(process, folder / "unbroken")
        assert process.wait() == 0
    span, draw, killed = time.monotonic() - began, random.Random(count), 0
    while killed < count:
        with start(*command(out := folder / "killed")) as process:
            wait_for(process, out)
            time.sleep(draw.uniform(0, span))
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        killed += process.returncode == -signal.SIGKILL
        rerun(*command(out))
        assert check(out) == check(folder / "unbroken")
        assert not list(out.rglob("*.partial"))
        shutil.rmtree(out)


@pytest.mark.parametrize("count", KILLS)
def test_prepare_survives_a_kill_at_any_moment(count, tones, harken_cli, tmp_path):
    def command(out):
        return "prepare", tones.train, out, "--shard-size", 2, "--jobs", 2

    kill_at_random_moments(count, command, tmp_path, contents, harken_cli)


@pytest.mark.parametrize("count", KILLS[1:])
def test_train_survives_a_kill_at_any_moment(count, tones, harken_cli, tmp_path):
    def command(out):
        return "train", "u2-small", "--train", tones.train, "--out", out, "--device", "cpu", *SHORT

    kill_at_random_moments(
        count, command, tmp_path, lambda run: (weights(run), metrics(run)), harken_cli
    )


@pytest.mark.parametrize("job", ["prepare", "features", "transcribe"])
def test_finished_units_are_not_done_again_unless_their_files_changed(
    job, trained_run, harken_cli, tmp_path, monkeypatch
):
    manifest, loaded, load = write_corpus(tmp_path / "wav", 450), [], ClipLoader.load

    def command(out):
        own = {"prepare": [manifest, out, "--shard-size", 100], "features": [manifest, out]}
        return job, *own.get(job, [trained_run, manifest, "--out", out]), "--jobs", 1

    def counted(self, utterance):
        loaded.append(int(utterance.id[1:]))
        if loaded[-1] == 420 and not loaded.count(420) - 1:
            raise KeyboardInterrupt
        return load(self, utterance)

    monkeypatch.setattr(ClipLoader, "load", counted)
    harken_cli(*command(tmp_path / "out"), status=130)
    harken_cli(
        *(f"{each}x.jsonl" if each == manifest else each for each in command(tmp_path / "out")),
        status=1,
    )
    shutil.copy(tmp_path / "wav/u0.wav", tmp_path / "wav/u250.wav")
    before = len(loaded)
    harken_cli(*command(tmp_path / "out"))
    again = set(loaded[before:]) - {0}  # the first gives the rate
    assert again == {*range(200, 400 if job == "transcribe" else 300), *range(400, 450)}
    (tmp_path / "out").rename(tmp_path / "resumed")
    harken_cli(*command(tmp_path / "out"))
    assert contents(tmp_path / "resumed") == contents(tmp_path / "out")
    assert not list(tmp_path.rglob("*.harken-work"))


def test_sigterm_leaves_no_half_written_file_and_the_rerun_goes_on(harken_cli, tmp_path):
    write_corpus(tmp_path, 1)
    (tmp_path / "wav.scp").write_text(
        f"a u0.wav\nb mkdir {tmp_path}/once && sleep 60; cat {tmp_path}/u0.wav |\n"
    )
    (tmp_path / "text").write_text("a do\nb do\n")
    command = (
        "prepare",
        tmp_path,
        tmp_path / "out",
        "--shard-size",
        1,
        "--jobs",
        1,
        "--allow-commands",
    )
    with start(*command) as process:
        wait_for(process, tmp_path / "once")
        os.killpg(process.pid, signal.SIGTERM)
        assert "Traceback" not in process.communicate()[1] and process.returncode == 130
    assert not list(tmp_path.rglob("*.partial")) and (tmp_path / "out/shard-000000.tar").exists()
    assert "2 used" in harken_cli(*command).out


@contextlib.contextmanager
def disk_full_beyond(size):
    """Python ignores the signal of this limit, so a write fails as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_is_named_and_costs_nothing_that_was_there(tones, harken_cli, tmp_path):
    harken_cli("features", tones.dev, f"ark:{tmp_path}/f.ark")
    run = "train", "u2-small", "--train", tones.train, "--dev", tones.dev, "--device", "cpu", *SHORT
    harken_cli(*run, "--out", tmp_path / "run", "train.max_steps=7")
    kept = [tmp_path / "f.ark", *tmp_path.glob("run/*/*.safetensors")]
    before = [path.read_bytes() for path in kept]
    commands = [
        ("prepare", tones.train, tmp_path / "shards"),
        ("features", tones.train, f"ark:{tmp_path}/f.ark", "--overwrite"),
        (*run, "--out", tmp_path / "run"),
    ]
    for command in commands:
        with disk_full_beyond(100_000):
            said = harken_cli(*command, status=1).err.splitlines()[-1]
        assert said.startswith(f"error: {tmp_path}") and "free space" in said
    assert [path.read_bytes() for path in kept] == before and not list(tmp_path.rglob("*.partial"))
    for command in (*commands, (*run, "--out", tmp_path / "unbroken")):
        harken_cli(*command)
    assert weights(tmp_path / "run") == weights(tmp_path / "unbroken")


def test_kernels_run_where_nothing_can_be_written(tmp_path):
    package = shutil.copytree(
        Path(harken.__file__).parent,
        tmp_path / "harken",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for folder in [package, *package.rglob("*/")]:
        (folder / "__pycache__").touch()  # which stops root too, as permissions would not
    homeless = {
        "HOME": os.devnull,
        "XDG_CACHE_HOME": os.devnull,
        "NUMBA_CACHE_DIR": "",
        "PYTHONPATH": str(tmp_path),
    }
    code = (
        "import harken.search.alignment as a, numpy as n; print(a.align(n.eye(2) - 1, [1]).starts)"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | homeless, capture_output=True, text=True
    )
    assert done.stdout == "[1]\n" and done.stderr.count("NUMBA_CACHE_DIR") == 1


def test_a_damaged_checkpoint_falls_back_to_the_one_before(tones, tmp_path, harken_cli):
    trainer(tones, tmp_path / "unbroken").run()
    trainer(tones, tmp_path / "part", "train.max_steps=17").run()
    command = (
        "train",
        "u2-small",
        "--train",
        tones.train,
        "--dev",
        tones.dev,
        "--device",
        "cpu",
        *SHORT,
    )
    good = (tmp_path / "part/checkpoints/latest.safetensors").read_bytes()
    for number, damaged in enumerate([good[:5000], good[:-9] + bytes([good[-9] ^ 1]) + good[-8:]]):
        run = shutil.copytree(tmp_path / "part", tmp_path / str(number))
        (run / "checkpoints/latest.safetensors").write_bytes(damaged)
        assert "Going back to the one before" in harken_cli(*command, "--out", run).err
        assert (weights(run), metrics(run)) == (
            weights(tmp_path / "unbroken"),
            metrics(tmp_path / "unbroken"),
        )
    for path in run.glob("checkpoints/epoch-*"):
        path.write_bytes(b"")
    assert "left out of the mean" in harken_cli(*command, "--out", run).err
    for path in run.glob("checkpoints/*"):
        path.write_bytes(b"")
    assert "no sound checkpoint" in harken_cli(*command, "--out", run, status=1).err


def test_of_two_runs_that_start_together_one_gives_way(tones, tmp_path):
    first, second = (
        trainer(tones, tmp_path, f"train.seed={n}", "train.max_steps=2") for n in (1, 2)
    )
    first.setup()
    second.run()
    before = weights(tmp_path)
    with pytest.raises(TrainingError, match="Another run"):
        first.run()
    assert weights(tmp_path) == before


FORKING_PROGRAM = """
import gc, os, signal, sys

class Filler:
    pass

def hook_of_another_library():
    signal.alarm(10)
    [Filler() for _ in range(100)]

os.register_at_fork(after_in_child=hook_of_another_library)
from harken import audio

audio.read(sys.argv[1])
gc.collect()
gc.disable()
audio.read(sys.argv[1])  # leaves FFmpeg's filter graph, with its threads, to the collector
gc.set_threshold(max(700, gc.get_count()[0] + 50))
almost_due = [Filler() for _ in range(gc.get_threshold()[0] - gc.get_count()[0] - 50)]
gc.enable()
if not os.fork():
    gc.collect()
    os._exit(0)
sys.exit(os.wait()[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, workers are not forked")
def test_a_forked_worker_does_not_hang_on_its_parents_garbage(tmp_path):
    write(path := tmp_path / "a.mp4", "aac")
    subprocess.run([sys.executable, "-c", FORKING_PROGRAM, path], check=True)


def test_running_out_of_memory_shows_the_batch(tones, tmp_path):
    class Greedy(tasks.Trainer):
        def train_batch(self, batch):
            raise torch.OutOfMemoryError

    with pytest.raises(TrainingError, match=r"shape \[\d+, \d+, 40\].*'u\d+'.*batch_seconds"):
        trainer(tones, tmp_path, kind=Greedy).run()


def test_no_id_or_speaker_leads_outside_the_output(trained_run, harken_cli, tmp_path):
    names = ["../../x", f"{tmp_path}/y", "..", "a\\..\\..\\z", "n\0"]
    records = read_manifest(manifest := write_corpus(tmp_path / "in", len(names)))
    write_manifest(
        manifest,
        [each | {"id": name, "speaker": name} for each, name in zip(records, names, strict=True)],
    )
    out = tmp_path / "a/b/out"
    harken_cli("prepare", manifest, out / "shards")
    for number, source in enumerate([manifest, out / "shards/shard-000000.tar"]):
        harken_cli("features", source, out / f"features{number}")
        harken_cli(
            "align", trained_run, source, "--format", "textgrid", "--out", out / f"align{number}"
        )
        harken_cli("transcribe", trained_run, source, "--out", out / f"said{number}")
    outside = [
        path for path in tmp_path.rglob("*") if path.is_file() and not path.is_relative_to(out)
    ]
    assert {path.parent for path in outside} == {manifest.parent}


def test_input_past_a_limit_is_refused_early(tmp_path, monkeypatch):
    (tmp_path / "m.jsonl.gz").write_bytes(gzip.compress(b"\n" * 2**23))
    with pytest.raises(DataError, match="past the limit"):
        list(corpus.read(tmp_path / "m.jsonl.gz"))
    (tmp_path / "big.yaml").write_text("# a\n" * 300_000)
    with pytest.raises(DataError, match="longer than 1,000,000"):
        tasks.Recipe.load(tmp_path / "big.yaml")
    monkeypatch.setattr(decoding, "MAX_SAMPLES", 2**22)
    soundfile.write(tmp_path / "a.flac", np.zeros(2**22 + 1, np.int16), 8000)
    with pytest.raises(DataError, match="over 4,194,304 samples"):
        harken.audio.read(tmp_path / "a.flac")


def test_the_main_job_needs_no_extra_no_compiler_and_no_other_program(tones, tmp_path):
    code = """
import sys
extras = "fastapi kaldifst onnx onnxruntime ray s3fs tensorboard transformers triton".split()
sys.modules.update(dict.fromkeys(extras))
from harken.cli import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as stop:
        assert not stop.code
"""
    train = f"train u2-small --train {tones.dev} --out run train.max_steps=1 {' '.join(SHORT)}"
    done = subprocess.run(
        [sys.executable, "-c", code, train, f"test run {tones.dev} --beam 3"],
        cwd=tmp_path,
        env=os.environ | {"PATH": ""},
        capture_output=True,
        text=True,
    )
    assert "WER" in done.stdout and "of the dev set's are unknown" in done.stderr, done.stderr
