"""Handing a batch from a worker to its parent in shared memory that is used again.

PyTorch makes new shared memory for each tensor and passes it over a socket, which costs half as
much as making the batch. Here a worker keeps a few blocks. The parent's tensors are views of one,
and when the last of them is gone, the block's first byte tells the worker that it is free.
"""

import io
import os
import pickle
import uuid
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

_MOST_BLOCKS, _ALIGNMENT, _ROOM_TO_GROW = 10, 64, 1.25
_PLAIN_TYPES = (torch.float32, torch.float64, torch.float16, torch.int64, torch.int32, torch.bool)
# In the parent: for each `Courier`, the blocks of its workers.
_received: dict[str, dict[tuple[int, int], np.ndarray]] = {}


class _Packer(pickle.Pickler):
    """Pickles all but the tensors, for which it notes places in a block."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.arrays: list[tuple[int, np.ndarray]] = []
        self.size = _ALIGNMENT

    def persistent_id(self, value: Any) -> Any:
        if type(value) is not Tensor or value.dtype not in _PLAIN_TYPES or value.requires_grad:
            return None
        if not value.is_cpu or value.layout != torch.strided:
            return None
        array, start = value.numpy(), self.size
        self.arrays.append((start, array))
        self.size += array.nbytes + -array.nbytes % _ALIGNMENT
        return start, array.shape, array.dtype.str


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: bytes, block: np.ndarray) -> None:
        super().__init__(io.BytesIO(pickled))
        self._block = block

    def persistent_load(self, place: Any) -> Tensor:
        return torch.from_numpy(_view(self._block, *place))


def _view(block: np.ndarray, start: int, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, block, start)


def _release(block: np.ndarray, owner: int) -> None:
    # A forked process has copies of the parent's batches, and may let go of those at any time.
    if os.getpid() == owner:
        block[0] = 0


def _unpack(name: str, key: tuple[int, int], new_block: Tensor | None, pickled: bytes) -> Any:
    blocks = _received.setdefault(name, {})
    if new_block is not None:
        blocks[key] = new_block.numpy()
    lease = np.frombuffer(blocks[key].data, np.uint8)
    weakref.finalize(lease, _release, blocks[key], os.getpid())
    return _Unpacker(pickled, lease).load()


class _Parcel:
    """Unpickles as the value itself, also where a DataLoader only throws it away."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self._arguments


class Courier:
    """Made in the parent; each worker calls `send` on its own copy."""

    def __init__(self) -> None:
        self._name = uuid.uuid4().hex
        self._blocks: list[np.ndarray] = []
        weakref.finalize(self, _received.pop, self._name, None)

    def send(self, value: Any) -> Any:
        """What to return from the worker. If the parent holds every block, the value itself."""
        free = [number for number, block in enumerate(self._blocks) if not block[0]]
        if not free and len(self._blocks) == _MOST_BLOCKS:
            return value
        pickled = io.BytesIO()
        packer = _Packer(pickled)
        packer.dump(value)
        number = max(free, key=lambda each: len(self._blocks[each]), default=len(self._blocks))
        new_block = None
        if not free or len(self._blocks[number]) < packer.size:
            new_block = torch.empty(
                int(_ROOM_TO_GROW * packer.size), dtype=torch.uint8
            ).share_memory_()
            self._blocks[number : number + 1] = [new_block.numpy()]
        block = self._blocks[number]
        block[0] = 1
        for start, array in packer.arrays:
            _view(block, start, array.shape, array.dtype)[...] = array
        return _Parcel(self._name, (os.getpid(), number), new_block, pickled.getvalue())
