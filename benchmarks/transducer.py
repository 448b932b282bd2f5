"""The transducer loss's time and memory, on one core: python -m benchmarks.transducer"""

import re
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks.timing import median_seconds, restart_under_fair_conditions
from harken.losses import transducer, transducer_loss
from harken.models.description import ModelSpec
from harken.models.network import build_network
from harken.text.tokenizer import SPECIAL_TOKENS, Tokenizer
from harken.training.config import Recipe

SHAPES = [(8, 250, 60, 32), (8, 250, 60, 500), (2, 150, 40, 5000)]  # batch, frames, labels, tokens
STEP = (16, 300, 60, 5000)


def time_loss(batch: int, frames: int, labels: int, tokens: int) -> None:
    logits = torch.randn(batch, frames, labels + 1, tokens, requires_grad=True)
    targets, gradient = torch.randint(1, tokens, (batch, labels)), torch.randn_like(logits)
    lengths = torch.full((batch,), frames), torch.full((batch,), labels)
    jobs = {
        "loss": lambda: torch.autograd.grad(transducer_loss(logits, targets, *lengths), logits),
        "softmax": lambda: torch.autograd.grad(logits.log_softmax(-1), logits, gradient),
    }
    ours, plain = median_seconds(jobs, 7).values()
    print(f"| {tuple(logits.shape)} | {1000 * ours:.0f} | {ours / plain:.2f} |")


def kilobytes(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def step_bytes(batch: int, frames: int, labels: int, tokens: int) -> int:
    """What a whole step of `transducer-small` adds to the process at its peak."""
    config = Recipe.load("transducer-small").config
    words = [f"w{number}" for number in range(tokens - len(SPECIAL_TOKENS))]
    tokenizer = Tokenizer("words", [*SPECIAL_TOKENS, *words])
    network = build_network(
        ModelSpec(config.family, config.model, config.features, tokenizer, config.decode)
    )
    optimiser, before = torch.optim.AdamW(network.parameters()), kilobytes("VmRSS")
    features = (
        torch.randn(batch, 4 * frames, config.features.size),
        torch.full((batch,), 4 * frames),
    )
    targets = torch.randint(3, tokens, (batch, labels)), torch.full((batch,), labels)
    network(*features, *targets)["loss"].backward()
    optimiser.step()
    return 1024 * (kilobytes("VmHWM") - before)


def main() -> None:
    print("| Logits | Forward and backward, ms | Times log-softmax's |\n|---|--:|--:|")
    for shape in SHAPES:
        time_loss(*shape)
    # In a process of its own, with the usual allocator.
    environment = {"OMP_NUM_THREADS": "1"}
    used = int(
        subprocess.check_output([sys.executable, "-m", __spec__.name, "step"], env=environment)
    )
    batch, frames, labels, tokens = STEP
    whole = 4 * batch * frames * (labels + 1) * tokens
    print(
        f"\nA step on {STEP} in pieces of {transducer.PIECE_VALUES:,} values takes "
        f"{used / 1e6:,.0f} MB, {used / whole:.2f} of the {whole / 1e6:,.0f} MB of the logits."
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["step"]:
        print(step_bytes(*STEP))
    else:
        restart_under_fair_conditions()
        main()
