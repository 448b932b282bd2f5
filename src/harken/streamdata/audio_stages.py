"""From samples and text to a padded batch. Each stage keeps the keys that it does not change."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from harken import audio, features, files
from harken.collate import collate_frames, collate_tokens
from harken.errors import ConfigError, DataError, UtteranceError
from harken.streamdata.handlers import (
    Handler,
    apply_to_each,
    ignore_and_continue,
    reraise_exception,
)
from harken.streamdata.seeds import Sample, sample_random
from harken.streamdata.stage import pipelinefilter
from harken.text.tokenizer import UNKNOWN, Splitter, Tokenizer

LABEL_PADDING = -1
_LEAST_VARIANCE = 1e-20


class Batch(NamedTuple):
    """Longest first."""

    ids: list[str]
    feats: Tensor  # (batch, time, bins), padded with 0
    feat_lengths: Tensor  # (batch,)
    labels: Tensor  # (batch, tokens), padded with -1
    label_lengths: Tensor  # (batch,)


def _require(sample: Sample, key: str, reason: str) -> None:
    if key not in sample:
        detail = (
            f"{sample.get('__url__', 'the stream')} has no {key!r} for it, only {list(sample)}."
        )
        raise UtteranceError(reason, detail, sample.get("__key__"))


def waveform(sample: Sample) -> np.ndarray:
    """A view of the (1, samples) `wav` as (samples,)."""
    _require(sample, "wav", "missing audio")
    wav = np.asarray(sample["wav"])
    if wav.ndim > 1 and wav.size != max(wav.shape) and wav.size:
        raise DataError(f"`wav` has the shape {wav.shape}. Mix it, or pick one channel.")
    return wav.reshape(-1)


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
    *,
    handler: Handler = reraise_exception,
) -> Iterator[Sample]:
    """`txt` to `tokens` and their ids, `label`. The `non_lang_syms` stay whole.

    With a plain table, the units are the pieces of `bpe_model`, words, or else characters.
    """
    if isinstance(symbol_table, Tokenizer):
        split, table = symbol_table.split, symbol_table.ids
    else:
        pieces = Path(bpe_model).read_bytes() if bpe_model else None
        split, table = Splitter(split_with_space, pieces), symbol_table
    unknown = table.get(UNKNOWN)
    whole = "|".join(map(re.escape, sorted(non_lang_syms or (), key=len, reverse=True)))

    def tokenize(sample: Sample) -> Sample:
        _require(sample, "txt", "missing transcript")
        tokens: list[str] = []
        parts = re.split(f"({whole})", sample["txt"]) if whole else [sample["txt"]]
        for index, part in enumerate(parts):
            tokens += [part] if index % 2 else split(part)
        label = [table.get(token, unknown) for token in tokens]
        if None in label:
            detail = f"{tokens[label.index(None)]!r} is not in the table. Add it, or {UNKNOWN}."
            raise UtteranceError("unknown token", detail, sample.get("fname"))
        return sample | {"tokens": tokens, "label": label}

    return apply_to_each(source, tokenize, handler)


@pipelinefilter
def audio_data_filter(
    source: Iterable[Sample],
    frame_shift: float = 10,
    max_length: float = 10240,
    min_length: float = 10,
    token_max_length: float = 200,
    token_min_length: float = 1,
    min_output_input_ratio: float = 0.0005,
    max_output_input_ratio: float = 1,
    *,
    handler: Handler = ignore_and_continue,
) -> Iterator[Sample]:
    """Keep samples within inclusive bounds on frames (of `frame_shift` ms), tokens and their ratio.

    The handler is told of each one that is dropped.
    """

    def check(sample: Sample) -> Sample:
        frames = len(waveform(sample)) * 1000 / (sample["sample_rate"] * frame_shift)
        tokens = len(sample["label"])
        for name, low, value, high in (
            ("frames", min_length, frames, max_length),
            ("tokens", token_min_length, tokens, token_max_length),
            (
                "tokens a frame",
                min_output_input_ratio,
                tokens / (frames or 1),
                max_output_input_ratio,
            ),
        ):
            if not low <= value <= high:
                detail = f"it has {value:g} {name}, and the filter keeps {low:g} to {high:g}."
                raise UtteranceError(f"too {'few' if value < low else 'many'} {name}", detail)
        return sample

    def handle(error: Exception) -> bool:
        # A sample without labels is a fault of the pipeline, not something to filter out.
        return handler(error) if isinstance(error, UtteranceError) else reraise_exception(error)

    return apply_to_each(source, check, handle)


@pipelinefilter
def audio_resample(source: Iterable[Sample], resample_rate: int = 16000) -> Iterator[Sample]:
    for sample in source:
        samples = waveform(sample)
        if sample["sample_rate"] != resample_rate:
            resampled = audio.resample(samples, sample["sample_rate"], resample_rate)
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
    """Each list of samples to a `Batch`. Samples that were not tokenised have no labels."""
    for unsorted in source:
        samples = longest_first(unsorted)
        feats = [torch.as_tensor(sample["feat"]) for sample in samples]
        labels = [
            torch.from_numpy(np.asarray(sample.get("label", ()), np.int64)) for sample in samples
        ]
        yield Batch(
            [sample["fname"] for sample in samples],
            collate_frames(feats),
            torch.tensor([len(feat) for feat in feats]),
            collate_tokens(labels, LABEL_PADDING),
            torch.tensor([len(label) for label in labels]),
        )


@pipelinefilter
def audio_cmvn(source: Iterable[Batch], cmvn_file: str | Path) -> Iterator[Batch]:
    """Normalise each batch by a JSON file of `mean_stat`, `var_stat` and `frame_num`.

    Those are the sums, the sums of squares and the count of frames. Padding stays zero.
    """
    text = files.read_text(Path(cmvn_file))
    try:
        stats = json.loads(text)
        sums = torch.tensor([stats["mean_stat"], stats["var_stat"]], dtype=torch.float64)
        mean, square = sums / stats["frame_num"]
        if mean.ndim != 1 or not (mean + square).isfinite().all():
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise DataError(
            f"{cmvn_file}: expected JSON with mean_stat, var_stat and frame_num."
        ) from None
    scale = (square - mean**2).clamp(min=_LEAST_VARIANCE).rsqrt()
    for batch in source:
        if isinstance(batch, dict):
            raise ConfigError("audio_cmvn takes batches. Put it after audio_padding.")
        ids, feats, lengths, *labels = batch
        if feats.shape[-1] != len(mean):
            raise DataError(
                f"{cmvn_file} is for {len(mean)} bins, not {feats.shape[-1]}. Use another."
            )
        padding = torch.arange(feats.shape[1]) >= lengths[:, None]
        normalised = (feats - mean.to(feats)) * scale.to(feats)
        yield Batch(ids, normalised.masked_fill_(padding[..., None], 0), lengths, *labels)
