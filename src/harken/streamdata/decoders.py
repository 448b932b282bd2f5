"""Stages that turn a sample's bytes into values. What is decoded already passes."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import IO, Any

from harken.errors import DataError
from harken.streamdata import codecs
from harken.streamdata.handlers import Handler, apply_to_each, reraise_exception
from harken.streamdata.seeds import Sample
from harken.streamdata.stage import pipelinefilter

Decoder = Callable[[str, bytes], Any]
Rule = tuple[str, Callable[[IO[bytes]], Any]]


@pipelinefilter
def decode(
    source: Iterable[Sample],
    *decoders: Decoder,
    handler: Handler = reraise_exception,
    pre: Sequence[Decoder] | None = None,
    post: Sequence[Decoder] | None = None,
    only: str | Iterable[str] | None = None,
    partial: bool = False,
    allow_pickle: bool = False,
) -> Iterator[Sample]:
    """The first of `pre`, `decoders` and `post` that gives a value for `(".key", bytes)` wins.

    A `.gz` field is unzipped first. Unless `post` is given, the built-in forms come last: txt,
    cls and id, json, npy, npz and msgpack. Keys that start with `_` pass, and so do values that
    are not bytes, whatever `partial` says.
    """
    chain = [*(pre or ()), *decoders, *(post or ())]
    wanted = only.split() if isinstance(only, str) else only and list(only)

    def decode_field(key: str, data: Any) -> Any:
        if (
            key.startswith("_")
            or not isinstance(data, bytes)
            or (wanted is not None and key not in wanted)
        ):
            return data
        if key.endswith(".gz"):
            key, data = key.removesuffix(".gz"), codecs.gunzip(data)
        for decoder in chain:
            if (value := decoder(f".{key}", data)) is not None:
                return value
        return codecs.decode_value(key, data, allow_pickle) if post is None else data

    def change(sample: Sample) -> Sample:
        return {key: decode_field(key, data) for key, data in sample.items()}

    return apply_to_each(source, change, handler)


def _read_bytes(stream: IO[bytes]) -> bytes:
    return stream.read()


def _read_text(stream: IO[bytes]) -> str:
    return stream.read().decode()


@pipelinefilter
def xdecode(
    source: Iterable[Sample],
    *pairs: Rule,
    must_decode: bool = True,
    defaults: Sequence[Rule] = (("*.bin", _read_bytes), ("*.txt", _read_text)),
    **by_suffix: Callable[[IO[bytes]], Any],
) -> Iterator[Sample]:
    """Decode by (glob, function of a stream) rules. Later rules win."""
    rules = [*defaults, *pairs, *((f"*.{suffix}", read) for suffix, read in by_suffix.items())]

    def decode_field(key: str, data: Any) -> Any:
        if key.startswith("_") or not isinstance(data, bytes):
            return data
        name = key.rpartition("/")[2].lower()
        for glob, read in reversed(rules):
            if fnmatchcase(name, glob) or fnmatchcase(f".{name}", glob):
                return read(io.BytesIO(data))
        if must_decode:
            raise DataError(f"No rule decodes {key!r}. Add one, or set must_decode=False.")
        return data

    def change(sample: Sample) -> Sample:
        return {key: decode_field(key, data) for key, data in sample.items()}

    return apply_to_each(source, change, reraise_exception)
