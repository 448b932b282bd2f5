"""What a network's frozen layers give for each utterance, kept on disk for the later epochs."""

import contextlib
from pathlib import Path

import safetensors.torch
import torch
import xxhash
from torch import Tensor

from harken.collate import collate_frames
from harken.models.network import Encode


class FrozenOutputs:
    """Stands in for `encode`. An utterance is known by its features, and kept in 16 bits."""

    def __init__(self, folder: Path, encode: Encode) -> None:
        self._folder, self._encode = folder, encode

    def __call__(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, time, bins) to (batch, time', width) and its lengths."""
        paths = [self._path(own[:n]) for own, n in zip(features.cpu(), lengths, strict=True)]
        found = {path: frames for path in paths if (frames := _read(path)) is not None}
        if new := [row for row, path in enumerate(paths) if path not in found]:
            outputs = self._encode(features[new, : lengths[new].max()], lengths[new])
            for row, frames, count in zip(new, *outputs, strict=True):
                found[paths[row]] = own = frames[:count].bfloat16().cpu()
                with contextlib.suppress(OSError):  # on a full disk it is computed each time
                    self._folder.mkdir(exist_ok=True)
                    paths[row].write_bytes(safetensors.torch.save({"frames": own}))
        counts = lengths.new_tensor([len(found[path]) for path in paths])
        return collate_frames([found[path].float() for path in paths]).to(features.device), counts

    def _path(self, features: Tensor) -> Path:
        return self._folder / xxhash.xxh3_128_hexdigest(features.contiguous().numpy().data)


def _read(path: Path) -> torch.Tensor | None:
    try:
        return safetensors.torch.load(path.read_bytes())["frames"]
    except (OSError, safetensors.SafetensorError):  # not yet there, or cut short
        return None
