"""`u2-base` beside the same network written plainly: python -m benchmarks.u2_base

The weights are random, with 5,000 tokens. The blank is raised until CTC gives three tokens a
second, and the decoder's own search is stopped at that length.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks.plain_u2 import PlainU2
from benchmarks.timing import median_seconds, restart_under_fair_conditions
from harken.models.description import ModelSpec
from harken.models.network import build_network, pad_features
from harken.search.attention import attention_rescoring, beam_search
from harken.text import Tokenizer
from harken.text.tokenizer import SPECIAL_TOKENS
from harken.training.config import Recipe
from harken.training.optimisation import Optimisation, has_fast_bfloat16

TOKENS, FRAMES, LABELS, ROUNDS = 5000, (1200, 1170, 1140, 1100), 36, 5
CONFIG = Recipe.load("u2-base").config


def make() -> tuple[Any, list[np.ndarray]]:
    torch.manual_seed(0)
    tokenizer = Tokenizer("words", [*SPECIAL_TOKENS, *map(str, range(TOKENS - 3))])
    spec = ModelSpec(CONFIG.family, CONFIG.model, CONFIG.features, tokenizer, CONFIG.decode)
    random = np.random.default_rng(0)
    return build_network(spec), [random.normal(size=(n, 80)).astype(np.float32) for n in FRAMES]


def steps(ours: Any, features: list[np.ndarray], precision: str) -> dict[str, Callable[[], None]]:
    batch = *pad_features(features, ours.device), torch.randint(3, TOKENS, (len(features), LABELS))
    batch += (torch.full((len(features),), LABELS),)
    ours, plain = copy.deepcopy(ours), PlainU2(copy.deepcopy(ours))
    torch.testing.assert_close(*(each.eval()(*batch)["loss"] for each in (ours, plain)))
    optimisation = Optimisation(ours, CONFIG.train.changed({"precision": precision}))
    adam = torch.optim.AdamW(plain.parameters(), 1e-5)

    def our_step() -> None:
        with optimisation.autocast():
            loss = ours.train()(*batch)["loss"]
        optimisation.backward(loss)
        optimisation.step(1e-5)

    def plain_step() -> None:
        with optimisation.autocast():
            loss = plain.train()(*batch)["loss"]
        loss.backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), CONFIG.train.clip)
        adam.step()
        adam.zero_grad()

    return {"Harken": our_step, "plain": plain_step}


def searches(ours: Any, features: list[np.ndarray]) -> dict[str, dict[str, Callable[[], Any]]]:
    options, networks = CONFIG.decode, {"Harken": ours.eval(), "plain": PlainU2(ours).eval()}
    with torch.no_grad():
        ours.ctc.weight *= 30  # as peaked as a trained head
        scores = ours.encode(features, options).ctc_log_probs()[0]
        ours.ctc.bias[0] += np.quantile(
            scores[:, 1:].max(1) - scores[:, 0], 1 - LABELS / len(scores)
        )

    def rescore(network: Any) -> list[Any]:
        return [
            each.tokens for each in attention_rescoring(network.encode(features, options), options)
        ]

    def search(network: Any) -> list[Any]:
        scorer, limits = network.encode(features, options).scorer(), np.full(len(features), LABELS)
        return [each.tokens for each in beam_search(scorer, limits, options.beam)]

    found = {}
    for name, job in {"`attention_rescoring`": rescore, "`attention`": search}.items():
        found[name] = {key: functools.partial(job, each) for key, each in networks.items()}
    assert rescore(ours) == rescore(networks["plain"])
    return found


def show(title: str, jobs: dict[str, Callable[[], Any]], rounds: int = ROUNDS) -> None:
    ours, plain = median_seconds(jobs, rounds).values()
    print(f"| {title} | {ours:.2f} | {plain:.2f} | {plain / ours:.2f} |", flush=True)


def main() -> None:
    ours, features = make()
    seconds = sum(FRAMES) / 100
    print(f"| {seconds:.0f} s of audio | Harken, s | Plain, s | Ratio |\n|---|--:|--:|--:|")
    for precision in ["float32", *["bfloat16"] * has_fast_bfloat16(ours.device)]:
        show(f"A training step in {precision}", steps(ours, features, precision))
    for name, jobs in searches(ours, features).items():
        show(f"Decoding by {name}", jobs, ROUNDS if "rescoring" in name else 1)


if __name__ == "__main__":
    restart_under_fair_conditions()
    main()
