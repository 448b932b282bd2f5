"""Writing samples to tar shards: the same bytes every time, and never half a shard."""

import contextlib
import gzip
import io
import os
import warnings
from collections.abc import Callable, Mapping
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
from harken.streamdata.seeds import Sample

Encoder = bool | None | Callable[[Sample], Sample] | Mapping[str, Callable[[Any], bytes]]


def _with_encoded_audio(sample: Sample) -> Sample:
    """Undo what the reader did, so that samples can be written as they were read."""
    sample = dict(sample)
    if sample.get("fname") == sample["__key__"]:
        del sample["fname"]
    sounds = [
        key for key in sample if key in SUFFIXES and isinstance(sample[key], np.ndarray | Tensor)
    ]
    if sounds and "sample_rate" not in sample:
        raise DataError(f"{sounds[0]!r} is an array, so the sample needs a 'sample_rate'.")
    rate = sample.pop("sample_rate") if sounds else None
    for key in sounds:
        stream = io.BytesIO()
        samples = np.asarray(sample[key])
        samples = samples.T if samples.ndim == 2 and len(samples) < samples.shape[1] else samples
        # Sixteen bits would clip what a gain has made louder than full scale.
        loud = samples.dtype.kind == "f" and np.abs(samples).max(initial=0) > 1
        soundfile.write(stream, samples, rate, "FLOAT" if loud else None, format=key.upper())
        sample[key] = stream.getvalue()
    return sample


class _Closing:
    """A context manager that closes on success and leaves no output on failure."""

    _open: contextlib.ExitStack
    _writer: Any

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        if failure[0] is None:
            self.close()
        else:
            self._writer = None
            self._open.__exit__(*failure)

    def __del__(self) -> None:
        if getattr(self, "_writer", None):
            warnings.warn("A writer was never closed, so its last shard is lost.", stacklevel=2)


class TarWriter(_Closing):
    """Writes to a path or URL, which appears on closing, or to an open file, which stays open.

    Args:
        compress: gzip; by default, if the name ends in `gz`.
        encoder: True encodes by suffix, False takes only bytes and text. A mapping adds functions
            by suffix, and a function replaces the encoding of the whole sample.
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
        self._open, self._encoder, self._keep_meta = contextlib.ExitStack(), encoder, keep_meta
        stream: Any = fileobj
        if isinstance(fileobj, str | os.PathLike):
            compress = os.fspath(fileobj).endswith("gz") if compress is None else compress
            stream = self._open.enter_context(storage.atomic_write(os.fspath(fileobj)))
        if compress:
            stream = self._open.enter_context(gzip.GzipFile("", "wb", fileobj=stream, mtime=0))
        self._writer: SampleWriter | None = SampleWriter(stream, user, group, mode)
        self._last_key: str | None = None

    def write(self, sample: Sample) -> int:
        """Store each field as `<key>.<field>`, and return the bytes of their contents."""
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
        own = encoder if isinstance(encoder, Mapping) else {}
        if callable(encoder):
            sample = encoder(sample)
        elif encoder and not own.keys() & SUFFIXES:
            sample = _with_encoded_audio(sample)
        for field, value in sample.items():
            if field == "__key__" or (field.startswith("_") and not self._keep_meta):
                continue
            if not isinstance(value, bytes | str):
                if not encoder or callable(encoder):
                    raise TypeError(f"{field!r} is {type(value).__name__}. Give bytes or text.")
                if function := own.get(codecs.suffix_of(field)):
                    value = function(value)
            fields[field] = codecs.encode_value(field, value)
        if not fields:
            raise ValueError("it has no field to store. Add one.")
        return fields

    def close(self) -> None:
        writer, self._writer = self._writer, None
        with self._open:
            if writer:
                writer.finish()


class ShardWriter(_Closing):
    """Writes `pattern % number`, going on to the next at `maxcount` samples or `maxsize` bytes.

    `post` is given the name of each finished shard. Other options are `TarWriter`'s.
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
        self.pattern, self.maxcount, self.maxsize, self.post = (
            os.fspath(pattern),
            maxcount,
            maxsize,
            post,
        )
        self.shard, self.count, self.size, self.total = start_shard, 0, 0, 0
        self._open, self._options = contextlib.ExitStack(), options
        self._writer: TarWriter | None = None
        try:
            self.pattern % start_shard
        except (TypeError, ValueError):
            raise ConfigError(
                f"{pattern} has no place for a number. Write shard-%06d.tar."
            ) from None

    def write(self, sample: Sample) -> None:
        if self._writer is None:
            self._writer = self._open.enter_context(
                TarWriter(self.pattern % self.shard, **self._options)
            )
        self.size += self._writer.write(sample)
        self.count += 1
        self.total += 1
        if self.count >= self.maxcount or self.size >= self.maxsize:
            self.close()

    def close(self) -> None:
        """Finish the shard that is open, if one is."""
        if self._writer is None:
            return
        name = self.pattern % self.shard
        self._writer, self.shard, self.count, self.size = None, self.shard + 1, 0, 0
        self._open.close()
        if self.post:
            self.post(name)
