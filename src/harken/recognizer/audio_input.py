"""A recogniser's input: a file in any form, or an array."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from harken.audio import blocks
from harken.audio.decoding import Source
from harken.audio.recording import Blocks
from harken.audio.samples import from_array
from harken.errors import ConfigError

Audio = Source | BinaryIO | ArrayLike


@dataclass(frozen=True)
class AudioInput:
    """The audio arguments of `Recognizer.transcribe`."""

    audio: Audio
    sample_rate: int | None = None
    channel: int | None = None
    track: int | None = None

    @property
    def is_file(self) -> bool:
        return isinstance(self.audio, str | bytes | os.PathLike) or hasattr(self.audio, "read")

    def recording(self) -> contextlib.AbstractContextManager[Blocks]:
        """Open the file with all its channels."""
        source = self.audio.getvalue() if isinstance(self.audio, io.BytesIO) else self.audio
        return blocks.opened(cast(Source, source), track=self.track)

    @contextlib.contextmanager
    def opened(self) -> Iterator[tuple[Iterable[np.ndarray], int]]:
        """Open the audio as mono (samples,) blocks, with their sample rate."""
        if self.is_file:
            with self.recording() as recording:
                yield blocks.mono(recording, self.channel), recording.rate
        elif self.sample_rate is None:
            raise ConfigError("An array does not tell its rate. Pass sample_rate.")
        elif self.channel is not None or self.track is not None:
            raise ConfigError("channel and track are for files. Pass that part of the array alone.")
        else:
            yield [from_array(cast(ArrayLike, self.audio))], self.sample_rate

    @contextlib.contextmanager
    def rereadable(self) -> Iterator[Self]:
        if hasattr(self.audio, "read") and not isinstance(self.audio, io.BytesIO):
            with blocks.on_disk(cast(BinaryIO, self.audio)) as copy:
                yield replace(self, audio=copy)
        else:
            yield self
