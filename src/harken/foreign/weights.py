"""A network's weights from another toolkit's, which have other names."""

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

Renames = list[tuple[str, str]]  # from our names to theirs, in order

_REMEDY = "Use the files of one model together."


def read_hub(path: Path) -> dict[str, Tensor]:
    """From a hub model's file of weights, or its index. Safetensors are mapped, and not copied."""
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
    given: Mapping[str, np.ndarray | Tensor] = {},
    unused: str = "^$",
    transposed: bool = False,
) -> dict[str, Tensor]:
    """Every weight of the network. One that is missing, misshapen or left over is an error.

    Args:
        renames: `{qkv}` stands for three tensors, which are one here.
        given: ours that come from elsewhere.
        unused: a pattern for those of theirs that may be left over.
        transposed: whether their linear layers are (inputs, outputs).
    """
    left, weights = dict(theirs), {name: torch.as_tensor(given[name]).float() for name in given}
    for name, own in network.state_dict().items():
        if name in weights:
            continue
        is_linear = isinstance(network.get_submodule(name.rpartition(".")[0]), nn.Linear)
        names, parts = _their_names(name, renames), []
        for each in names:
            if each not in left and name.endswith("num_batches_tracked"):
                left[each] = torch.tensor(0)
            if each not in left:
                raise DataError(
                    f"{path} lacks {each}, which its configuration calls for. {_REMEDY}"
                )
            part, shape = left.pop(each), list(own.shape)
            if len(names) > 1:
                shape[0] //= len(names)
            is_turned = transposed and is_linear and part.dim() == 2
            wanted = [size for size in (shape[::-1] if is_turned else shape) if size != 1]
            if [size for size in part.shape if size != 1] != wanted:
                raise DataError(
                    f"{path}: {each} is {list(part.shape)}, but its configuration and its list of "
                    f"tokens call for {wanted}. {_REMEDY}"
                )
            parts.append((part.T if is_turned else part).reshape(shape))
        weights[name] = (torch.cat(parts) if len(parts) > 1 else parts[0]).to(own.dtype)
    if extra := [name for name in left if not re.search(unused, name)]:
        more = f", and {len(extra) - 1:,} more" if len(extra) > 1 else ""
        raise DataError(f"{path}: its configuration has no place for {extra[0]}{more}. {_REMEDY}")
    return weights


def _their_names(name: str, renames: Renames) -> list[str]:
    for pattern, replacement in renames:
        name = re.sub(pattern, replacement, name)
    if joined := re.search(r"\{(\w+)\}", name):
        return [name.replace(joined[0], letter) for letter in joined[1]]
    return [name]
