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
_NUMERIC_DTYPES = {"f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "b1"}
_NUMPY_NAMES = {"ndarray", "dtype", "_reconstruct", "_frombuffer"}
_PADDLE_NAMES_KEY, _PADDLE_SLICES_KEY = "StructuredToParameterName@@", "UnpackBigParamInfor@@"


def read_pytorch(path: Path) -> dict[str, Tensor]:
    """Read a state_dict that `torch.save` wrote."""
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
    """Read a state_dict that `paddle.save` wrote, as pickled NumPy arrays."""
    with files.open_binary(path) as stream:
        try:
            stored = _ArrayUnpickler(stream, encoding="latin1").load()
            stored.pop(_PADDLE_NAMES_KEY, None)
            sliced = stored.pop(_PADDLE_SLICES_KEY, {})
            tensors = {name: _tensor_of(value) for name, value in stored.items()}
            for name, info in sliced.items():
                flat = torch.cat([tensors.pop(part) for part in info["slices"]])
                tensors[name] = flat.view(info["OriginShape"])
        except _UnsafePickle as error:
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
        is_dense = isinstance(value, Tensor) and value.layout == torch.strided
        is_plain = is_dense and not (value.is_quantized or value.is_complex() or value.is_meta)
        if not (isinstance(name, str) and is_plain):
            raise DataError(f"{path}: {name!r} is no plain tensor. {_REMEDY}")
    return dict(stored)


class _UnsafePickle(Exception):
    pass


class _NumpyStub:
    """Stands in for a NumPy array or dtype, because NumPy's classes trust their pickled state."""

    state: tuple[Any, ...] = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in _NUMPY_NAMES:
            # A new class each time, since a pickle can alter the class that it gets.
            return type(name, (_NumpyStub,), {})
        known = {
            ("collections", "OrderedDict"): collections.OrderedDict,
            ("builtins", "tuple"): tuple,
            ("__builtin__", "tuple"): tuple,
            ("__builtin__", "bytes"): lambda: b"",
            ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
        }
        if (module, name) not in known:
            raise _UnsafePickle(f"{module}.{name}")
        return known[module, name]


def _tensor_of(value: object) -> Any:
    if isinstance(value, tuple) and len(value) == 2:  # a tensor's name, and its array
        value = value[1]
    if not isinstance(value, _NumpyStub):
        return value
    if value.state:
        _, shape, dtype_stub, is_fortran, data = value.state
    else:
        data, dtype_stub, shape, order = value.arguments
        is_fortran = order == "F"
    if (code := dtype_stub.arguments[0]) not in _NUMERIC_DTYPES:
        raise _UnsafePickle(f"an array of {code!r}")
    dtype = np.dtype(code).newbyteorder(">" if dtype_stub.state[1] == ">" else "<")
    array = np.frombuffer(data, dtype, math.prod(shape))
    array = array.reshape(shape, order="F" if is_fortran else "C").astype(code, order="C")
    # Paddle stores bfloat16 as unsigned integers.
    return torch.from_numpy(array).view(torch.bfloat16) if code == "u2" else torch.from_numpy(array)
