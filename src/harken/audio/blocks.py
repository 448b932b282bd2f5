"""Reading a recording of any length, a block at a time."""

import contextlib
import io
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soxr

from harken.audio.decoding import Source, open_blocks, read_file
from harken.audio.recording import Blocks
from harken.audio.samples import pick_channel, to_mono
from harken.errors import ConfigError
from harken.files import is_file


@contextlib.contextmanager
def opened(
    source: Source | BinaryIO, name: str | None = None, track: int | None = None
) -> Iterator[Blocks]:
    """Open a path, a file's bytes or an open file. Damage raises only when it is reached."""
    with contextlib.ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            path, name = Path(source), name or str(source)
            is_readable_file = is_file(path) and os.access(path, os.R_OK)
            source = stack.enter_context(path.open("rb")) if is_readable_file else read_file(path)
        if not isinstance(source, bytes):
            source = stack.enter_context(on_disk(source))
        if not isinstance(source, bytes) and not source.seek(0, io.SEEK_END):
            source = b""
        if isinstance(source, bytes):
            yield open_blocks(io.BytesIO(source), source, name or "the audio", track)
        else:
            source.seek(0)
            view = stack.enter_context(mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ))
            yield open_blocks(source, view, name or "the audio", track)


@contextlib.contextmanager
def on_disk(stream: BinaryIO) -> Iterator[BinaryIO]:
    """Yield the file itself, or a temporary copy of a pipe or the like, since decoders seek."""
    if isinstance(getattr(stream, "raw", stream), io.FileIO) and stream.seekable():
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        yield copy


def mono(recording: Blocks, channel: int | None) -> Iterator[np.ndarray]:
    """Yield blocks of one channel as (frames,) float32 in [-1, 1]. None mixes all channels."""
    return (to_mono(pick_channel(each, channel, recording.name)) for each in recording.blocks)


class Resampler:
    """A streaming `resample`, with the same result however the samples are split."""

    def __init__(self, rate: float, new_rate: float) -> None:
        if not 0 < rate < np.inf:
            raise ConfigError(f"Cannot resample from {rate} to {new_rate} Hz. Give positive rates.")
        self._stream = None if rate == new_rate else soxr.ResampleStream(rate, new_rate, 1)

    def accept(self, samples: np.ndarray, is_last: bool = False) -> np.ndarray:
        if not self._stream:
            return samples
        return np.asarray(self._stream.resample_chunk(np.ascontiguousarray(samples), is_last))

    def through(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        yield from map(self.accept, blocks)
        yield self.accept(np.empty(0, np.float32), is_last=True)
