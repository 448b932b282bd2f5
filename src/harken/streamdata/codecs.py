"""Values to bytes and back, by a field's suffix."""

import gzip
import importlib
import io
import json
import operator
import pickle
import zipfile
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from harken.errors import ConfigError, DataError
from harken.shards.tar_reader import MAX_MEMBER_BYTES

PICKLES = frozenset({"pyd", "pkl", "pickle", "pth", "pt"})


def numpy_dumps(data: Any) -> bytes:
    """The bytes of a `.npy` file."""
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


def _table(**codecs: Codec) -> dict[str, Codec]:
    return {suffix: codec for suffixes, codec in codecs.items() for suffix in suffixes.split("_")}


CODECS = _table(
    txt_text_transcript=Codec(lambda value: str(value).encode(), bytes.decode),
    cls_cls2_id_index_inx=Codec(lambda value: b"%d" % operator.index(value), int),
    json_jsn=Codec(lambda value: json.dumps(value).encode(), json.loads),
    npy=Codec(numpy_dumps, lambda data: np.load(io.BytesIO(data))),
    npz=Codec(_npz_dumps, lambda data: dict(np.load(io.BytesIO(data)))),
    msgpack_msg_mp=Codec(
        lambda value: _msgpack().packb(value), lambda data: _msgpack().unpackb(data)
    ),
)


def suffix_of(field: str) -> str:
    return field.rpartition(".")[2].lower()


def gunzip(data: bytes) -> bytes:
    unzipped = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_MEMBER_BYTES + 1)
    if len(unzipped) > MAX_MEMBER_BYTES:
        raise DataError(f"A field unzips to more than {MAX_MEMBER_BYTES:,} bytes. Split it.")
    return unzipped


def decode_value(field: str, data: bytes, allow_pickle: bool) -> Any:
    """An unknown suffix stays bytes."""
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
    """Bytes pass, text becomes UTF-8, and the rest goes by suffix."""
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
