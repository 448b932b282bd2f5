"""Fetching the speaker model, and embedding windows of a recording with it."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from more_itertools import chunked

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


def _download_checkpoint() -> Path:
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


def _find_checkpoint(path: Path) -> Path:
    candidates = [path] if path.is_file() else [*path.glob("*.pt"), *path.glob("*.bin")]
    if len(candidates) != 1:
        raise DataError(
            f"{path} is neither a checkpoint of CAM++ nor a folder with one. Give the folder of "
            f"{FILE}, which is at {PAGE}."
        )
    return candidates[0]


class SpeakerModel:
    """CAM++, loaded from a checkpoint or its folder, or else downloaded."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.file = _find_checkpoint(Path(path)) if path else _download_checkpoint()
        self._network = network = campplus.CamPlusPlus().eval()
        state = pickles.read_pytorch(self.file)
        network.load_state_dict(weights.convert(state, network, campplus.RENAMES, self.file))

    @torch.inference_mode()
    def embed(self, blocks: Iterable[np.ndarray], rate: int, windows: Sequence[Span]) -> np.ndarray:
        """Return (windows, size) embeddings of unit length. The windows must be in order."""
        size = round(WINDOW_SECONDS * RATE)
        # A short window is repeated, so that all are of one length.
        frames = (
            fbank(np.resize(samples, size), RATE, num_mel_bins=campplus.BINS, dither=0)
            for samples in _window_samples(Resampler(rate, RATE).through(blocks), windows)
        )
        batches = (torch.from_numpy(np.stack(batch)) for batch in chunked(frames, _BATCH))
        embeddings = torch.cat([self._network(batch) for batch in batches])
        return torch.nn.functional.normalize(embeddings).numpy()


def _window_samples(blocks: Iterator[np.ndarray], windows: Sequence[Span]) -> Iterator[np.ndarray]:
    buffer, first = np.empty(0, np.float32), 0
    for window in windows:
        start, end = (round(each * RATE) for each in window)
        while True:
            dropped = min(start - first, len(buffer))
            buffer, first = buffer[dropped:], first + dropped
            if first + len(buffer) >= end or (block := next(blocks, None)) is None:
                break
            buffer = np.concatenate([buffer, block])
        yield buffer[: end - first]
