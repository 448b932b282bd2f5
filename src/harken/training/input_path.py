"""The stages that a run's utterances pass through."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from harken import streamdata
from harken.corpus import Tally
from harken.errors import UtteranceError
from harken.models.description import Description
from harken.shards.index import Entry
from harken.streamdata import ShardLoader
from harken.streamdata.audio_stages import Batch, longest_first
from harken.streamdata.seeds import Sample
from harken.streamdata.stage import Stage
from harken.streamdata.workers import run_stages
from harken.text import Tokenizer
from harken.training.config import Config
from harken.training.corpora import Split
from harken.training.threads import choose_workers

# Enough for means and variances that are right to three digits.
_NORMALISATION_UTTERANCES = 2000
_LONGEST_TIME_MASK_SHARE = 0.2


def feature_frames(entry: Entry, config: Config) -> int:
    return config.features.frames(round(entry.duration * config.features.sample_frequency))


def check_fit(model: Description, frames: int, labels: Sequence[int]) -> None:
    """Refuse labels that the frames cannot hold, since their loss would be infinite."""
    available, needed = max(0, model.output_frames(frames)), model.frames_needed(labels)
    if available < needed:
        raise UtteranceError(
            "transcript too long",
            f"its {len(labels)} tokens need {needed} frames and its audio gives {available}. "
            "Check that they belong together, or use larger data.units or less subsampling.",
        )


def check_length(entry: Entry, config: Config) -> bool:
    if entry.duration > config.data.max_seconds:
        raise UtteranceError(
            "too long",
            f"it lasts {entry.duration:.1f} s. Cut it into segments, or raise data.max_seconds.",
        )
    return True


@streamdata.pipelinefilter
def _require_fit(source: Iterable[Sample], model: Description) -> Iterator[Sample]:
    for sample in source:
        try:
            check_fit(model, len(sample["feat"]), sample["label"])
        except UtteranceError as error:
            raise UtteranceError("transcript too long once sped up", error.detail) from None
        yield sample


def _features(config: Config, dither: float) -> Stage:
    return streamdata.audio_compute_fbank(
        **config.features.changed({"dither": dither}).model_dump()
    )


def validation_stages(config: Config, tokenizer: Tokenizer) -> list[Stage]:
    return [
        streamdata.audio_tokenize(tokenizer),
        streamdata.audio_resample(round(config.features.sample_frequency)),
        _features(config, dither=0),
        _require_fit(config.model),
    ]


def training_stages(config: Config, tokenizer: Tokenizer) -> list[Stage]:
    augment = config.augment
    surroundings: list[Stage] = []
    if augment.rooms:
        surroundings.append(streamdata.audio_reverberate(augment.rooms, augment.room_probability))
    if augment.noises:
        surroundings.append(
            streamdata.audio_add_noise(
                augment.noises, augment.noise_snr_db, augment.noise_probability
            )
        )
    return [
        streamdata.audio_tokenize(tokenizer),
        streamdata.audio_speed_perturb(augment.speeds, round(config.features.sample_frequency)),
        *surroundings,
        streamdata.audio_gain(augment.gain_db),
        _features(config, config.features.dither),
        streamdata.audio_stretch(augment.stretch),
        streamdata.audio_colour(augment.colour_db),
        _require_fit(config.model),
        streamdata.audio_spec_aug(
            max_w=augment.time_warp_frames,
            max_f=augment.frequency_mask_bins,
            num_f_mask=augment.frequency_masks,
            max_t=augment.time_mask_frames,
            t_masks_per_frame=augment.time_masks_per_second * config.features.frame_shift / 1000,
            max_t_share=_LONGEST_TIME_MASK_SHARE,
        ),
    ]


@streamdata.pipelinefilter
def _padding_with_texts(source: Iterable[list[Sample]]) -> Iterator[tuple[Batch, list[str]]]:
    """Ids need not be unique across corpora, so the references travel with their batch."""
    for samples in source:
        samples = longest_first(samples)
        yield next(streamdata.audio_padding()([samples])), [sample["txt"] for sample in samples]


def loaders(
    config: Config, tokenizer: Tokenizer, train: Split, dev: Split, device: torch.device
) -> tuple[ShardLoader, ShardLoader]:
    """A loader of training batches, and one of dev batches with their transcripts."""
    data = config.data
    loader = functools.partial(
        ShardLoader,
        batch_seconds=data.batch_seconds,
        batch_utterances=data.batch_utterances,
        window_shards=data.window_shards,
        seed=config.train.seed,
        rank=0,
        world_size=1,
        workers=choose_workers(device) if data.workers == "auto" else data.workers,
    )
    validation = validation_stages(config, tokenizer)
    return (
        loader(train.corpora, training_stages(config, tokenizer), weights=data.weights),
        loader(dev.corpora, validation, collate=_padding_with_texts(), shuffle=False),
    )


def normalisation_features(
    train: Split, config: Config, tokenizer: Tokenizer
) -> Iterator[np.ndarray]:
    """Plain features of a sample of the training set."""
    stages, found = validation_stages(config, tokenizer), Tally()
    for item in train.sample(_NORMALISATION_UTTERANCES):
        for sample in run_stages(item, stages, None, found):
            yield sample["feat"].numpy()
    found.check(train.name, config.data.max_skipped, "data.max_skipped")
