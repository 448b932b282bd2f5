"""What `auto` means: units, rates and schedule, chosen from the training set."""

import logging
import math
import statistics

from harken.settings import flatten
from harken.text import Tokenizer
from harken.text.vocabulary import build_tokenizer, choose_units, count_words
from harken.training.config import Config, Recipe
from harken.training.corpora import Split
from harken.training.input_path import feature_frames

log = logging.getLogger(__name__)

_EXAMPLES = 5000
_NARROWBAND, _WIDEBAND = 8000, 16000
_BATCHES_PER_EPOCH, _SHORTEST_BATCH_SECONDS, _LONGEST_BATCH_SECONDS = 75, 4, 120
# An epoch's work is counted in encoder frames; reading and subsampling cost the same at any rate.
_WORK_FRAMES, _FIXED_FRAMES_PER_SECOND = 5_000_000, 10
_FEWEST_EPOCHS, _MOST_EPOCHS = 10, 100
_WARMUP_SHARE = 0.08


def choose(recipe: Recipe, train: Split) -> tuple[Config, Tokenizer]:
    """Fill the recipe's `auto` keys, and build the tokenizer."""
    entries = [entry for _, entry in train.sample(_EXAMPLES)]
    seconds = train.seconds(recipe.config.data.weights)
    usual_rate = statistics.median(entry.sample_rate for entry in entries)
    words = count_words(entry.text for entry in train.entries())
    typical_seconds = statistics.median(entry.duration for entry in entries)
    batch_seconds = max(seconds / _BATCHES_PER_EPOCH, 2 * typical_seconds, _SHORTEST_BATCH_SECONDS)
    config = recipe.fill(
        recipe.config,
        {
            "features.sample_frequency": _WIDEBAND if usual_rate > _NARROWBAND else _NARROWBAND,
            "data.units": choose_units(words),
            "data.batch_seconds": round(min(batch_seconds, _LONGEST_BATCH_SECONDS)),
        },
    )

    tokenizer = build_tokenizer(words, config.data.units, config.data.pieces)
    examples = [(feature_frames(entry, config), tokenizer.encode(entry.text)) for entry in entries]
    config = recipe.fill(config, flatten({"model": config.model.choose(examples)}))

    frames = sum(config.model.output_frames(frames) for frames, _ in examples)
    frame_rate = max(0, frames) / sum(entry.duration for entry in entries)
    epochs = round(_WORK_FRAMES / (seconds * (frame_rate + _FIXED_FRAMES_PER_SECOND)))
    config = recipe.fill(config, {"train.epochs": min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS)})
    batches = math.ceil(seconds / config.data.batch_seconds / config.train.accumulate)
    warmup = round(_WARMUP_SHARE * batches * config.train.epochs)
    config = recipe.fill(config, {"train.warmup_steps": warmup})

    chosen = Recipe(config).requested()
    if recipe.automatic:
        log.info(
            "From the data: %s",
            " ".join(f"{key}={chosen[key]}".removesuffix(".0") for key in sorted(recipe.automatic)),
        )
    return config, tokenizer
