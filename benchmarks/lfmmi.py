"""The LF-MMI loss's share of a training step, and its growth: python -m benchmarks.lfmmi"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.timing import data_folder, median_seconds, restart_under_fair_conditions
from harken import losses, tasks
from harken.collate import ChainGraph, ChainGraphBatch
from harken.kaldi import Fst
from harken.models.lfmmi import network
from harken.training.config import Recipe
from harken.training.step import TrainingStep

STEPS, WARM_UP = 120, 20
BATCH, FRAMES, PDFS = 16, 150, 3000


def time_share(scratch: str) -> None:
    """The loss runs forwards and backwards on a copy too, whose time the step's leaves out."""
    an4, seconds, marks = data_folder() / "data/an4", {"loss": 0.0}, []

    def timed(outputs: torch.Tensor, *others: object, **options: torch.Tensor) -> object:
        start = time.process_time()
        copies = [each.detach().requires_grad_() for each in (outputs, options["xent_outputs"])]
        losses.lfmmi_terms(
            copies[0], *others, **options | {"xent_outputs": copies[1]}
        ).loss.sum().backward()
        seconds["loss"] += time.process_time() - start
        return losses.lfmmi_terms(outputs, *others, **options)

    run_step = TrainingStep.__call__

    def timed_step(*arguments: Any) -> dict[str, float]:
        start, before = time.process_time(), seconds["loss"]
        with mock.patch.object(network, "lfmmi_terms", timed):
            result = run_step(*arguments)
        loss = seconds["loss"] - before
        marks.append((loss, time.process_time() - start - loss))
        return result

    settings = [f"data.lexicon={an4 / 'lexicon.txt'}", f"train.max_steps={STEPS}", "data.workers=0"]
    arguments = tasks.RunArguments(output=scratch, train=an4 / "train.jsonl", dev=an4 / "dev.jsonl")
    with mock.patch.object(TrainingStep, "__call__", timed_step):
        tasks.Trainer(Recipe.load("lfmmi-small", settings), arguments).run()
    loss, step = 1000 * np.mean(marks[WARM_UP:], 0)
    print(
        f"lfmmi-small on AN4: the loss takes {loss:.1f} ms of a step's {step:.1f}, or "
        f"{loss / step:.0%}\n"
    )


def random_fst(states: int, arcs: int, is_chain: bool = False) -> Fst:
    random = np.random.default_rng(0)
    sources, labels = np.arange(arcs) % states, random.integers(1, PDFS + 1, arcs)
    targets = (
        (sources + np.arange(arcs) // states) % states
        if is_chain
        else random.integers(states, size=arcs)
    )
    return Fst.from_arcs(
        0, np.zeros(states), sources, labels, labels, random.uniform(1, 4, arcs), targets
    )


def job_for(states: int) -> Callable[[], None]:
    shared = ChainGraph(random_fst(states, 10 * states), "leaky", "ones")
    numerators = ChainGraphBatch(ChainGraph(random_fst(50, 100, True), log_domain=True), BATCH)
    outputs = torch.randn(BATCH, FRAMES, PDFS, requires_grad=True)
    return lambda: losses.lfmmi_loss(outputs, [FRAMES] * BATCH, numerators, shared).backward()


def print_memory(states: int) -> None:
    def megabytes(field: str) -> float:
        return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024

    job_for(10)()
    job = job_for(states)
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    job()
    print(megabytes("VmHWM") - before)


def time_growth() -> None:
    sizes = (1250, 2500, 5000, 10_000, 20_000)
    taken = median_seconds({str(states): job_for(states) for states in sizes}, 5)
    print(
        "| States | Arcs | ms | ns for an arc and a frame of the batch | MB at the peak "
        "|\n|--:|--:|--:|--:|--:|"
    )
    for states, seconds in zip(sizes, taken.values(), strict=True):
        command = [sys.executable, "-m", "benchmarks.lfmmi", str(states)]
        plain = {key: value for key, value in os.environ.items() if "MALLOC" not in key}
        memory = float(subprocess.run(command, check=True, capture_output=True, env=plain).stdout)
        each = 1e9 * seconds / (10 * states * FRAMES)
        print(
            f"| {states:,} | {10 * states:,} | {1000 * seconds:.0f} | {each:.0f} | {memory:.0f} |"
        )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print_memory(int(sys.argv[1]))
    else:
        restart_under_fair_conditions()
        with tempfile.TemporaryDirectory() as folder:
            time_share(folder)
        time_growth()
