"""Kaldi's own programs, as the oracle of `make test-full` and a peer in the benchmarks."""

import os
import re
import shutil
import subprocess

import numpy as np

PATH = os.pathsep.join(filter(None, [os.environ.get("HARKEN_KALDI_BIN"), os.environ["PATH"]]))
INSTALLED = shutil.which("nnet3-compute", path=PATH) is not None
ADVICE = "Kaldi's programs are absent; set HARKEN_KALDI_BIN (see CONTRIBUTING.md)"


def run(line, folder=None, stdin=None):
    environment = os.environ | {"PATH": PATH, "LC_ALL": "C"}
    done = subprocess.run(
        line, shell=True, cwd=folder, env=environment, input=stdin, capture_output=True
    )
    if done.returncode:
        raise RuntimeError(f"{line}: {done.stderr.decode(errors='replace')[-1500:]}")
    return done.stdout


def flags(options):
    return " ".join(
        f"--{name.replace('_', '-')}={str(value).lower()}" for name, value in options.items()
    )


def make_nnet3(config, path, seed):
    """Write a binary network with random weights and batch-norm statistics."""
    random = np.random.default_rng(seed)
    text = run(f"nnet3-init --binary=false --srand={seed} - -", stdin=config.encode()).decode()

    def refill(match):
        size = len(match[2].split())
        if match[1] in ("StatsVar", "Scales"):
            values = random.uniform(0.5, 2, size)
        else:
            values = random.normal(0, 0.3, size)
        return f"<{match[1]}> [ {' '.join(f'{value:.4f}' for value in values)} ]"

    text = re.sub(r"<(StatsMean|StatsVar|Scales|Offsets)> +\[([^],]*)\]", refill, text)
    text = text.replace("<Count> 0 <StatsMean>", "<Count> 100 <StatsMean>")
    run(f"nnet3-copy - {path}", stdin=text.encode())
