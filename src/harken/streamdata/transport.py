"""Passing a batch from a worker to its parent through a pool of shared memory.

PyTorch allocates shared memory for each tensor and passes it over a socket, which costs half as
much as making the batch. Here a worker reuses a few blocks. The parent's tensors are views of one,
and when the last of them is freed, the block's first byte is cleared to tell the worker so.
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

_MAX_BLOCKS = 10
_ALIGNMENT = 64
_HEADROOM = 1.25  # a new block is this much larger than the batch that needs it
_PLAIN_TYPES = (torch.float32, torch.float64, torch.float16, torch.int64, torch.int32, torch.bool)
# In the parent: each pool's blocks, by the worker's process id and the block's index.
_received: dict[str, dict[tuple[int, int], np.ndarray]] = {}


class _TensorPickler(pickle.Pickler):
    """Pickles everything but the tensors, to which it assigns offsets in a block."""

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


class _TensorUnpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, block: np.ndarray) -> None:
        super().__init__(io.BytesIO(pickled))
        self._block = block

    def persistent_load(self, location: Any) -> Tensor:
        return torch.from_numpy(_view(self._block, *location))


def _view(block: np.ndarray, start: int, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, block, start)


def _release(block: np.ndarray, owner: int) -> None:
    # A forked process has copies of the parent's batches, and may free those at any time.
    if os.getpid() == owner:
        block[0] = 0


def _receive(name: str, key: tuple[int, int], new_block: Tensor | None, pickled: bytes) -> Any:
    blocks = _received.setdefault(name, {})
    if new_block is not None:
        blocks[key] = new_block.numpy()
    lease = np.frombuffer(blocks[key].data, np.uint8)
    weakref.finalize(lease, _release, blocks[key], os.getpid())
    return _TensorUnpickler(pickled, lease).load()


class _Message:
    """Unpickles as the sent value, so its block is freed even if the DataLoader discards it."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, self._arguments


class SharedMemoryPool:
    """A pool that is created in the parent. Each worker calls `send` on its own copy."""

    def __init__(self) -> None:
        self._name = uuid.uuid4().hex
        self._blocks: list[np.ndarray] = []
        weakref.finalize(self, _received.pop, self._name, None)

    def send(self, value: Any) -> Any:
        """Wrap `value` for the worker to return. If every block is in use, return it as it is."""
        free = [index for index, block in enumerate(self._blocks) if not block[0]]
        if not free and len(self._blocks) == _MAX_BLOCKS:
            return value
        pickled = io.BytesIO()
        pickler = _TensorPickler(pickled)
        pickler.dump(value)
        index = max(free, key=lambda i: len(self._blocks[i]), default=len(self._blocks))
        new_block = None
        if not free or len(self._blocks[index]) < pickler.size:
            size = int(_HEADROOM * pickler.size)
            new_block = torch.empty(size, dtype=torch.uint8).share_memory_()
            self._blocks[index : index + 1] = [new_block.numpy()]
        block = self._blocks[index]
        block[0] = 1
        for start, array in pickler.arrays:
            _view(block, start, array.shape, array.dtype)[...] = array
        return _Message(self._name, (os.getpid(), index), new_block, pickled.getvalue())
