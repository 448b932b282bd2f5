"""Choosing the weights for a run's model folder, and writing it."""

import logging
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from harken import files
from harken.models import checksums
from harken.models.folder import CONFIG_FILE, WEIGHTS_FILE, ModelSpec
from harken.models.network import Network, write_tensors
from harken.recognizer import tuned_weights

log = logging.getLogger(__name__)

Weights = dict[str, Tensor]


class Measure(NamedTuple):
    """A result of validation in which less is better, and how to print it."""

    key: str
    shown: str


def write_best(
    network: Network,
    spec: ModelSpec,
    others: Mapping[str, Weights],
    validate: Callable[[], Mapping[str, float]],
    measure: Measure,
    folder: Path | None,
) -> float:
    """Of the network's weights and the named `others`, those that do best on the dev set.

    Every rank helps to validate, and only the one that is given a `folder` writes. All get
    the measure.
    """
    last = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    candidates, results = {"the last weights": last, **others}, []
    for name, weights in candidates.items():
        network.load_state_dict(weights)
        scores = validate()
        results.append((scores[measure.key], scores.get("dev_loss", 0), name))
    network.load_state_dict(last)
    best, _, name = min(results)
    if folder:
        _write(spec, candidates[name], folder)
        log.info("Wrote %s from %s: %s", folder, name, measure.shown.format(best))
    return best


def _write(spec: ModelSpec, weights: Weights, folder: Path) -> None:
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
