"""What `auto` means: units, rates and schedule, chosen from the training set."""

import logging
import math
import statistics
from typing import Any

from harken.models.description import Sources
from harken.segment import silero
from harken.segment.voice_activity import VoiceDetector
from harken.settings import flatten
from harken.text import Tokenizer
from harken.text.vocabulary import build_tokenizer, choose_units, count_words
from harken.training.config import Config, Recipe
from harken.training.corpora import Split
from harken.training.input_path import feature_frames, plain_audio, plain_features
from harken.training.starting_point import StartingPoint
from harken.training.targets import texts_of

log = logging.getLogger(__name__)

_EXAMPLES, _UTTERANCES_TO_HEAR = 5000, 25
_NARROWBAND, _WIDEBAND = 8000, 16000
_BATCHES_PER_EPOCH, _SHORTEST_BATCH_SECONDS, _LONGEST_BATCH_SECONDS = 75, 4, 120
# An epoch's work is counted in encoder frames; reading and subsampling cost the same at any rate.
_WORK_FRAMES, _FIXED_FRAMES_PER_SECOND = 5_000_000, 10
_FEWEST_EPOCHS, _MOST_EPOCHS = 10, 100
_WARMUP_SHARE = 0.08
_SHORTEST_PIECE_SECONDS = 2
_SHARE_DETECTED = 0.8


def choose(
    recipe: Recipe,
    train: Split,
    sources: Sources,
    start: StartingPoint | None = None,
    ranks: int = 1,
) -> tuple[Config, Tokenizer]:
    """Fill the recipe's `auto` keys, and build the tokenizer. `start` has the last word."""
    given = start.settings() if start else {}

    def fill(config: Config, choices: dict[str, Any]) -> Config:
        return recipe.fill(config, {key: given.get(key, choices[key]) for key in choices})

    texts = sources.texts
    entries = [entry for _, entry in train.sample(_EXAMPLES)]
    seconds = train.seconds(recipe.config.data.weights)
    usual_rate = statistics.median(entry.sample_rate for entry in entries)
    words = count_words(texts())
    typical_seconds = statistics.median(entry.duration for entry in entries)
    long_seconds = sorted(entry.duration for entry in entries)[int(0.95 * len(entries))]
    batch_seconds = max(seconds / _BATCHES_PER_EPOCH, 2 * typical_seconds, _SHORTEST_BATCH_SECONDS)
    config = fill(
        recipe.config,
        {
            "features.sample_frequency": _WIDEBAND if usual_rate > _NARROWBAND else _NARROWBAND,
            "features.size": statistics.mode(entry.feature_size for entry in entries) or 80,
            "features.frame_shift": 1000 / usual_rate if entries[0].feature_size else 10,
            "decode.piece_seconds": max(_SHORTEST_PIECE_SECONDS, math.ceil(min(long_seconds, 60))),
            "data.units": choose_units(words),
            "data.batch_seconds": round(min(batch_seconds, _LONGEST_BATCH_SECONDS)),
        },
    )

    tokenizer = config.model.make_tokenizer(sources) or (
        start.tokenizer(words, any(" " in text for text in texts()))
        if start and start.is_whole
        else build_tokenizer(words, config.data.units, config.data.pieces)
    )
    if "decode.vad" in recipe.automatic:
        config = fill(config, {"decode.vad": _detector_hears(train, config)})
    if start and "decode.language" in recipe.automatic:
        own = config.model_copy(update={"features": start.spec.features})
        heard = plain_features(train, own, tokenizer, _UTTERANCES_TO_HEAR)
        config = fill(config, start.network.choose(heard))
    examples = [
        (
            feature_frames(entry, config),
            max(map(tokenizer.encode, texts_of(entry, config.model)), key=len),
        )
        for entry in entries
    ]
    config = fill(config, flatten({"model": config.model.choose(examples)}))

    frames = sum(config.model.output_frames(frames) for frames, _ in examples)
    frame_rate = max(0, frames) / sum(entry.duration for entry in entries)
    epochs = round(_WORK_FRAMES / (seconds * (frame_rate + _FIXED_FRAMES_PER_SECOND)))
    config = fill(config, {"train.epochs": min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS)})
    batches = math.ceil(seconds / config.data.batch_seconds / config.train.accumulate / ranks)
    warmup = round(_WARMUP_SHARE * batches * config.train.epochs)
    config = fill(config, {"train.warmup_steps": warmup})

    if start:
        start.check(config)
    chosen = Recipe(config).requested()
    if recipe.automatic:
        log.info(
            "From the data: %s",
            " ".join(f"{key}={chosen[key]}".removesuffix(".0") for key in sorted(recipe.automatic)),
        )
    return config, tokenizer


def _detector_hears(train: Split, config: Config) -> bool:
    """A model may be for sounds that the detector does not take for speech, such as singing."""
    if not config.features.takes_audio:
        return True
    clips = plain_audio(train, silero.RATE, _UTTERANCES_TO_HEAR)
    heard = [bool(VoiceDetector(silero.RATE).accept(clip, is_last=True)) for clip in clips]
    return sum(heard) >= _SHARE_DETECTED * len(heard)
