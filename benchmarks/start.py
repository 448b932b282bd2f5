"""From a command's start to its words, and long recordings: python -m benchmarks start FOLDER

FOLDER is that of `benchmarks.speed`. Nothing else should run meanwhile.
"""

import compileall
import functools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import harken
from benchmarks.accuracy import records_of
from benchmarks.recordings import RATE, samples_of
from benchmarks.speed import PARAKEET, prepare, run
from benchmarks.timing import median_seconds
from benchmarks.whisper import converted
from harken.cores import usable_cores

TINY = "openai/whisper-tiny"
PEER = """
import sys, faster_whisper
model = faster_whisper.WhisperModel(sys.argv[1], "cpu", compute_type="int8", cpu_threads=1)
print(*(each.text for each in model.transcribe(sys.argv[2], beam_size=1)[0]))
"""
_SHORT_SECONDS = 210


def starts(folder: Path) -> None:
    compileall.compile_dir(Path(harken.__file__).parent, quiet=1)  # as an installation does
    if not (export := folder / "tiny-int8").exists():
        harken.export.export_model(TINY, export, int8=True)
    clip = min(records_of("librispeech/test-other"), key=lambda own: abs(own["duration"] - 5))[
        "path"
    ]
    ours = "-m", "harken", "transcribe"
    commands = {
        "faster-whisper, Whisper tiny": ["-c", PEER, converted(TINY, folder), clip],
        "Harken, Whisper tiny": [*ours, TINY, clip],
        "Harken, Whisper tiny as `export --int8` writes it": [*ours, export, clip],
        "Harken, the default model": [*ours, clip],
        "Importing PyTorch, and nothing else": ["-c", "import os, torch; os._exit(0)"],
    }
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    jobs = {
        name: functools.partial(subprocess.check_output, [sys.executable, *own], env=environment)
        for name, own in commands.items()
    }
    seconds = median_seconds(jobs, 5, time.perf_counter)
    print("| A clip of 5 seconds | Seconds | Times faster-whisper's |\n|---|--:|--:|")
    for name, own in seconds.items():
        print(f"| {name} | {own:.2f} | {own / next(iter(seconds.values())):.1f} |", flush=True)


def growth(folder: Path) -> None:
    whole = np.concatenate([samples_of(each["path"]) for each in records_of("librispeech/dev")])
    whole, cores = np.resize(whole, 10 * _SHORT_SECONDS * RATE), usable_cores()
    print("\n| Model | Minutes | Threads | Seconds | Times real time | MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for model in (PARAKEET, "openai/whisper-base"):
        for samples, threads in [(whole[: _SHORT_SECONDS * RATE], 1), (whole, 1), (whole, cores)]:
            found, seconds = run("Harken", model, [samples], threads, folder), len(samples) / RATE
            cells = f"`{model}`", f"{seconds / 60:g}", threads, f"{found['clock']:.1f}"
            cells += f"{seconds / found['clock']:.1f}", f"{found['peak'] / 1e6:,.0f}"
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    prepare(folder := Path(sys.argv[1]))
    starts(folder)
    growth(folder)
