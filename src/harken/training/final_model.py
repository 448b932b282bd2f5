"""Choosing the weights for a run's model folder, and writing it."""

import functools
import shutil
from collections.abc import Mapping
from pathlib import Path

from harken import files
from harken.models import checksums
from harken.models.description import WEIGHTS_FILE, ModelSpec
from harken.models.folder import CONFIG_FILE, save_spec
from harken.models.network import write_tensors
from harken.recognizer import tuned_weights
from harken.training.adapters import Adapters
from harken.training.checkpoints import Candidate, Checkpoints, Weights
from harken.training.step import TrainingStep
from harken.training.validation import Validation


def best_weights(
    step: TrainingStep,
    validation: Validation,
    checkpoints: Checkpoints,
    last_scores: list[float] | None,
) -> tuple[float, str, Weights]:
    """Of the last weights and the kept epochs: the best one's metric, its name and its weights."""
    config, trainable = step.config, validation.trainable
    last = {name: tensor.clone() for name, tensor in trainable.state_dict().items()}
    kept = functools.partial(checkpoints.candidates, step.state, config.must_improve)
    candidates = {"the last weights": Candidate(last, last_scores)} | step.ranks.from_first(kept)
    best, name = _choose(candidates, validation)
    if config.rank and config.adapter_share < 1:
        scaled = Adapters.scaled(candidates[name].weights, config.adapter_share)
        best, name = _choose(candidates := {name: Candidate(scaled)}, validation)
    trainable.load_state_dict(last)
    return best, name, candidates[name].weights


def _choose(candidates: Mapping[str, Candidate], validation: Validation) -> tuple[float, str]:
    ranking = []
    for name, (weights, scores) in candidates.items():
        if not scores:
            validation.trainable.load_state_dict(weights)
            scores = validation.scores(validation.run())
        ranking.append((scores[0], scores[1], name))
    best, _, name = min(ranking)
    return best, name


def write_model(spec: ModelSpec, weights: Weights, folder: Path) -> None:
    """What the user keeps beside the model stays. What describes the earlier weights goes."""
    (staged := files.partial_beside(folder)).mkdir()
    try:
        save_spec(spec, staged)
        write_tensors(staged / WEIGHTS_FILE, weights)
        checksums.write(staged)
        for name in (checksums.FILE, tuned_weights.FILE):
            (folder / name).unlink(missing_ok=True)
        files.move_into(folder, staged, [checksums.FILE, CONFIG_FILE])
    finally:
        shutil.rmtree(staged, ignore_errors=True)
