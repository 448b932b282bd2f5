"""Fair conditions and timing, for every benchmark."""

import gc
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

# One thread; and an allocator that keeps its memory, with which the peers are fastest.
_CONDITIONS = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": "1000000000",
    "MALLOC_TRIM_THRESHOLD_": "1000000000",
}


def restart_under_fair_conditions() -> None:
    """These variables are read only when a process starts."""
    if not _CONDITIONS.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | _CONDITIONS)


def data_folder() -> Path:
    folder = Path(os.environ.get("HARKEN_TEST_DATA", "../shared"))
    if not (folder / "data" / "an4").is_dir():
        sys.exit(f"{folder} has no data/an4. Set HARKEN_TEST_DATA; see docs/benchmarks.md.")
    return folder


def median_seconds(
    jobs: Mapping[str, Callable[[], object]],
    rounds: int,
    clock: Callable[[], float] = time.process_time,
) -> dict[str, float]:
    """The jobs take turns, so that noise falls on all alike. A first round warms them up."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            gc.collect()  # or one job would pay for the garbage of another
            start = clock()
            job()
            times[name].append(clock() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
