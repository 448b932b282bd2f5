"""Scoring weights on the dev set, before training and after each epoch."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import torch

from harken import text
from harken.models.description import ModelSpec
from harken.models.network import Network
from harken.recognizer import Recognizer
from harken.streamdata.audio_stages import Batch
from harken.text.normalisation import describe_rule
from harken.training import data_loading
from harken.training.config import TrainConfig
from harken.training.preparation import Prepared
from harken.training.starting_point import StartingPoint

log = logging.getLogger(__name__)


class Metric(NamedTuple):
    """The key of a validation result for which lower is better, and a template to print it."""

    key: str
    template: str


class Validation(NamedTuple):
    """The means by which a run compares weights.

    Attributes:
        trainable: the module that holds the weights: the network, or only its adapters.
        run: returns the dev results for that module's current weights.
    """

    trainable: torch.nn.Module
    run: Callable[[], dict[str, float]]
    metric: Metric

    def scores(self, results: Mapping[str, float]) -> list[float]:
        """Return the key that ranks weights: the metric, and then the loss."""
        return [results[self.metric.key], results.get("dev_loss", 0)]


def quick_recognizer(spec: ModelSpec, network: Network) -> Recognizer:
    return Recognizer(replace(spec, decode=spec.description.for_validation(spec.decode)), network)


def transcribe_batch(recognizer: Recognizer, batch: Batch) -> list[str]:
    feats = [feat[:n].numpy() for feat, n in zip(batch.feats, batch.feat_lengths, strict=True)]
    return [transcript.text for transcript in recognizer.transcribe_features(feats)]


def initial_wer(start: StartingPoint, data: Prepared, device: torch.device) -> float:
    """Score the initial model with its own tokens and features, and the run's language and task."""
    config, references, hypotheses = data.config, [], []
    recognizer = quick_recognizer(start.for_run(config), start.network.to(device))
    start_config = config.model_copy(update={"features": start.spec.features})
    for batch, texts in data_loading.local_dev_batches(data.dev, start_config, data.tokenizer):
        hypotheses += transcribe_batch(recognizer, batch)
        references += texts
    return dev_wer(references, hypotheses, config.train)


def dev_wer(references: list[str], hypotheses: list[str], train: TrainConfig) -> float:
    return text.score(references, hypotheses, train.normalize, train.replace).wer


def report_gain(before: float, after: float, train: TrainConfig) -> None:
    rule = "" if train.normalize == "auto" else f", {describe_rule(train.normalize, train.replace)}"
    log.info("Dev WER: %.1f %% before, %.1f %% after%s", before, after, rule)
    if after > before:
        log.warning("It got worse. Try more speech, or a lower train.learning_rate.")
