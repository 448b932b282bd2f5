"""Reading pickled weights without running anything that they name."""

import collections
import math
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harken import files
from harken.errors import DataError

_REMEDY = "Where you trust it, load it and save its state_dict alone."
_NUMBERS = {"f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "b1"}
_PADDLES_NAMES, _PADDLES_PIECES = "StructuredToParameterName@@", "UnpackBigParamInfor@@"


def read_pytorch(path: Path) -> dict[str, Tensor]:
    """A state_dict from `torch.save`."""
    with files.open_binary(path) as stream:
        try:
            if zipfile.is_zipfile(stream) and any(
                name.endswith("/constants.pkl") for name in zipfile.ZipFile(stream).namelist()
            ):
                raise DataError(f"{path} is a TorchScript program. Take the checkpoint, final.pt.")
            stream.seek(0)
            stored = torch.load(stream, "cpu", weights_only=True)
        except DataError:
            raise
        except Exception as error:  # a damaged pickle can raise anything
            if "GLOBAL" in str(error):
                raise DataError(
                    f"{path} holds more than tensors, so it was not run. {_REMEDY}"
                ) from None
            raise DataError(
                f"{path} is no PyTorch checkpoint, or is cut short. Copy it again."
            ) from None
    return _tensors(stored, path)


def read_paddle(path: Path) -> dict[str, Tensor]:
    """A state_dict from `paddle.save`, which pickles NumPy's arrays."""
    with files.open_binary(path) as stream:
        try:
            stored = _ArrayUnpickler(stream, encoding="latin1").load()
            stored.pop(_PADDLES_NAMES, None)
            pieces = stored.pop(_PADDLES_PIECES, {})
            tensors = {name: _tensor_of(value) for name, value in stored.items()}
            for name, whole in pieces.items():
                flat = torch.cat([tensors.pop(each) for each in whole["slices"]])
                tensors[name] = flat.view(whole["OriginShape"])
        except _Refused as error:
            raise DataError(f"{path} holds {error}, so it was not run. {_REMEDY}") from None
        except Exception:  # a damaged pickle can raise anything
            raise DataError(
                f"{path} is no Paddle checkpoint, or is cut short. Copy it again."
            ) from None
    return _tensors(tensors, path)


def _tensors(stored: object, path: Path) -> dict[str, Tensor]:
    if not isinstance(stored, dict):
        raise DataError(f"{path} holds no dictionary of weights. {_REMEDY}")
    for name, value in stored.items():
        if not (isinstance(name, str) and isinstance(value, Tensor)) or (
            value.layout != torch.strided
            or value.is_quantized
            or value.is_complex()
            or value.is_meta
        ):
            raise DataError(f"{path}: {name!r} is no plain tensor. {_REMEDY}")
    return dict(stored)


class _Refused(Exception):
    pass


class _Parts:
    """Stands for a NumPy array or type. NumPy's own classes trust their pickled state."""

    state: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in (
            *("ndarray", "dtype", "_reconstruct", "_frombuffer"),
        ):
            return type(name, (_Parts,), {})  # a new class, since a pickle can alter what it gets
        known = {
            ("collections", "OrderedDict"): collections.OrderedDict,
            ("builtins", "tuple"): tuple,
            ("__builtin__", "tuple"): tuple,
            ("__builtin__", "bytes"): lambda: b"",
            ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
        }
        if (module, name) not in known:
            raise _Refused(f"{module}.{name}")
        return known[module, name]


def _tensor_of(value: object) -> Any:
    if isinstance(value, tuple) and len(value) == 2:  # a tensor's name, and its array
        value = value[1]
    if not isinstance(value, _Parts):
        return value
    if value.state:
        _, shape, kind, is_fortran, data = value.state
    else:
        data, kind, shape, order = value.arguments
        is_fortran = order == "F"
    if (code := kind.arguments[0]) not in _NUMBERS:
        raise _Refused(f"an array of {code!r}")
    dtype = np.dtype(code).newbyteorder(">" if kind.state[1] == ">" else "<")
    array = np.frombuffer(data, dtype, math.prod(shape))
    array = array.reshape(shape, order="F" if is_fortran else "C").astype(code, order="C")
    # Paddle stores bfloat16 as unsigned integers.
    return torch.from_numpy(array).view(torch.bfloat16) if code == "u2" else torch.from_numpy(array)
