"""From samples and text to a padded batch. Each stage keeps the keys that it does not change."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from harken import audio, features
from harken.collate import collate_frames, collate_tokens
from harken.errors import UtteranceError
from harken.streamdata.pipeline import Sample, pipelinefilter, sample_random
from harken.text.tokenizer import UNKNOWN, Splitter, Tokenizer

LABEL_PADDING = -1


class Batch(NamedTuple):
    """Longest first."""

    ids: list[str]
    feats: Tensor  # (batch, time, bins), padded with 0
    feat_lengths: Tensor  # (batch,)
    labels: Tensor  # (batch, tokens), padded with -1
    label_lengths: Tensor  # (batch,)


def waveform(sample: Sample) -> np.ndarray:
    """A view of the (1, samples) `wav` as (samples,)."""
    return np.asarray(sample["wav"]).reshape(-1)


def with_waveform(sample: Sample, samples: np.ndarray) -> Sample:
    return sample | {"wav": torch.from_numpy(samples[None])}


def longest_first(samples: Iterable[Sample]) -> list[Sample]:
    return sorted(samples, key=lambda sample: len(sample["feat"]), reverse=True)


@pipelinefilter
def audio_tokenize(
    source: Iterable[Sample],
    symbol_table: Tokenizer | Mapping[str, int],
    bpe_model: str | Path | None = None,
    non_lang_syms: Iterable[str] | None = None,
    split_with_space: bool = False,
) -> Iterator[Sample]:
    """`txt` to `tokens` and their ids, `label`. The `non_lang_syms` stay whole.

    With a plain table, the units are the pieces of `bpe_model`, words, or else characters.
    """
    if isinstance(symbol_table, Tokenizer):
        split, table = symbol_table.split, symbol_table.ids
    else:
        pieces = Path(bpe_model).read_bytes() if bpe_model else None
        split, table = Splitter(split_with_space, pieces), symbol_table
    whole = "|".join(map(re.escape, sorted(non_lang_syms or (), key=len, reverse=True)))
    for sample in source:
        tokens: list[str] = []
        parts = re.split(f"({whole})", sample["txt"]) if whole else [sample["txt"]]
        for index, part in enumerate(parts):
            tokens += [part] if index % 2 else split(part)
        label = [table.get(token, table.get(UNKNOWN)) for token in tokens]
        if None in label:
            detail = f"{tokens[label.index(None)]!r} is not in the table. Add it, or {UNKNOWN}."
            raise UtteranceError("unknown token", detail, sample.get("fname"))
        yield sample | {"tokens": tokens, "label": label}


@pipelinefilter
def audio_resample(source: Iterable[Sample], resample_rate: int = 16000) -> Iterator[Sample]:
    for sample in source:
        if sample["sample_rate"] != resample_rate:
            resampled = audio.resample(waveform(sample), sample["sample_rate"], resample_rate)
            sample = with_waveform(sample, resampled) | {"sample_rate": resample_rate}
        yield sample


@pipelinefilter
def audio_compute_fbank(
    source: Iterable[Sample],
    num_mel_bins: int = 80,
    frame_length: float = 25,
    frame_shift: float = 10,
    dither: float = 0.0,
    **options: Any,
) -> Iterator[Sample]:
    """`wav` to `feat`, (time, bins). `options` are the others of `harken.features.fbank`."""
    for sample in source:
        feat = features.fbank(
            waveform(sample),
            sample["sample_rate"],
            num_mel_bins=num_mel_bins,
            frame_length=frame_length,
            frame_shift=frame_shift,
            dither=dither,
            seed=sample_random(sample, "dither") if dither else None,
            **options,
        )
        yield sample | {"feat": torch.from_numpy(feat)}


@pipelinefilter
def audio_padding(source: Iterable[list[Sample]]) -> Iterator[Batch]:
    """Each list of samples to a `Batch`."""
    for unsorted in source:
        samples = longest_first(unsorted)
        feats = [torch.as_tensor(sample["feat"]) for sample in samples]
        labels = [torch.as_tensor(sample["label"], dtype=torch.int64) for sample in samples]
        yield Batch(
            [sample["fname"] for sample in samples],
            collate_frames(feats),
            torch.tensor([len(feat) for feat in feats]),
            collate_tokens(labels, LABEL_PADDING),
            torch.tensor([len(label) for label in labels]),
        )
