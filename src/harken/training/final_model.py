"""Choosing the weights for a run's model folder, and writing it."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from harken import files
from harken.models import checksums
from harken.models.folder import CONFIG_FILE, WEIGHTS_FILE, ModelSpec
from harken.models.network import write_tensors
from harken.recognizer import tuned_weights

Weights = dict[str, Tensor]


class Measure(NamedTuple):
    """A result of validation in which less is better, and how to print it."""

    key: str
    shown: str


class Candidate(NamedTuple):
    """`scores` are its measure and its dev loss, if it has been validated already."""

    weights: Weights
    scores: Sequence[float] | None = None


def choose_best(
    learner: nn.Module,
    candidates: Mapping[str, Candidate],
    validate: Callable[[], Mapping[str, float]],
    measure: Measure,
) -> tuple[float, str]:
    """The one that does best on the dev set, by its measure and its name."""
    results = []
    for name, (weights, scores) in candidates.items():
        if not scores:
            learner.load_state_dict(weights)
            found = validate()
            scores = found[measure.key], found.get("dev_loss", 0)
        results.append((scores[0], scores[1], name))
    best, _, name = min(results)
    return best, name


def write_model(spec: ModelSpec, weights: Weights, folder: Path) -> None:
    """What the user keeps beside the model stays. What describes the earlier weights goes."""
    (staged := files.partial_beside(folder)).mkdir()
    try:
        spec.save(staged)
        write_tensors(staged / WEIGHTS_FILE, weights)
        checksums.write(staged)
        for name in (checksums.FILE, tuned_weights.FILE):
            (folder / name).unlink(missing_ok=True)
        files.move_into(folder, staged, [checksums.FILE, CONFIG_FILE])
    finally:
        shutil.rmtree(staged, ignore_errors=True)
