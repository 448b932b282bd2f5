"""Choosing the `auto` settings, such as units, rates and schedule, from the training set."""

import logging
import math
import statistics
from typing import Any

from harken.models.description import TrainingInputs
from harken.segment import silero
from harken.segment.voice_activity import VoiceDetector
from harken.settings import flatten
from harken.text import Tokenizer
from harken.text.vocabulary import build_tokenizer, choose_units, count_words
from harken.training.config import Config, Recipe
from harken.training.corpora import Split
from harken.training.data_loading import feature_frames, sample_audio, sample_features
from harken.training.starting_point import StartingPoint
from harken.training.targets import texts_of

log = logging.getLogger(__name__)

_EXAMPLES = 5000  # utterances whose index entries are examined
_AUDIO_EXAMPLES = 25  # utterances whose audio is read
_NARROWBAND, _WIDEBAND = 8000, 16000
_BATCHES_PER_EPOCH = 75
_MIN_BATCH_SECONDS, _MAX_BATCH_SECONDS = 4, 120
# An epoch's work is counted in encoder frames; reading and subsampling cost the same at any rate.
_WORK_FRAMES, _FIXED_FRAMES_PER_SECOND = 5_000_000, 10
_MIN_EPOCHS, _MAX_EPOCHS = 10, 100
_WARMUP_SHARE = 0.08
_MIN_PIECE_SECONDS = 2
_MIN_DETECTED_SHARE = 0.8


def choose(
    recipe: Recipe,
    train: Split,
    sources: TrainingInputs,
    start: StartingPoint | None = None,
    world_size: int = 1,
) -> tuple[Config, Tokenizer]:
    """Fill the recipe's `auto` keys and build the tokenizer. The settings of `start` prevail."""
    inherited = start.settings() if start else {}

    def fill(config: Config, choices: dict[str, Any]) -> Config:
        return recipe.fill(config, {key: inherited.get(key, choices[key]) for key in choices})

    entries = [entry for _, entry in train.sample(_EXAMPLES)]
    seconds = train.seconds(recipe.config.data.weights)
    median_rate = statistics.median(entry.sample_rate for entry in entries)
    words = count_words(sources.texts())
    durations = [entry.duration for entry in entries]
    median_seconds = statistics.median(durations)
    long_seconds = sorted(durations)[int(0.95 * len(entries))]
    batch_seconds = max(seconds / _BATCHES_PER_EPOCH, 2 * median_seconds, _MIN_BATCH_SECONDS)
    choices = {
        "features.sample_frequency": _WIDEBAND if median_rate > _NARROWBAND else _NARROWBAND,
        "features.size": statistics.mode(entry.feature_size for entry in entries) or 80,
        "features.frame_shift": 1000 / median_rate if entries[0].feature_size else 10,
        "decode.piece_seconds": max(_MIN_PIECE_SECONDS, math.ceil(min(long_seconds, 60))),
        "data.units": choose_units(words),
        "data.batch_seconds": round(min(batch_seconds, _MAX_BATCH_SECONDS)),
    }
    config = fill(recipe.config, choices)

    tokenizer = config.model.make_tokenizer(sources) or (
        start.tokenizer(words, any(" " in text for text in sources.texts()))
        if start and start.is_full_model
        else build_tokenizer(words, config.data.units, config.data.pieces)
    )
    if "decode.vad" in recipe.automatic:
        config = fill(config, {"decode.vad": _vad_finds_speech(train, config)})
    if start and "decode.language" in recipe.automatic:
        start_config = config.model_copy(update={"features": start.spec.features})
        features = sample_features(train, start_config, tokenizer, _AUDIO_EXAMPLES)
        config = fill(config, start.network.choose_settings(features))
    examples = []
    for entry in entries:
        labels = max(map(tokenizer.encode, texts_of(entry, config.model)), key=len)
        examples.append((feature_frames(entry, config), labels))
    config = fill(config, flatten({"model": config.model.choose_settings(examples)}))

    frames = sum(config.model.output_frames(frames) for frames, _ in examples)
    frame_rate = max(0, frames) / sum(durations)
    epochs = round(_WORK_FRAMES / (seconds * (frame_rate + _FIXED_FRAMES_PER_SECOND)))
    config = fill(config, {"train.epochs": min(max(epochs, _MIN_EPOCHS), _MAX_EPOCHS)})
    batches = math.ceil(seconds / config.data.batch_seconds / config.train.accumulate / world_size)
    warmup = round(_WARMUP_SHARE * batches * config.train.epochs)
    config = fill(config, {"train.warmup_steps": warmup})

    if start:
        start.check(config)
    if recipe.automatic:
        chosen = Recipe(config).requested()
        pairs = (f"{key}={chosen[key]}".removesuffix(".0") for key in sorted(recipe.automatic))
        log.info("From the data: %s", " ".join(pairs))
    return config, tokenizer


def _vad_finds_speech(train: Split, config: Config) -> bool:
    """Check that the corpus is not of something that the detector ignores, such as singing."""
    if not config.features.takes_audio:
        return True
    clips = sample_audio(train, silero.RATE, _AUDIO_EXAMPLES)
    detected = [bool(VoiceDetector(silero.RATE).accept(clip, is_last=True)) for clip in clips]
    return sum(detected) >= _MIN_DETECTED_SHARE * len(detected)
