"""Choosing the weights for a run's model folder, and writing it."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from harken import files
from harken.models.folder import WEIGHTS_FILE, ModelSpec
from harken.models.network import Network, write_tensors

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
        with files.atomic_folder(folder) as temporary:
            spec.save(temporary)
            write_tensors(temporary / WEIGHTS_FILE, candidates[name])
        log.info("Wrote %s from %s: %s", folder, name, measure.shown.format(best))
    return best
