"""Reading and writing safetensors files. This module loads without PyTorch."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors

from harken import files
from harken.errors import DataError

if TYPE_CHECKING:
    from torch import Tensor

_DTYPE_NAMES = {"bfloat16": "BF16", "uint8": "U8", "bool": "BOOL"}
_DTYPE_NAMES |= {f"float{bits}": f"F{bits}" for bits in (16, 32, 64)}
_DTYPE_NAMES |= {f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)}


@contextlib.contextmanager
def open_tensors(path: Path, framework: str) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework) as stored:
            yield stored
    except (safetensors.SafetensorError, OSError) as error:
        raise DataError(f"{path} is missing or damaged ({error}). Copy it again.") from None


def read_tensors(path: Path) -> tuple[dict[str, "Tensor"], dict[str, str]]:
    """Return a file's tensors and its metadata."""
    with open_tensors(path, "pt") as stored:
        names = stored.keys()
        return {name: stored.get_tensor(name).clone() for name in names}, stored.metadata() or {}


def write_tensors(
    path: Path, tensors: dict[str, "Tensor"], metadata: dict[str, str] | None = None
) -> None:
    """Write one tensor at a time. The safetensors library would hold two more copies of all."""
    import torch

    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    names = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))
    end = 0
    for name in names:
        tensor = tensors[name]
        start, end = end, end + tensor.nbytes
        dtype = _DTYPE_NAMES[str(tensor.dtype).removeprefix("torch.")]
        header[name] = {"dtype": dtype, "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with files.atomic_write(path) as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            flat = tensors[name].detach().cpu().contiguous().reshape(-1)
            stream.write(flat.view(torch.uint8).numpy().data)
