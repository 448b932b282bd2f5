"""Converting another toolkit's weights to the names and shapes of our network."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from harken.errors import DataError
from harken.foreign import hub
from harken.foreign.pickles import read_pytorch

Renames = list[tuple[str, str]]  # regex substitutions from our names to theirs, applied in order

_REMEDY = "Use the files of one model together."


def read_hub(path: Path) -> dict[str, Tensor]:
    """Read a hub model's file of weights, or all in its index. Safetensors are memory-mapped."""
    stored: dict[str, Tensor] = {}
    for part in (path.parent / name for name in hub.weight_files(path)):
        if part.suffix != ".safetensors":
            stored |= read_pytorch(part)
            continue
        try:
            stored |= safetensors.torch.load_file(part)
        except (safetensors.SafetensorError, FileNotFoundError, PermissionError) as error:
            raise DataError(
                f"{part} is missing or damaged ({error}). Copy it again, or delete it so that it "
                "is downloaded again."
            ) from None
    return stored


def convert(
    theirs: Mapping[str, Tensor],
    network: nn.Module,
    renames: Renames,
    path: Path,
    *,
    precomputed: Mapping[str, np.ndarray | Tensor] = {},
    unused: str = "^$",
    transposed: bool = False,
) -> dict[str, Tensor]:
    """Return the network's state dict. A missing, misshapen or unused weight is an error.

    Args:
        renames: `{qkv}` stands for three of their tensors, which are concatenated.
        precomputed: those of our weights that do not come from `theirs`.
        unused: a pattern for those of their names that may be left over.
        transposed: whether their linear layers are (inputs, outputs).
    """
    remaining = dict(theirs)
    weights = {name: torch.as_tensor(value).float() for name, value in precomputed.items()}
    for name, target in network.state_dict().items():
        if name in weights:
            continue
        is_linear = isinstance(network.get_submodule(name.rpartition(".")[0]), nn.Linear)
        names, parts = _their_names(name, renames), []
        for key in names:
            if key not in remaining and name.endswith("num_batches_tracked"):
                remaining[key] = torch.tensor(0)
            if key not in remaining:
                raise DataError(f"{path} lacks {key}, which its configuration calls for. {_REMEDY}")
            part, shape = remaining.pop(key), list(target.shape)
            if len(names) > 1:
                shape[0] //= len(names)
            needs_transpose = transposed and is_linear and part.dim() == 2
            expected = [size for size in (shape[::-1] if needs_transpose else shape) if size != 1]
            if [size for size in part.shape if size != 1] != expected:
                raise DataError(
                    f"{path}: {key} is {list(part.shape)}, but its configuration and its list of "
                    f"tokens call for {expected}. {_REMEDY}"
                )
            parts.append((part.T if needs_transpose else part).reshape(shape))
        weights[name] = (torch.cat(parts) if len(parts) > 1 else parts[0]).to(target.dtype)
    if extra := [name for name in remaining if not re.search(unused, name)]:
        more = f", and {len(extra) - 1:,} more" if len(extra) > 1 else ""
        raise DataError(f"{path}: its configuration has no place for {extra[0]}{more}. {_REMEDY}")
    return weights


def _their_names(name: str, renames: Renames) -> list[str]:
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    if joined := re.search(r"\{(\w+)\}", name):
        return [name.replace(joined[0], letter) for letter in joined[1]]
    return [name]
