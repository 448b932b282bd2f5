"""Runs under torchrun, on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch
from torch.distributed import HashStore

from harken.models.tensor_files import read_tensors
from harken.training import ranks
from harken.training.interrupts import deferred_interrupts
from tests.tones import TINY, read_manifest, write_corpus

ENVIRONMENT = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else os.environ
DETERMINISTIC = [
    "model.encoder.dropout=0",
    "model.decoder.dropout=0",
    "model.encoder.dynamic_chunks=false",
]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(port, *flags):
    rendezvous = (
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint=127.0.0.1:{port}",
        "--local-addr=127.0.0.1",
    )
    return [sys.executable, "-m", "torch.distributed.run", *rendezvous, *flags]


def on_two_ranks(*arguments):
    command = [*torchrun(free_port(), "--nproc-per-node=2"), *map(str, arguments)]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=240)


def training(train, dev, out, *settings):
    return ["train", "u2-small", "--train", train, "--dev", dev, "--out", out, *TINY, *settings]


@pytest.mark.full
@pytest.mark.parametrize("utterances", [9, 1])
def test_two_ranks_make_the_updates_of_one(utterances, tones, harken_cli, tmp_path):
    """Each epoch is one step. With one utterance, a rank has nothing to do."""
    train = write_corpus(tmp_path / "data", utterances)
    settings = [
        *DETERMINISTIC,
        "train.epochs=3",
        "train.warmup_steps=1",
        "train.precision=float32",
    ]
    settings += ["data.units=characters", "data.batch_seconds=99", "data.batch_utterances=3"]
    harken_cli(*training(train, tones.dev, tmp_path / "one", *settings, "train.accumulate=4"))
    done = on_two_ranks(
        "-m",
        "harken",
        *training(train, tones.dev, tmp_path / "two", *settings, "train.accumulate=2"),
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Trained") == done.stderr.count("Wrote") == 1
    assert done.stderr.count(f"{utterances} read = {utterances} used") == 4
    one, two = (read_manifest(tmp_path / name / "metrics.jsonl") for name in ("one", "two"))
    assert len(one) == 3
    for alone, shared in zip(one, two, strict=True):
        for key in ("loss", "grad_norm", "dev_loss", "dev_wer"):
            assert shared[key] == pytest.approx(alone[key], rel=1e-3)
    one, two = (
        read_tensors(tmp_path / name / "model/model.safetensors")[0] for name in ("one", "two")
    )
    # Adam blows up the rounding in a gradient that is truly zero, as some biases have.
    one, two = (
        {name: each[name] for name in each if name.endswith("weight")} for each in (one, two)
    )
    torch.testing.assert_close(two, one, atol=2e-4, rtol=0)


_POISONED = """
import sys, torch
from harken import tasks

class Poisoned(tasks.Trainer):
    def train_batch(self, batch):
        losses = super().train_batch(batch)
        is_hit = (self.ranks.rank, self.state.step, self.model.training) == (1, 2, True)
        return losses | {"loss": losses["loss"] * (torch.nan if is_hit else 1)}

train, out, *settings = sys.argv[1:]
arguments = tasks.RunArguments(output=out, train=[train])
trainer = Poisoned(tasks.Recipe.load("u2-small", settings), arguments)
trainer.run()
torch.save(trainer.model.state_dict(), f"{out}/{trainer.ranks.rank}.pt")
"""


@pytest.mark.full
def test_a_step_that_fails_on_one_rank_is_left_out_on_all(tones, tmp_path):
    (tmp_path / "poisoned.py").write_text(_POISONED)
    done = on_two_ranks(
        tmp_path / "poisoned.py",
        tones.train,
        tmp_path / "run",
        *TINY,
        "train.max_steps=3",
        "train.log_every=1",
    )
    assert done.returncode == 0, done.stderr
    assert ["grad_norm" in line for line in read_manifest(tmp_path / "run/metrics.jsonl")] == [
        True,
        False,
        True,
    ]
    torch.testing.assert_close(
        *(torch.load(tmp_path / f"run/{rank}.pt") for rank in (0, 1)), atol=0, rtol=0
    )


@pytest.mark.full
def test_bad_input_stops_every_rank_with_its_message(tones, tmp_path):
    done = on_two_ranks("-m", "harken", *training(tmp_path / "absent", tones.dev, tmp_path / "run"))
    assert done.returncode and "absent does not exist" in done.stderr
    assert "harken/training" not in done.stderr  # no traceback of ours


_DYING = """
import os, sys
from harken import tasks

class Dying(tasks.Trainer):
    def train_batch(self, batch):
        restarts = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
        if (self.ranks.rank, self.state.step, restarts) == (1, 4, 0):
            os._exit(9)
        return super().train_batch(batch)

