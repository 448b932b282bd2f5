"""Writing samples to tar shards: the same bytes every time, and never half a shard."""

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


def _last_crash() -> BaseException | None:
    return vars(sys).get("last_value")


def _close_in(
    process: int, earlier_crash: BaseException | None, opened: contextlib.ExitStack
) -> None:
    if os.getpid() != process:  # a forked copy
        return
    if (crash := _last_crash()) and crash is not earlier_crash:
        opened.__exit__(type(crash), crash, None)
    opened.close()


class _Closing:
    """A context manager that closes on success and leaves no output on failure.

    One that is never closed is closed when it is dropped, or when the program ends well.
    """

    _writer: Any

    def __init__(self) -> None:
        self._open = contextlib.ExitStack()
        weakref.finalize(self, _close_in, os.getpid(), _last_crash(), self._open)

    def close(self) -> None:
        self._writer = None
        self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        if failure[0] is None:
            self.close()
        else:
            self._writer = None
            self._open.__exit__(*failure)


@contextlib.contextmanager
def _followed_by(action: Callable[[], object]) -> Iterator[None]:
    """Unless the block fails."""
    yield
    action()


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
        super().__init__()
        self._encoder, self._keep_meta = encoder, keep_meta
        stream: Any = fileobj
        if isinstance(fileobj, str | os.PathLike):
            compress = os.fspath(fileobj).endswith("gz") if compress is None else compress
            stream = self._open.enter_context(storage.atomic_write(os.fspath(fileobj)))
        if compress:
            stream = self._open.enter_context(gzip.GzipFile("", "wb", fileobj=stream, mtime=0))
        self._writer: SampleWriter | None = SampleWriter(stream, user, group, mode)
        self._open.enter_context(_followed_by(self._writer.finish))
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
        super().__init__()
        self._options = options
        self._writer: TarWriter | None = None
        try:
            self.pattern % start_shard
        except (TypeError, ValueError):
            raise ConfigError(
                f"{pattern} has no place for a number. Write shard-%06d.tar."
            ) from None

    def write(self, sample: Sample) -> None:
        if self._writer is None:
            writer = TarWriter(name := self.pattern % self.shard, **self._options)
            if self.post:
                self._open.enter_context(_followed_by(functools.partial(self.post, name)))
            self._writer = self._open.enter_context(writer)
        self.size += self._writer.write(sample)
        self.count += 1
        self.total += 1
        if self.count >= self.maxcount or self.size >= self.maxsize:
            self.close()

    def close(self) -> None:
        """Finish the shard that is open, if one is."""
        if self._writer is not None:
            self.shard, self.count, self.size = self.shard + 1, 0, 0
            super().close()
