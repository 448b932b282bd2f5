"""Transcribing the dev set: after each epoch, and with the model that a run starts from."""

import logging
from dataclasses import replace

import torch

from harken import text
from harken.models.folder import ModelSpec
from harken.models.network import Network
from harken.recognizer import Recognizer
from harken.streamdata.audio_stages import Batch
from harken.text.normalisation import IGNORED, Normalization
from harken.training import input_path
from harken.training.preparation import Prepared
from harken.training.starting_point import StartingPoint

log = logging.getLogger(__name__)


def quick_recognizer(spec: ModelSpec, network: Network) -> Recognizer:
    return Recognizer(replace(spec, decode=spec.description.for_validation(spec.decode)), network)


def transcribe_batch(recognizer: Recognizer, batch: Batch) -> list[str]:
    feats = [feat[:n].numpy() for feat, n in zip(batch.feats, batch.feat_lengths, strict=True)]
    return [transcript.text for transcript in recognizer.transcribe_features(feats)]


def wer_before(start: StartingPoint, data: Prepared, device: torch.device) -> float:
    """With the model's own tokens and features, and the run's language and task."""
    config, references, hypotheses = data.config, [], []
    decode = start.spec.decode.changed(config.decode.model_dump(include={"language", "task"}))
    recognizer = quick_recognizer(replace(start.spec, decode=decode), start.network.to(device))
    own = config.model_copy(update={"features": start.spec.features})
    for batch, texts in input_path.plain_batches(data.dev, own, data.tokenizer):
        hypotheses += transcribe_batch(recognizer, batch)
        references += texts
    wer = text.score(references, hypotheses, config.train.normalize).wer
    log.info("Before training: dev WER %.1f %%", wer)
    return wer


def report_gain(before: float, after: float, rule: Normalization) -> None:
    ignoring = f", ignoring {IGNORED[rule]}" if rule in IGNORED else ""
    log.info("Dev WER: %.1f %% before, %.1f %% after%s", before, after, ignoring)
    if after > before:
        log.warning("It got worse. Try more speech, or a lower train.learning_rate.")
