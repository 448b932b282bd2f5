"""A run's last two checkpoints, and the weights of its best epochs."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
import xxhash
from torch import Tensor, nn

from harken import files
from harken.corpus.journal import stamp
from harken.errors import DataError
from harken.models.tensor_files import read_tensors, write_tensors
from harken.training.optimisation import Optimisation

_NETWORK, _OPTIMIZER = "network.", "optimizer."
_NEWEST = ".newest.safetensors"

log = logging.getLogger(__name__)

Weights = dict[str, Tensor]


class Candidate(NamedTuple):
    """Weights for the final model, with their dev metric and loss if those are known."""

    weights: Weights
    scores: Sequence[float] | None = None


@dataclass
class RunState:
    """A run's state besides its tensors. Random numbers follow from the seed and the step.

    Attributes:
        best: (dev WER, dev loss, epoch) of the kept epochs, best first.
        loss_sums: the sum of each loss, and the count of utterances, since the last logged step.
        metrics_size: the bytes of `metrics.jsonl` that belong to the steps so far.
        wer_before: the dev WER of the initial model, if the run took all of it.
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
        self._previous = folder / "previous.safetensors"
        self._is_latest_damaged = False
        self._kept: set[Path] = set()  # the epoch files that the last intact checkpoint needs

    def exist(self) -> bool:
        return self._latest.exists() or self._previous.exists()

    def stamp(self) -> object:
        return stamp(self._latest)

    def save(self, network: nn.Module, optimisation: Optimisation, state: RunState) -> None:
        moments, scale = optimisation.state()
        tensors = _prefixed(_NETWORK, network.state_dict()) | _prefixed(_OPTIMIZER, moments)
        metadata = {"run": dataclasses.asdict(state), "scale": scale}
        _write(newest := self._folder / _NEWEST, tensors, json.dumps(metadata))
        if self._latest.exists() and not self._is_latest_damaged:
            self._latest.replace(self._previous)
        newest.replace(self._latest)
        self._is_latest_damaged = False
        needed = self._epoch_paths(state)
        for path in {*self._folder.glob("epoch-*")} - needed - self._kept:
            path.unlink()
        self._kept = needed
        files.remove_partial(self._folder)

    def restore(self, network: nn.Module, optimisation: Optimisation) -> RunState:
        try:
            tensors, notes = _read(self._latest)
        except DataError:
            try:
                tensors, notes = _read(self._previous)
            except DataError:
                raise DataError(
                    f"{self._latest} is damaged, and there is no sound checkpoint before it. "
                    f"Restore it, or remove {self._folder} to train from the start."
                ) from None
            log.warning("%s is missing or damaged. Going back to the one before.", self._latest)
            self._is_latest_damaged = True
        metadata = json.loads(notes)
        network.load_state_dict(_unprefixed(_NETWORK, tensors))
        optimisation.restore(_unprefixed(_OPTIMIZER, tensors), metadata["scale"])
        state = RunState(**metadata["run"])
        self._kept = self._epoch_paths(state)
        return state

    def save_if_best(
        self, network: nn.Module, state: RunState, entry: list[Any], keep: int
    ) -> None:
        """Keep this epoch's weights if its entry for `state.best` is among the `keep` best."""
        state.best = sorted([*state.best, entry])[:keep]
        if entry in state.best:
            _write(self._epoch_path(entry[-1]), network.state_dict())

    def average(self, state: RunState) -> tuple[int, Weights]:
        """Return the number of kept epochs that are intact, and their mean weights."""
        sums: Weights = {}
        count = 0
        for *_, epoch in state.best:
            try:
                weights, _ = _read(path := self._epoch_path(epoch))
            except DataError:
                log.warning("%s is missing or damaged, and is left out of the mean.", path)
                continue
            count += 1
            sums = {name: sums.get(name, 0) + value.double() for name, value in weights.items()}
        return count, {name: (sums[name] / count).to(weights[name].dtype) for name in sums}

    def candidates(self, state: RunState, with_best: bool) -> dict[str, Candidate]:
        """Return the kept epochs' mean. The best one alone is optional: often it was just lucky."""
        count, mean = self.average(state)
        named = {f"the mean of the {count} best epochs": Candidate(mean)} if count > 1 else {}
        if state.best and (with_best or count == 1):
            *scores, epoch = state.best[0]
            with contextlib.suppress(DataError):  # `average` has logged it
                named[f"epoch {epoch}"] = Candidate(_read(self._epoch_path(epoch))[0], scores)
        return named

    def _epoch_paths(self, state: RunState) -> set[Path]:
        return {self._epoch_path(epoch) for *_, epoch in state.best}

    def _epoch_path(self, epoch: int) -> Path:
        return self._folder / f"epoch-{epoch:04}.safetensors"


def _write(path: Path, tensors: Weights, state: str = "") -> None:
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_tensors(path, on_cpu, {"state": state, "xxh3": _checksum(on_cpu, state)})


def _read(path: Path) -> tuple[Weights, str]:
    tensors, notes = read_tensors(path)
    if _checksum(tensors, notes.get("state", "")) != notes.get("xxh3"):
        raise DataError(f"{path} is damaged.")
    return tensors, notes["state"]


def _checksum(tensors: Weights, state: str) -> str:
    digest = xxhash.xxh3_64(state.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _prefixed(prefix: str, tensors: Weights) -> Weights:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _unprefixed(prefix: str, tensors: Weights) -> Weights:
    return {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}
