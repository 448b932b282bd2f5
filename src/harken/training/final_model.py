"""Choosing the weights for a run's model folder, and writing it."""

import functools
import shutil
from collections.abc import Mapping
from pathlib import Path

from harken import files
from harken.models import checksums
from harken.models.description import WEIGHTS_FILE, ModelSpec
from harken.models.folder import CONFIG_FILE, save_spec
from harken.models.tensor_files import write_tensors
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
    """Return the metric, name and weights of the best among the last and the kept weights."""
    config, trainable = step.config, validation.trainable
    last = {name: tensor.clone() for name, tensor in trainable.state_dict().items()}
    kept = functools.partial(checkpoints.candidates, step.state, config.must_improve)
    candidates = {"the last weights": Candidate(last, last_scores)} | step.ranks.on_rank_zero(kept)
    best, name = _choose(candidates, validation)
    if config.rank and config.adapter_share < 1:
        scaled = Adapters.scaled(candidates[name].weights, config.adapter_share)
        candidates = {name: Candidate(scaled)}
        best, name = _choose(candidates, validation)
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
    """Replace the model in `folder`. The user's files stay, but stale tuned weights do not."""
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
