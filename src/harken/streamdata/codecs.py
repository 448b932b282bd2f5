"""Encoding and decoding a sample's fields by their suffixes, and the stages that decode."""

import gzip
import importlib
import io
import json
import operator
import pickle
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import IO, Any, NamedTuple

import numpy as np
import torch

from harken.errors import ConfigError, DataError
from harken.shards.tar_reader import MAX_MEMBER_BYTES
from harken.streamdata.handlers import Handler, apply_to_each, reraise_exception
from harken.streamdata.stage import Sample, pipelinefilter

Decoder = Callable[[str, bytes], Any]
Rule = tuple[str, Callable[[IO[bytes]], Any]]
PICKLES = frozenset({"pyd", "pkl", "pickle", "pth", "pt"})


def numpy_dumps(data: Any) -> bytes:
    """Return an array as the bytes of a `.npy` file."""
    stream = io.BytesIO()
    np.save(stream, np.asarray(data), allow_pickle=False)
    return stream.getvalue()


def _npz_dumps(arrays: Mapping[str, Any]) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            # A bare ZipInfo has a fixed date, where `np.savez` may stamp the time.
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), numpy_dumps(array))
    return stream.getvalue()


def _msgpack() -> Any:
    try:
        return importlib.import_module("msgpack")
    except ImportError:
        raise ConfigError(
            "msgpack fields need another package. Run `pip install msgpack`."
        ) from None


class Codec(NamedTuple):
    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]


_TEXT = Codec(lambda value: str(value).encode(), bytes.decode)
_INTEGER = Codec(lambda value: b"%d" % operator.index(value), int)
_JSON = Codec(lambda value: json.dumps(value).encode(), json.loads)
_MSGPACK = Codec(lambda value: _msgpack().packb(value), lambda data: _msgpack().unpackb(data))
CODECS = {
    **dict.fromkeys(["txt", "text", "transcript"], _TEXT),
    **dict.fromkeys(["cls", "cls2", "id", "index", "inx"], _INTEGER),
    **dict.fromkeys(["json", "jsn"], _JSON),
    "npy": Codec(numpy_dumps, lambda data: np.load(io.BytesIO(data))),
    "npz": Codec(_npz_dumps, lambda data: dict(np.load(io.BytesIO(data)))),
    **dict.fromkeys(["msgpack", "msg", "mp"], _MSGPACK),
}


def suffix_of(field: str) -> str:
    return field.rpartition(".")[2].lower()


def _gunzip(data: bytes) -> bytes:
    unzipped = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_MEMBER_BYTES + 1)
    if len(unzipped) > MAX_MEMBER_BYTES:
        raise DataError(f"A field unzips to more than {MAX_MEMBER_BYTES:,} bytes. Split it.")
    return unzipped


def _decode_value(field: str, data: bytes, allow_pickle: bool) -> Any:
    """Decode by the field's suffix. With an unknown suffix, the bytes are returned as they are."""
    suffix = suffix_of(field)
    if suffix in PICKLES and not allow_pickle:
        raise DataError(
            f"{field!r} is a pickle, which can run code. If you trust it, set allow_pickle."
        )
    if suffix in ("pth", "pt"):
        return torch.load(io.BytesIO(data), weights_only=False)
    if suffix in PICKLES:
        return pickle.loads(data)
    return CODECS[suffix].decode(data) if suffix in CODECS else data


def encode_value(field: str, value: Any) -> bytes:
    """Return bytes unchanged, encode text as UTF-8, and anything else by the field's suffix."""
    if isinstance(value, bytes):
        return value
    if suffix_of(field) == "gz":
        return gzip.compress(encode_value(field[:-3], value), mtime=0)
    if isinstance(value, str):
        return value.encode()
    if suffix_of(field) not in CODECS:
        raise DataError(
            f"The field {field!r} has no known form for {type(value).__name__}. Give bytes, or "
            f"end its name in one of: {', '.join(CODECS)}."
        )
    return CODECS[suffix_of(field)].encode(value)


def _decode_all(source: Iterable[Sample], decoder: Decoder, handler: Handler) -> Iterator[Sample]:
    """Pass each field to `decoder`, unless its key starts with `_` or it is not bytes."""

    def transform(sample: Sample) -> Sample:
        keys = [key for key in sample if not key.startswith("_") and isinstance(sample[key], bytes)]
        return dict(sample) | {key: decoder(key, sample[key]) for key in keys}

    return apply_to_each(source, transform, handler)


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
    """Decode each field by its suffix: txt, cls and id (integers), json, npy, npz or msgpack.

    A `.gz` field is unzipped first. Keys that start with `_` and values that are not bytes pass
    unchanged, whatever `partial` says.

    Args:
        pre, decoders, post: functions of `(".key", bytes)`, tried in this order before the built-in
            ones, which `post` replaces. The first result that is not None is taken.
        only: the keys to decode; by default, all.
        allow_pickle: load pickles, which can run code, instead of refusing them.
    """
    chain = [*(pre or ()), *decoders, *(post or ())]
    wanted = only.split() if isinstance(only, str) else only and list(only)

    def decode_field(key: str, data: bytes) -> Any:
        if wanted is not None and key not in wanted:
            return data
        if key.endswith(".gz"):
            key, data = key.removesuffix(".gz"), _gunzip(data)
        for decoder in chain:
            if (value := decoder(f".{key}", data)) is not None:
                return value
        return _decode_value(key, data, allow_pickle) if post is None else data

    return _decode_all(source, decode_field, handler)


def _read_text(stream: IO[bytes]) -> str:
    return stream.read().decode()


@pipelinefilter
def xdecode(
    source: Iterable[Sample],
    *pairs: Rule,
    must_decode: bool = True,
    defaults: Sequence[Rule] = (("*.bin", operator.methodcaller("read")), ("*.txt", _read_text)),
    **by_suffix: Callable[[IO[bytes]], Any],
) -> Iterator[Sample]:
    """Decode each field by (glob, function of a stream) rules. Later rules take precedence."""
    rules = [*defaults, *pairs, *((f"*.{suffix}", read) for suffix, read in by_suffix.items())]

    def decode_field(key: str, data: bytes) -> Any:
        name = key.rpartition("/")[2].lower()
        for glob, read in reversed(rules):
            if fnmatchcase(name, glob) or fnmatchcase(f".{name}", glob):
                return read(io.BytesIO(data))
        if must_decode:
            raise DataError(f"No rule decodes {key!r}. Add one, or set must_decode=False.")
        return data

    return _decode_all(source, decode_field, reraise_exception)
