"""The loader's memory and planning time on large corpora: python -m benchmarks.scale

The corpora are simulated: each index lists a few real shards, or only their tables, many times.
"""

import dataclasses
import itertools
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from harken import corpus, streamdata
from harken.shards import index

RANKS, BATCH_SECONDS, SHARD_UTTERANCES = 64, 120, 500


def durations(seed: int) -> list[float]:
    """From 1 to 35 seconds, 11 on average."""
    return np.random.default_rng(seed).lognormal(2.25, 0.6, SHARD_UTTERANCES).clip(1, 35).tolist()


def repeat_to(folder: Path, shards: list[index.Shard], hours: float) -> int:
    count = round(hours * 3600 * len(shards) / sum(shard.seconds for shard in shards))
    listed = [
        dataclasses.replace(shard, file=shard.file._replace(sha256=f"{number:064x}"))
        for number, shard in zip(range(count), itertools.cycle(shards))
    ]
    index.write_index(str(folder), listed)
    return count


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def whole_epoch(folder: Path) -> tuple[int, float]:
    loader = streamdata.ShardLoader(
        folder, [streamdata.audio_compute_fbank()], batch_seconds=BATCH_SECONDS
    )
    return sum(len(batch.ids) for batch in loader), peak_megabytes()


def first_batch(folder: Path, ranks: int, state: Any) -> tuple[float, float, Any]:
    """Seconds from opening the index to knowing the next batch, and a state near the end."""
    start = time.perf_counter()
    loader = streamdata.ShardLoader(
        folder, [], batch_seconds=BATCH_SECONDS, rank=ranks - 1, world_size=ranks
    )
    if state:
        loader.load_state_dict(state)
    next(loader.planned_batches())
    taken = time.perf_counter() - start
    return taken, peak_megabytes(), loader.state_dict() | {"position": len(loader) - 10}


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def planning(root: Path) -> None:
    shards = []
    for number in range(50):
        entries = [
            index.Entry(f"{number}-{row}", "WORD " * 30, "speaker", seconds, 16000, 0, 0, "")
            for row, seconds in enumerate(durations(number))
        ]
        file = index.ShardFile(str(root / f"{number}.tar"), 0, "")
        shards.append(index.Shard.summarise(file, str(root / f"{number}.jsonl"), entries))
        shards[-1].write_table(entries)
    count = repeat_to(root, shards, 100_000)
    print(f"| 100,000 hours in {count:,} shards | Seconds | Peak MB |\n|---|--:|--:|")
    *start, state = in_new_process(first_batch, root, RANKS, None)
    for name, (taken, peak, *_) in {
        f"First batch, {RANKS} ranks": start,
        "Resuming ten steps from the end": in_new_process(first_batch, root, RANKS, state),
        "The same, on 48 ranks": in_new_process(first_batch, root, 48, state),
    }.items():
        print(f"| {name} | {taken:.1f} | {peak:.0f} |")


def memory(root: Path) -> None:
    for number, seconds in enumerate(durations(0)):
        noise = np.random.default_rng(number).normal(0, 0.1, int(8000 * seconds))
        soundfile.write(root / f"{number}.wav", noise, 8000)
        (root / f"{number}.txt").write_text("word " * int(2 * seconds))
    corpus.prepare(root, root / "shards")
    in_new_process(whole_epoch, root / "shards")  # compiling the kernel is not the loader's memory
    print("\n| A whole epoch | Utterances | Peak MB |\n|---|--:|--:|")
    for hours in (100, 1000):
        repeat_to(root / str(hours), index.read_index(root / "shards"), hours)
        utterances, peak = in_new_process(whole_epoch, root / str(hours))
        print(f"| {hours:,} hours | {utterances:,} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    for measure in (planning, memory):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))