train, out, *settings = sys.argv[1:]
Dying(tasks.Recipe.load("u2-small", settings), tasks.RunArguments(output=out, train=[train])).run()
"""


@pytest.mark.full
def test_a_restart_on_one_machine_resumes(tones, tmp_path):
    (tmp_path / "dying.py").write_text(_DYING)
    settings = *TINY, "train.max_steps=5", "train.log_every=1", "train.checkpoint_every=2"
    done = on_two_ranks(
        "--max-restarts=1", tmp_path / "dying.py", tones.train, tmp_path / "run", *settings
    )
    assert done.returncode == 0, done.stderr
    assert [line["step"] for line in read_manifest(tmp_path / "run/metrics.jsonl")] == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_ranks_agree_on_a_new_prefix_despite_stale_keys():
    store, names = HashStore(), []
    for order in ((0, 1, 2), (2, 0, 1), (1, 2, 0)):
        with ThreadPoolExecutor(3) as pool:
            futures = []
            for rank in order:
                futures.append(pool.submit(ranks._agree_on_prefix, store, rank, 3))
                time.sleep(0.05)
            names.append({each.result(20) for each in futures})
    assert [len(each) for each in names] == [1, 1, 1] and len(set.union(*names)) == 3


def descendants(pid):
    children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return [each for child in map(int, children.split()) for each in (child, *descendants(child))]


def kill(node):
    for pid in (node.pid, *descendants(node.pid)):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    node.wait()


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the workers in /proc")
@pytest.mark.full
def test_a_run_on_two_nodes_survives_the_loss_of_one(tones, tmp_path):
    run, port, log = tmp_path / "run", free_port(), tmp_path / "log"
    settings = "train.epochs=8", "train.checkpoint_every=3", "train.log_every=1"
    nodes = []

    def start(number):
        rendezvous = f"--node-rank={number}", "--master-addr=127.0.0.1", f"--master-port={port}"
        flags = "--nnodes=2", "--nproc-per-node=1", "--max-restarts=5", *rendezvous
        command = [sys.executable, "-m", "torch.distributed.run", *flags, "-m", "harken"]
        command += training(tones.train, tones.dev, run, *settings)
        with log.open("a") as stream:
            nodes.append(
                subprocess.Popen(map(str, command), env=ENVIRONMENT, stdout=stream, stderr=stream)
            )

    try:
        start(0), start(1)
        deadline = time.monotonic() + 120
        while not (run / "checkpoints/latest.safetensors").exists():
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        kill(nodes[1])
        start(1)
        assert [nodes[0].wait(200), nodes[2].wait(60)] == [0, 0], log.read_text()
    finally:
        for node in (each for each in nodes if each.poll() is None):
            kill(node)
    assert "Resuming after step" in log.read_text()
    assert log.read_text().count("has lost another") == 1
    assert "harken/training" not in log.read_text()  # no traceback of ours
    assert log.read_text().count("120 read = 120 used + 0 skipped; ") >= 8
    steps = [json.loads(line)["step"] for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert steps == list(range(1, len(steps) + 1)) and (run / "model/model.safetensors").exists()


@pytest.mark.full
def test_sigterm_to_every_process_still_saves(tones, tmp_path):
    """Slurm signals them all, and torchrun then signals its ranks again."""
    settings = "train.epochs=999", "train.log_every=1", "train.checkpoint_every=9999"
    arguments = training(tones.train, tones.dev, tmp_path, *settings, "data.workers=1")
    command = [*torchrun(free_port(), "--nproc-per-node=2"), "-m", "harken", *map(str, arguments)]
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as process:
        while not any(path.stat().st_size for path in tmp_path.glob("metrics.jsonl")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        launcher = psutil.Process(process.pid)
        for each in (*launcher.children(recursive=True), launcher):
            each.terminate()
        assert "Saved after step" in process.communicate(timeout=120)[1]


def test_only_a_second_ctrl_c_interrupts_at_once():
    with deferred_interrupts() as requested:
        for number in (signal.SIGTERM, signal.SIGTERM, signal.SIGINT):
            signal.raise_signal(number)
        assert requested.is_set()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_the_gradients_group_waits_as_long_as_the_manual_says(monkeypatch):
    options = {}
    monkeypatch.setattr(
        ranks.distributed, "rendezvous", lambda _, timeout: iter([(HashStore(), 0, 1)])
    )
    monkeypatch.setattr(
        ranks.distributed, "init_process_group", lambda _, **kwargs: options.update(kwargs)
    )
    ranks._init_process_group("nccl")
    assert options["timeout"].total_seconds() == 30 * 60
