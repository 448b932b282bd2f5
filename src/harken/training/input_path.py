"""The stages that a run's utterances pass through."""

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
from harken.streamdata.seeds import Sample, sample_random
from harken.streamdata.stage import Stage
from harken.streamdata.workers import run_stages
from harken.text import Tokenizer
from harken.training import frame_labels, targets
from harken.training.config import Config
from harken.training.corpora import Split, Texts, text_key
from harken.training.ranks import Ranks
from harken.training.threads import choose_workers

# Enough for means and variances that are right to three digits.
_NORMALISATION_UTTERANCES = 2000
_LONGEST_TIME_MASK_SHARE = 0.2


def feature_frames(entry: Entry, config: Config) -> int:
    if not config.features.takes_audio:
        return round(entry.duration * entry.sample_rate)
    return config.features.frames(round(entry.duration * config.features.sample_frequency))


def check_entry(entry: Entry, config: Config) -> bool:
    """What can be told before the units and the network are chosen."""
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
def _normalise(source: Iterable[Sample], front_end: FrontEnd) -> Iterator[Sample]:
    for sample in source:
        frames = front_end.from_stored(sample["feat"].numpy(), sample["cmvn"])
        yield sample | {"feat": torch.from_numpy(frames)}


@streamdata.pipelinefilter
def _compute(source: Iterable[Sample], front_end: FrontEnd, training: bool) -> Iterator[Sample]:
    for sample in source:
        if training:
            random = functools.partial(sample_random, sample, "dither")
            frames = front_end.compute_for_training(waveform(sample), random)
        else:
            frames = front_end.compute(waveform(sample))
        yield sample | {"feat": torch.from_numpy(frames)}


def _feature_stages(config: Config, training: bool) -> list[Stage]:
    """Stored features have no audio to perturb."""
    features, augment = config.features, config.augment
    if not features.takes_audio:
        return [_normalise(features)]
    rate, computing = round(features.sample_frequency), _compute(features, training)
    if not training:
        return [streamdata.audio_resample(rate), computing]
    stages: list[Stage] = [streamdata.audio_speed_perturb(augment.speeds, rate)]
    if augment.rooms:
        stages.append(streamdata.audio_reverberate(augment.rooms, augment.room_probability))
    if augment.noises:
        noise = augment.noises, augment.noise_snr_db, augment.noise_probability
        stages.append(streamdata.audio_add_noise(*noise))
    return [*stages, streamdata.audio_gain(augment.gain_db), computing]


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
            max_t_share=_LONGEST_TIME_MASK_SHARE,
        ),
    ]


def loaders(
    config: Config, tokenizer: Tokenizer, train: Split, dev: Split, ranks: Ranks
) -> tuple[ShardLoader, ShardLoader]:
    """A loader of training batches, and one of dev batches with their transcripts."""
    data = config.data
    loader = functools.partial(
        ShardLoader,
        batch_seconds=data.batch_seconds,
        batch_utterances=data.batch_utterances,
        window_shards=data.window_shards,
        seed=config.train.seed,
        max_skipped=1,  # the trainer checks the sum over all ranks
        rank=ranks.number,
        world_size=ranks.total,
        workers=choose_workers(ranks.device, ranks.on_this_machine)
        if data.workers == "auto"
        else data.workers,
    )
    training, validation = training_stages(config, tokenizer), validation_stages(config, tokenizer)
    collate = targets.padding()
    if data.alignments:
        alignments = frame_labels.Alignments(Path(data.alignments))
        # The labels hold only at the recording's own pace.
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


def plain_batches(
    dev: Split, config: Config, tokenizer: Tokenizer
) -> Iterator[tuple[Batch, list[str]]]:
    """All of the dev set on this rank alone, with its transcripts."""
    stages, collate = validation_stages(config, tokenizer), targets.padding_with_texts()
    seconds = config.data.batch_seconds
    return filter(
        None,
        ShardLoader(
            dev.corpora,
            [_with_texts(dev.texts), *stages],
            collate=collate,
            batch_seconds=seconds,
            shuffle=False,
            rank=0,
            world_size=1,
            workers=0,
            max_skipped=config.data.max_skipped,
        ),
    )


def plain_features(
    train: Split, config: Config, tokenizer: Tokenizer, count: int = _NORMALISATION_UTTERANCES
) -> Iterator[np.ndarray]:
    """Of a sample of the training set, without augmentation."""
    stages, found = validation_stages(config, tokenizer), Tally()
    for item in train.sample(count):
        for sample in run_stages(item, stages, None, found):
            yield sample["feat"].numpy()
    found.check(train.name, config.data.max_skipped, "data.max_skipped")


def plain_audio(train: Split, rate: int, count: int) -> Iterator[np.ndarray]:
    """Likewise its (samples,). What cannot be read is left for training to report."""
    for item in train.sample(count):
        yield from map(waveform, run_stages(item, [streamdata.audio_resample(rate)], None, Tally()))
