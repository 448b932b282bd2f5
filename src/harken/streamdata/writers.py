"""Writing samples to tar shards, reproducibly and atomically."""

import contextlib
import functools
import gzip
import io
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, Self

import numpy as np
import soundfile
from torch import Tensor

from harken.audio.decoding import SUFFIXES
from harken.errors import ConfigError, DataError
from harken.shards import storage
from harken.shards.grouping import split_name
from harken.shards.tar import SampleWriter
from harken.shards.urls import Location
from harken.streamdata import codecs
from harken.streamdata.stage import Sample

Encoder = bool | None | Callable[[Sample], Sample] | Mapping[str, Callable[[Any], bytes]]


def _with_encoded_audio(sample: Sample) -> Sample:
    """Undo the reader's decoding, so that samples can be written as they were read."""
    sample = dict(sample)
    if sample.get("fname") == sample["__key__"]:
        del sample["fname"]
    arrays = [key for key, value in sample.items() if isinstance(value, np.ndarray | Tensor)]
    audio_keys = [key for key in arrays if key in SUFFIXES]
    if audio_keys and "sample_rate" not in sample:
        raise DataError(f"{audio_keys[0]!r} is an array, so the sample needs a 'sample_rate'.")
    rate = sample.pop("sample_rate") if audio_keys else None
    for key in audio_keys:
        stream = io.BytesIO()
        samples = np.asarray(sample[key])
        samples = samples.T if samples.ndim == 2 and len(samples) < samples.shape[1] else samples
        # Sixteen bits would clip what a gain has made louder than full scale.
        would_clip = samples.dtype.kind == "f" and np.abs(samples).max(initial=0) > 1
        soundfile.write(stream, samples, rate, "FLOAT" if would_clip else None, format=key.upper())
        sample[key] = stream.getvalue()
    return sample


def _last_crash() -> BaseException | None:
    return vars(sys).get("last_value")


def _finalize(
    owner_pid: int, earlier_crash: BaseException | None, stack: contextlib.ExitStack
) -> None:
    if os.getpid() != owner_pid:  # a forked copy
        return
    if (crash := _last_crash()) and crash is not earlier_crash:
        stack.__exit__(type(crash), crash, None)
    stack.close()


class _Writer:
    """A context manager that closes on success and leaves no output on failure.

    An unclosed writer is closed when it is collected, or when the program ends without an error.
    """

    _writer: Any

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        weakref.finalize(self, _finalize, os.getpid(), _last_crash(), self._stack)

    def close(self) -> None:
        """Finish the shard and make it appear under its name."""
        self._writer = None
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        if failure[0] is None:
            self.close()
        else:
            self._writer = None
            self._stack.__exit__(*failure)


@contextlib.contextmanager
def _on_success(action: Callable[[], object]) -> Iterator[None]:
    yield
    action()


class TarWriter(_Writer):
    """Write samples to a tar shard, whose bytes are the same in every run.

    A writer that you do not close is closed when the program ends, unless an exception ends it.

    Args:
        fileobj: a path or URL, which appears only on closing; or an open file, which stays open.
        compress: use gzip; by default, if the name ends in `gz`.
        encoder: True encodes by suffix, and False takes only bytes and text. A mapping adds
            functions by suffix, and a function replaces the encoding of the whole sample.
        keep_meta: also store the fields that start with `_`.
    """

    def __init__(
        self,
        fileobj: Location | IO[bytes],
        user: str = "bigdata",
        group: str = "bigdata",
        mode: int = 0o444,
        compress: bool | None = None,
        encoder: Encoder = True,
        keep_meta: bool = False,
    ) -> None:
        super().__init__()
        self._encoder, self._keep_meta = encoder, keep_meta
        stream: Any = fileobj
        if isinstance(fileobj, str | os.PathLike):
            compress = os.fspath(fileobj).endswith("gz") if compress is None else compress
            stream = self._stack.enter_context(storage.atomic_write(os.fspath(fileobj)))
        if compress:
            stream = self._stack.enter_context(gzip.GzipFile("", "wb", fileobj=stream, mtime=0))
        self._writer: SampleWriter | None = SampleWriter(stream, user, group, mode)
        self._stack.enter_context(_on_success(self._writer.finish))
        self._last_key: str | None = None

    def write(self, sample: Sample) -> int:
        """Store each field as `<__key__>.<field>`, and return their total size in bytes."""
        if self._writer is None:
            raise ConfigError("This writer is closed. Open another.")
        if "__key__" not in sample:
            raise DataError(f"A sample needs a '__key__', and this has only {list(sample)}.")
        key = str(sample["__key__"])
        if key == self._last_key:
            raise DataError(f"Sample {key!r} follows one of the same key. Rename one.")
        if "\0" in key or split_name(f"{key}.txt") != (key, "txt"):
            raise DataError(f"The key {key!r} would not come back from a shard. Rename it.")
        try:
            fields = self._encode(sample)
        except (TypeError, ValueError, soundfile.SoundFileError) as error:
            raise DataError(f"Sample {key!r}: {error}") from error
        self._writer.write(key, fields)
        self._last_key = key
        return sum(map(len, fields.values()))

    def _encode(self, sample: Sample) -> dict[str, bytes]:
        encoder, fields = self._encoder, {}
        by_suffix = encoder if isinstance(encoder, Mapping) else {}
        if callable(encoder):
            sample = encoder(sample)
        elif encoder and not by_suffix.keys() & SUFFIXES:
            sample = _with_encoded_audio(sample)
        for field, value in sample.items():
            if field == "__key__" or (field.startswith("_") and not self._keep_meta):
                continue
            if not isinstance(value, bytes | str):
                if not encoder or callable(encoder):
                    raise TypeError(f"{field!r} is {type(value).__name__}. Give bytes or text.")
                if function := by_suffix.get(codecs.suffix_of(field)):
                    value = function(value)
            fields[field] = codecs.encode_value(field, value)
        if not fields:
            raise ValueError("it has no field to store. Add one.")
        return fields


class ShardWriter(_Writer):
    """Write shards named `pattern % number`, each ending at `maxcount` samples or `maxsize` bytes.

    `post` is called with the name of each finished shard. `options` go to `TarWriter`.
    """

    def __init__(
        self,
        pattern: Location,
        maxcount: int = 100000,
        maxsize: float = 3e9,
        post: Callable[[str], object] | None = None,
        start_shard: int = 0,
        **options: Any,
    ) -> None:
        super().__init__()
        self.pattern, self.post = os.fspath(pattern), post
        self.maxcount, self.maxsize = maxcount, maxsize
        self.shard = start_shard
        self.count = self.size = self.total = 0
        self._options = options
        self._writer: TarWriter | None = None
        try:
            self.pattern % start_shard
        except (TypeError, ValueError):
            raise ConfigError(
                f"{pattern} has no place for a number. Write shard-%06d.tar."
            ) from None

    def write(self, sample: Sample) -> None:
        """Write a sample as `TarWriter.write` does, opening a new shard if none is open."""
        if self._writer is None:
            name = self.pattern % self.shard
            writer = TarWriter(name, **self._options)
            if self.post:
                self._stack.enter_context(_on_success(functools.partial(self.post, name)))
            self._writer = self._stack.enter_context(writer)
        self.size += self._writer.write(sample)
        self.count += 1
        self.total += 1
        if self.count >= self.maxcount or self.size >= self.maxsize:
            self.close()

    def close(self) -> None:
        """Finish the open shard, if there is one."""
        if self._writer is not None:
            self.shard, self.count, self.size = self.shard + 1, 0, 0
            super().close()
