"""The stages and loaders through which a run reads its utterances."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from harken import streamdata
from harken.corpus import Tally
from harken.errors import UtteranceError
from harken.features.front_end import FrontEnd
from harken.shards.index import Entry
from harken.streamdata import ShardLoader
from harken.streamdata.audio_stages import Batch, waveform
from harken.streamdata.stage import Sample, Stage, sample_random
from harken.streamdata.workers import run_stages
from harken.text import Tokenizer
from harken.training import frame_labels, targets
from harken.training.acceleration import choose_workers
from harken.training.config import Config
from harken.training.corpora import Split, Texts, text_key
from harken.training.ranks import Ranks

# Enough for means and variances that are right to three digits.
_NORMALISATION_UTTERANCES = 2000
_MAX_TIME_MASK_SHARE = 0.2


def feature_frames(entry: Entry, config: Config) -> int:
    if not config.features.takes_audio:
        return round(entry.duration * entry.sample_rate)
    return config.features.frames(round(entry.duration * config.features.sample_frequency))


def check_entry(entry: Entry, config: Config) -> bool:
    """Make the checks that do not depend on the units or the network."""
    targets.texts_of(entry, config.model)
    if config.features.takes_audio:  # the size of stored features may still be left to the data
        config.features.check_source(entry.feature_size, entry.sample_rate)
    if entry.duration > config.data.max_seconds:
        raise UtteranceError(
            "too long",
            f"it lasts {entry.duration:.1f} s. Cut the corpus with `harken segment`, or raise "
            "data.max_seconds.",
        )
    return True


@streamdata.pipelinefilter
def _with_texts(source: Iterable[Sample], texts: Texts) -> Iterator[Sample]:
    for sample in source:
        yield sample | {"txt": texts.get(text_key(sample["fname"], sample["txt"]), sample["txt"])}


@streamdata.pipelinefilter
def _normalise_stored(source: Iterable[Sample], front_end: FrontEnd) -> Iterator[Sample]:
    for sample in source:
        frames = front_end.from_stored(sample["feat"].numpy(), sample["cmvn"])
        yield sample | {"feat": torch.from_numpy(frames)}


@streamdata.pipelinefilter
def _compute_features(
    source: Iterable[Sample], front_end: FrontEnd, training: bool
) -> Iterator[Sample]:
    for sample in source:
        if training:
            random = functools.partial(sample_random, sample, "dither")
            frames = front_end.compute_for_training(waveform(sample), random)
        else:
            frames = front_end.compute(waveform(sample))
        yield sample | {"feat": torch.from_numpy(frames)}


def _feature_stages(config: Config, training: bool) -> list[Stage]:
    """Return the stages that make `feat`. Stored features have no audio to perturb."""
    features, augment = config.features, config.augment
    if not features.takes_audio:
        return [_normalise_stored(features)]
    rate = round(features.sample_frequency)
    compute = _compute_features(features, training)
    if not training:
        return [streamdata.audio_resample(rate), compute]
    stages: list[Stage] = [streamdata.audio_speed_perturb(augment.speeds, rate)]
    if augment.rooms:
        stages.append(streamdata.audio_reverberate(augment.rooms, augment.room_probability))
    if augment.noises:
        noise = augment.noises, augment.noise_snr_db, augment.noise_probability
        stages.append(streamdata.audio_add_noise(*noise))
    return [*stages, streamdata.audio_gain(augment.gain_db), compute]


def validation_stages(config: Config, tokenizer: Tokenizer) -> list[Stage]:
    return [*_feature_stages(config, training=False), targets.label(config.model, tokenizer)]


def training_stages(config: Config, tokenizer: Tokenizer) -> list[Stage]:
    augment = config.augment
    mask_rate = augment.time_masks_per_second * config.features.frame_shift / 1000
    return [
        *_feature_stages(config, training=True),
        streamdata.audio_stretch(augment.stretch),
        streamdata.audio_colour(augment.colour_db),
        targets.label(config.model, tokenizer),
        streamdata.audio_spec_aug(
            max_w=augment.time_warp_frames,
            max_f=augment.frequency_mask_bins,
            num_f_mask=augment.frequency_masks,
            max_t=augment.time_mask_frames,
            num_t_mask=augment.time_masks or 0,
            t_masks_per_frame=mask_rate if augment.time_masks is None else None,
            max_t_share=_MAX_TIME_MASK_SHARE,
        ),
    ]


def loaders(
    config: Config, tokenizer: Tokenizer, train: Split, dev: Split, ranks: Ranks
) -> tuple[ShardLoader, ShardLoader]:
    """Return the training loader, and a dev loader that also yields the transcripts."""
    data = config.data
    auto_workers = choose_workers(ranks.device, ranks.local_world_size)
    loader = functools.partial(
        ShardLoader,
        batch_seconds=data.batch_seconds,
        batch_utterances=data.batch_utterances,
        window_shards=data.window_shards,
        seed=config.train.seed,
        max_skipped=1,  # the trainer checks the sum over all ranks
        rank=ranks.rank,
        world_size=ranks.world_size,
        workers=auto_workers if data.workers == "auto" else data.workers,
    )
    training, validation = training_stages(config, tokenizer), validation_stages(config, tokenizer)
    collate = targets.padding()
    if data.alignments:
        alignments = frame_labels.Alignments(Path(data.alignments))
        # The alignments are valid only at the original speed.
        steady = config.changed({"augment": {"speeds": [1], "stretch": 0, "time_warp_frames": 0}})
        training = [*training_stages(steady, tokenizer), frame_labels.label(alignments, True)]
        validation.append(frame_labels.label(alignments, False))
        collate = frame_labels.chunks(data.chunk_frames)
    training.insert(0, _with_texts(train.texts))
    validation.insert(0, _with_texts(dev.texts))
    return (
        loader(train.corpora, training, collate=collate, weights=data.weights),
        loader(dev.corpora, validation, collate=targets.padding_with_texts(), shuffle=False),
    )


def local_dev_batches(
    dev: Split, config: Config, tokenizer: Tokenizer
) -> Iterator[tuple[Batch, list[str]]]:
    """Yield the whole dev set on this rank alone, with its transcripts."""
    loader = ShardLoader(
        dev.corpora,
        [_with_texts(dev.texts), *validation_stages(config, tokenizer)],
        collate=targets.padding_with_texts(),
        batch_seconds=config.data.batch_seconds,
        shuffle=False,
        rank=0,
        world_size=1,
        max_skipped=config.data.max_skipped,
    )
    return filter(None, loader)


def sample_features(
    train: Split, config: Config, tokenizer: Tokenizer, count: int = _NORMALISATION_UTTERANCES
) -> Iterator[np.ndarray]:
    """Yield the features of about `count` training utterances, without augmentation."""
    stages, tally = validation_stages(config, tokenizer), Tally()
    for item in train.sample(count):
        for sample in run_stages(item, stages, None, tally):
            yield sample["feat"].numpy()
    tally.check(train.name, config.data.max_skipped, "data.max_skipped")


def sample_audio(train: Split, rate: int, count: int) -> Iterator[np.ndarray]:
    """Yield the (samples,) of about `count` utterances. Training reports the unreadable ones."""
    for item in train.sample(count):
        yield from map(waveform, run_stages(item, [streamdata.audio_resample(rate)], None, Tally()))
