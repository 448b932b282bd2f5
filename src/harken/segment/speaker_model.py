"""Fetching the speaker model, and embedding windows of a recording with it."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from harken.audio.blocks import Resampler
from harken.errors import DataError
from harken.features import fbank
from harken.foreign import large_files, pickles, weights
from harken.segment import campplus
from harken.segment.speakers import WINDOW_SECONDS
from harken.segment.timeline import Span

log = logging.getLogger(__name__)

RATE = 16000
PAGE = "https://modelscope.cn/models/iic/speech_campplus_sv_zh_en_16k-common_advanced"
FILE = "campplus_cn_en_common.pt"
_BYTES, _SHA256 = 28_044_640, "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199"
_BATCH = 8


def _fetched() -> Path:
    from huggingface_hub import cached_assets_path

    path = cached_assets_path("harken", "speakers") / FILE
    if not path.exists():
        log.info(
            "Downloading the speaker model CAM++ from ModelScope: %.0f MB, under the licence "
            "Apache-2.0. This happens once.",
            _BYTES / 1e6,
        )
        try:
            large_files.download(f"{PAGE}/resolve/master/{FILE}", {}, path, _BYTES, _SHA256)
        except DataError as error:
            raise DataError(
                f"The speaker model could not be fetched. {error} Or save {FILE} from {PAGE} in a "
                "folder, and give that as --speaker-model."
            ) from None
    return path


def _checkpoint(given: Path) -> Path:
    found = [given] if given.is_file() else [*given.glob("*.pt"), *given.glob("*.bin")]
    if len(found) != 1:
        raise DataError(
            f"{given} is neither a checkpoint of CAM++ nor a folder with one. Give the folder of "
            f"{FILE}, which is at {PAGE}."
        )
    return found[0]


class SpeakerModel:
    """From a checkpoint or its folder; or else the published one."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.file = _checkpoint(Path(path)) if path else _fetched()
        self._network = network = campplus.CamPlusPlus().eval()
        theirs = pickles.read_pytorch(self.file)
        network.load_state_dict(weights.convert(theirs, network, campplus.RENAMES, self.file))

    @torch.inference_mode()
    def embed(self, blocks: Iterable[np.ndarray], rate: int, windows: Sequence[Span]) -> np.ndarray:
        """(windows, size), of length 1. The windows must be in order."""
        size, found = round(WINDOW_SECONDS * RATE), []
        # A short window is repeated, so that all are of one length.
        frames = (
            fbank(np.resize(samples, size), RATE, num_mel_bins=campplus.BINS, dither=0)
            for samples in _samples_of(Resampler(rate, RATE).through(blocks), windows)
        )
        while batch := list(itertools.islice(frames, _BATCH)):
            found.append(self._network(torch.from_numpy(np.stack(batch))))
        return torch.nn.functional.normalize(torch.cat(found)).numpy()


def _samples_of(blocks: Iterator[np.ndarray], windows: Sequence[Span]) -> Iterator[np.ndarray]:
    held, first = np.empty(0, np.float32), 0
    for window in windows:
        start, end = (round(each * RATE) for each in window)
        while True:
            passed = min(start - first, len(held))
            held, first = held[passed:], first + passed
            if first + len(held) >= end or (block := next(blocks, None)) is None:
                break
            held = np.concatenate([held, block])
        yield held[: end - first]
