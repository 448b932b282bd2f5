"""The texts that a family learns: a transcript, a translation, or both."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from harken import streamdata
from harken.collate import collate_tokens
from harken.corpus.checks import target_text
from harken.errors import UtteranceError
from harken.models.description import Description
from harken.shards.index import Entry
from harken.streamdata.audio_stages import LABEL_PADDING, Batch, longest_first
from harken.streamdata.stage import Sample
from harken.text import Tokenizer

_SAMPLE_KEYS = {"text": "txt", "translation": "translation"}


def texts_of(entry: Entry, model: Description) -> list[str]:
    """Return the entry's target texts. The first is the one that the model outputs."""
    return [target_text(entry, target) for target in model.targets]


def check_fit(model: Description, frames: int, targets: Iterable[Sequence[Any]]) -> None:
    """Refuse labels that the frames cannot hold, since their loss would be infinite."""
    pairs = zip(model.targets, targets, strict=True)
    aligned = [labels if model.is_aligned(name) else labels[:1] for name, labels in pairs]
    labels = max(aligned, key=model.frames_needed)
    available, needed = max(0, model.output_frames(frames)), model.frames_needed(labels)
    if available < needed:
        raise UtteranceError(
            "transcript too long",
            f"its {len(labels)} tokens need {needed} frames and its audio gives {available}. "
            "Check that they belong together, or use larger data.units or less subsampling.",
        )


@streamdata.pipelinefilter
def label(source: Iterable[Sample], model: Description, tokenizer: Tokenizer) -> Iterator[Sample]:
    """Add `labels` for each target. `txt` and `label` become those of the first."""
    for sample in source:
        texts = [sample[_SAMPLE_KEYS[target]] for target in model.targets]
        labels = [tokenizer.encode(text) for text in texts]
        phones = list(map(tokenizer.output_units, texts)) if tokenizer.lexicon else labels
        try:
            check_fit(model, len(sample["feat"]), phones)
        except UtteranceError as error:
            raise UtteranceError("transcript too long once sped up", error.detail) from None
        yield sample | {"txt": texts[0], "label": labels[0], "labels": labels}


@streamdata.pipelinefilter
def padding(source: Iterable[list[Sample]]) -> Iterator[Batch]:
    """Pad into a `Batch`. With several targets, its labels and their lengths are tuples."""
    for samples in source:
        batch = next(streamdata.audio_padding()([samples]))
        columns = list(zip(*(sample["labels"] for sample in longest_first(samples)), strict=True))
        if len(columns) > 1:
            labels = [collate_tokens([*map(torch.tensor, each)], LABEL_PADDING) for each in columns]
            lengths = [(each != LABEL_PADDING).sum(1) for each in labels]
            batch = batch._replace(labels=tuple(labels), label_lengths=tuple(lengths))
        yield batch


@streamdata.pipelinefilter
def padding_with_texts(source: Iterable[list[Sample]]) -> Iterator[tuple[Batch, list[str]]]:
    """Yield each batch with its references, since ids need not be unique across corpora."""
    for samples in source:
        yield next(padding()([samples])), [sample["txt"] for sample in longest_first(samples)]
