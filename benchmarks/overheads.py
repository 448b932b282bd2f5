"""The input path's share of a training step, and `harken --help`: python -m benchmarks.overheads"""

import functools
import subprocess
import sys
import tempfile
import time

from benchmarks.timing import data_folder, median_seconds, restart_under_fair_conditions
from harken import tasks

STEPS, WARM_UP = {"u2-base": 2, "u2-small": 60}, 1


def input_share(preset: str, scratch: str) -> str:
    """Without a worker, so that both are timed in one process."""
    an4, steps = data_folder() / "data/an4", STEPS[preset]
    recipe = tasks.Recipe.load(preset, ["data.workers=0", "train.accumulate=1"])
    arguments = tasks.RunArguments(output=scratch, train=an4 / "train.jsonl", dev=an4 / "dev.jsonl")
    (trainer := tasks.Trainer(recipe, arguments)).setup()
    batches, loading, learning = iter(trainer.train_loader), 0.0, 0.0
    for number in range(WARM_UP + steps):
        start = time.process_time()
        batch = next(batches)
        middle = time.process_time()
        trainer._step([batch], 0)
        if number >= WARM_UP:
            loading, learning = loading + middle - start, learning + time.process_time() - middle
    times = " | ".join(f"{1000 * each / steps:,.0f}" for each in (loading, learning))
    return f"| `{preset}` | {times} | {100 * loading / (loading + learning):.1f} |"


def main() -> None:
    print("| On AN4, one core | Input, ms | The rest of a step, ms | Input, % |\n|---|--:|--:|--:|")
    for preset in STEPS:
        with tempfile.TemporaryDirectory() as scratch:
            print(input_share(preset, scratch), flush=True)
    run = functools.partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    jobs = {
        "help": lambda: run([sys.executable, "-m", "harken", "--help"]),
        "nothing": lambda: run([sys.executable, "-c", ""]),
    }
    ours, bare = median_seconds(jobs, 9, time.perf_counter).values()
    print(f"\n`harken --help` takes {ours:.2f} s, where Python alone takes {bare:.2f} s.")


if __name__ == "__main__":
    restart_under_fair_conditions()
    main()
