"""ESPnet's collation: from pairs of an id and named arrays, to the ids and named tensors."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harken.collate.lists import collate_frames
from harken.errors import DataError

Named = tuple[str, Mapping[str, Any]]
Collated = tuple[list[str], dict[str, Tensor]]


def common_collate_fn(
    data: Iterable[Named],
    float_pad_value: float = 0.0,
    int_pad_value: int = -32768,
    not_sequence: Collection[str] = (),
) -> Collated:
    """Collate `(id, {name: array})` pairs into `(ids, {name: tensor})`, keeping order and dtype.

    Axis 0 is padded on the right, and each name gets a `<name>_lengths` unless it is in
    `not_sequence`. Scalars are stacked.
    """
    pairs = list(data)
    ids, batch = [id for id, _ in pairs], {}
    names = list(pairs[0][1]) if pairs else []
    for id, arrays in pairs:
        if arrays.keys() != set(names):
            raise DataError(
                f"{id!r} has {list(arrays)} but {ids[0]!r} has {names}. Give all the same."
            )
    for name in names:
        if name.endswith("_lengths"):
            raise DataError(
                f"{name!r} of {ids[0]!r} ends in _lengths, as the added keys do. Rename it."
            )
        values = [np.asarray(arrays[name]) for _, arrays in pairs]
        _check_alike(name, ids, values)
        tensors = [torch.from_numpy(np.require(value, requirements=["C", "W"])) for value in values]
        if values[0].ndim == 0:
            batch[name] = torch.stack(tensors)
            continue
        pad_value = _pad_value(name, ids, values, float_pad_value, int_pad_value)
        batch[name] = collate_frames(tensors, pad_value)
        if name not in not_sequence:
            batch[f"{name}_lengths"] = torch.tensor([len(value) for value in values])
    return ids, batch


def _check_alike(name: str, ids: Sequence[str], values: Sequence[np.ndarray]) -> None:
    first = values[0]
    for id, value in zip(ids, values, strict=True):
        if value.dtype.kind not in "biufc":
            raise DataError(f"{name!r} of {id!r} is {value.dtype}. Give numbers.")
        if (value.dtype, value.ndim, value.shape[1:]) != (first.dtype, first.ndim, first.shape[1:]):
            raise DataError(
                f"{name!r} of {id!r} is {value.dtype} {value.shape}, but that of {ids[0]!r} is "
                f"{first.dtype} {first.shape}. Only the first axis may differ."
            )


def _pad_value(
    name: str, ids: Sequence[str], values: Sequence[np.ndarray], for_floats: float, for_ints: int
) -> float:
    dtype, lengths = values[0].dtype, [len(value) for value in values]
    if dtype.kind not in "iu":
        return False if dtype.kind == "b" else for_floats
    if min(lengths) < max(lengths) and not np.iinfo(dtype).min <= for_ints <= np.iinfo(dtype).max:
        raise DataError(
            f"{name!r} of {ids[lengths.index(min(lengths))]!r} is {dtype}, which cannot hold the "
            f"padding {for_ints}. Set int_pad_value, or use a wider type."
        )
    return for_ints


@dataclass(frozen=True)
class CommonCollateFn:
    """A `collate_fn` for a DataLoader that calls `common_collate_fn` with these options."""

    float_pad_value: float = 0.0
    int_pad_value: int = -32768
    not_sequence: Collection[str] = ()

    def __call__(self, data: Iterable[Named]) -> Collated:
        return common_collate_fn(data, self.float_pad_value, self.int_pad_value, self.not_sequence)
