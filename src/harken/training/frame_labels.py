"""Training on Kaldi alignments: a pdf id for each frame, in batches of fixed-length chunks."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from harken import streamdata
from harken.collate import ChunkIterFactory, CommonCollateFn
from harken.errors import UtteranceError
from harken.kaldi.alignments import read_alignments
from harken.streamdata.audio_stages import LABEL_PADDING, Batch
from harken.streamdata.stage import Sample, sample_random

_TOLERANCE = 3  # frames, as between features with and without `snip_edges`


class Alignments:
    """A folder's alignments, held in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._labels = folder, dict(read_alignments(folder))

    def fit(self, id: str, frames: int) -> np.ndarray:
        """Return the utterance's pdf ids, trimmed or extended to `frames`."""
        if (labels := self._labels.get(id)) is None or not len(labels):
            detail = f"{self._folder} has none with this id. Give the data that was aligned."
            raise UtteranceError("missing alignment", detail)
        if abs(len(labels) - frames) > _TOLERANCE:
            detail = f"it has {len(labels)} labels for {frames} frames. Check features.frame_shift."
            raise UtteranceError("alignment of another length", detail)
        return labels.take(np.arange(frames), mode="clip").astype(np.int64)


@streamdata.pipelinefilter
def label(source: Iterable[Sample], alignments: Alignments, required: bool) -> Iterator[Sample]:
    """Label each frame. A dev utterance needs no alignment, as it can be decoded without one."""
    for sample in source:
        try:
            labels = alignments.fit(sample["fname"], len(sample["feat"]))
        except UtteranceError:
            if required:
                raise
            labels = np.full(len(sample["feat"]), LABEL_PADDING)
        yield sample | {"label": labels, "labels": [labels]}


@streamdata.pipelinefilter
def chunks(source: Iterable[list[Sample]], frames: int) -> Iterator[Batch]:
    """Cut half-overlapping chunks from a random start. A shorter utterance stays whole."""
    for samples in source:
        arrays = [{"x": np.asarray(each["feat"]), "y": each["label"]} for each in samples]
        factory = ChunkIterFactory(
            {str(index): (str(index), fields) for index, fields in enumerate(arrays)},
            batch_size=2**31,
            batches=[[str(index)] for index in range(len(samples))],
            chunk_length=frames,
            seed=int(sample_random(samples[0], "chunks").integers(2**31)),
            shuffle=True,
            collate_fn=CommonCollateFn(int_pad_value=LABEL_PADDING),
            discard_short_samples=False,
            keep_tail=True,
        )
        ((_, batch),) = factory.build_iter(0)
        lengths = torch.as_tensor(batch["x_lengths"])
        yield Batch([each["fname"] for each in samples], batch["x"], lengths, batch["y"], lengths)
