"""The latest state of a run, and the weights of its best epochs."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from harken.models.network import Network, read_tensors, write_tensors
from harken.training.optimisation import Optimisation

_NETWORK, _OPTIMIZER = "network.", "optimizer."


@dataclass
class RunState:
    """What a run must remember besides tensors. Random numbers follow from the seed and the step.

    Attributes:
        best: (dev WER, dev loss, epoch) of the kept epochs, best first.
        loss_sums: the sums of each loss, and the utterances, since the last logged step.
        metrics_size: the bytes of `metrics.jsonl` that belong to the steps so far.
        wer_before: on the dev set, of the model that the run started from all of.
    """

    step: int = 0
    seconds: float = 0
    failures_in_a_row: int = 0
    best: list[list[Any]] = field(default_factory=list)
    loss_sums: dict[str, float] = field(default_factory=dict)
    metrics_size: int = 0
    loader: dict[str, Any] = field(default_factory=dict)
    wer_before: float | None = None


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._latest = folder / "latest.safetensors"

    def exist(self) -> bool:
        return self._latest.exists()

    def save(self, network: Network, optimisation: Optimisation, state: RunState) -> None:
        moments, scale = optimisation.state()
        tensors = _prefixed(_NETWORK, network.state_dict()) | _prefixed(_OPTIMIZER, moments)
        plain = {"run": dataclasses.asdict(state), "scale": scale}
        write_tensors(self._latest, tensors, {"state": json.dumps(plain)})
        # Only now, since the checkpoint before this one may have needed them.
        kept = {self._of_epoch(epoch) for *_, epoch in state.best}
        for path in {*self._folder.glob("epoch-*"), *self._folder.glob(".*.partial")} - kept:
            path.unlink()

    def restore(self, network: Network, optimisation: Optimisation) -> RunState:
        tensors, notes = read_tensors(self._latest)
        plain = json.loads(notes["state"])
        network.load_state_dict(_under(_NETWORK, tensors))
        optimisation.restore(_under(_OPTIMIZER, tensors), plain["scale"])
        return RunState(**plain["run"])

    def offer(self, network: Network, state: RunState, entry: list[Any], keep: int) -> None:
        """Keep this epoch's weights if its entry for `state.best` is among the `keep` best."""
        state.best = sorted([*state.best, entry])[:keep]
        if entry in state.best:
            write_tensors(self._of_epoch(entry[-1]), network.state_dict())

    def average(self, state: RunState) -> dict[str, Tensor]:
        """The mean weights of the kept epochs."""
        sums: dict[str, Tensor] = {}
        for *_, epoch in state.best:
            weights, _ = read_tensors(self._of_epoch(epoch))
            sums = {
                name: sums.get(name, 0) + each.to(torch.float64) for name, each in weights.items()
            }
        return {name: (sums[name] / len(state.best)).to(weights[name].dtype) for name in sums}

    def _of_epoch(self, epoch: int) -> Path:
        return self._folder / f"epoch-{epoch:04}.safetensors"


def _prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}
