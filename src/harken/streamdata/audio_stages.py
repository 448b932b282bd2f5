"""Stages from audio and text to a padded batch. Each keeps the keys that it does not change."""

import functools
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
from harken.streamdata.stage import Sample, pipelinefilter, sample_random
from harken.text.tokenizer import UNKNOWN, Splitter, Tokenizer

LABEL_PADDING = -1
_MIN_VARIANCE = 1e-20


class Batch(NamedTuple):
    """A padded batch of utterances, longest first.

    Attributes:
        feats: (batch, time, bins), padded with 0. `feat_lengths` has each row's frames.
        labels: (batch, tokens), padded with -1. `label_lengths` has each row's tokens.
    """

    ids: list[str]
    feats: Tensor
    feat_lengths: Tensor
    labels: Tensor
    label_lengths: Tensor


def _require(sample: Sample, key: str, reason: str) -> None:
    if key not in sample:
        url = sample.get("__url__", "the stream")
        detail = f"{url} has no {key!r} for it, only {list(sample)}."
        raise UtteranceError(reason, detail, sample.get("__key__"))


def waveform(sample: Sample) -> np.ndarray:
    """Return a (samples,) view of the sample's (1, samples) `wav`."""
    _require(sample, "wav", "missing audio")
    wav = np.asarray(sample["wav"])
    if wav.ndim > 1 and wav.size != max(wav.shape) and wav.size:
        raise DataError(f"`wav` has the shape {wav.shape}. Mix it, or pick one channel.")
    return wav.reshape(-1)


def with_waveform(sample: Sample, samples: np.ndarray) -> Sample:
    return sample | {"wav": torch.from_numpy(samples[None])}


def longest_first(samples: Iterable[Sample]) -> list[Sample]:
    return sorted(samples, key=lambda sample: len(sample["feat"]), reverse=True)


# `ShardLoader` starts each stage anew for each utterance, and a model of pieces is slow to load.
_splitter = functools.lru_cache(4)(Splitter)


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
    """Split `txt` into `tokens`, and add their ids as `label`.

    With a plain `symbol_table`, the tokens are the pieces of `bpe_model`, words if
    `split_with_space`, or else characters. The `non_lang_syms`, such as `[noise]`, stay whole.
    An unknown token becomes `<unk>`, or is an error if the table has none.
    """
    if isinstance(symbol_table, Tokenizer):
        split, table = symbol_table.split, symbol_table.ids
    else:
        pieces = Path(bpe_model).read_bytes() if bpe_model else None
        split, table = _splitter(split_with_space, pieces), symbol_table
    unknown = table.get(UNKNOWN)
    symbols = "|".join(map(re.escape, sorted(non_lang_syms or (), key=len, reverse=True)))

    def tokenize(sample: Sample) -> Sample:
        _require(sample, "txt", "missing transcript")
        tokens: list[str] = []
        parts = re.split(f"({symbols})", sample["txt"]) if symbols else [sample["txt"]]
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
    """Keep the samples within inclusive bounds on frames, tokens and tokens per frame.

    Frames are the duration of `wav` over `frame_shift` milliseconds, and tokens the length of
    `label`. The handler is given an `UtteranceError` for each sample that is dropped.
    """

    def check(sample: Sample) -> Sample:
        frames = len(waveform(sample)) * 1000 / (sample["sample_rate"] * frame_shift)
        tokens = len(sample["label"])
        ratio = tokens / (frames or 1)
        for name, low, value, high in (
            ("frames", min_length, frames, max_length),
            ("tokens", token_min_length, tokens, token_max_length),
            ("tokens a frame", min_output_input_ratio, ratio, max_output_input_ratio),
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
    """Resample `wav` to `resample_rate` hertz with soxr, and update `sample_rate`."""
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
    """Add `feat`, the (time, bins) Kaldi fbank of `wav`. `options` go to `features.fbank`."""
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
    """Pad each list of samples into a `Batch`. Samples without `label` get empty labels."""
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
    """Normalise the mean and variance of each `Batch` by global statistics. Padding stays zero.

    `cmvn_file` is JSON with `mean_stat` (sums), `var_stat` (sums of squares) and `frame_num`.
    """
    text = files.read_text(Path(cmvn_file))
    try:
        stats = json.loads(text)
        sums = torch.tensor([stats["mean_stat"], stats["var_stat"]], dtype=torch.float64)
        mean, mean_square = sums / stats["frame_num"]
        if mean.ndim != 1 or not (mean + mean_square).isfinite().all():
            raise ValueError
    except (ValueError, KeyError, TypeError):
        expected = "JSON with mean_stat, var_stat and frame_num"
        raise DataError(f"{cmvn_file}: expected {expected}.") from None
    scale = (mean_square - mean**2).clamp(min=_MIN_VARIANCE).rsqrt()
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
