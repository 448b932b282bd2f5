"""Attention for decoding in less than single precision."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from harken.models.inference import attention_kernels
from harken.models.inference.attention_kernels import STEP
from harken.models.layers import masks
from harken.models.layers.attention import (
    DotProductAttention,
    KeysAndValues,
    Mask,
    RelativePositions,
)

_MAX_FEW_QUERIES = 8
_SCORES_IN_CACHE = 2**20


def _to_numpy(values: Tensor) -> np.ndarray:
    return (values.view(torch.uint16) if values.dtype == torch.bfloat16 else values).numpy()


def _pad_and_cast(
    values: Tensor, dtype: torch.dtype, shift: Tensor | None = None, scale: float = 1
) -> Tensor:
    """Add a (heads, 1, size) `shift` to (heads, time, size), scale it and cast it, in one pass.

    The time is padded with zeros to a multiple of `STEP`, so that few shapes are compiled.
    """
    heads, time, size = values.shape
    if size % STEP or values.stride(2) != 1:
        shifted = values if shift is None else values + shift
        return functional.pad(shifted * scale, (0, 0, 0, -time % STEP)).to(dtype).contiguous()
    strides = values.stride(0), values.stride(1)
    memory = values.as_strided([(heads - 1) * strides[0] + (time - 1) * strides[1] + size], [1])
    shift = torch.zeros(heads, 1, size) if shift is None else shift.detach().contiguous()
    padded = torch.empty(heads, time + -time % STEP, size, dtype=dtype)
    source, target = _to_numpy(memory), _to_numpy(padded)
    attention_kernels.lay_out(source, strides, time, shift.numpy(), scale, target)
    return padded


class CudaAttention(DotProductAttention):
    def store(self, memory: Tensor) -> Tensor:
        return memory.bfloat16().contiguous()

    def forward(self, query: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        with torch.autocast(query.device.type, torch.bfloat16):
            return super().forward(query, *args, **kwargs).float()


class CpuAttention(DotProductAttention):
    """Attends one utterance at a time, so that padding costs nothing and changes nothing.

    Its matrix products are in `dtype`, and a decoder's memory is kept in bfloat16.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._position_keys = torch.empty(0, 0, 0)

    def store(self, memory: Tensor) -> Tensor:
        return torch.stack([_pad_and_cast(utterance, torch.bfloat16) for utterance in memory])

    def forward(
        self,
        query: Tensor,
        kv: KeysAndValues,
        mask: Mask,
        relative: RelativePositions | None = None,
    ) -> Tensor:
        key, value = kv
        batch, heads, count, size = query.shape
        valid = torch.ones(batch, key.shape[2]).bool() if mask is None else mask[:, 0, 0]
        is_stored = key.dtype == torch.bfloat16  # so the queries are tokens, and not these frames
        if is_stored and count <= _MAX_FEW_QUERIES and size % STEP == 0:
            attended = torch.empty(query.shape)
            q, k, v = (_to_numpy(each.contiguous()) for each in (query, key, value))
            attention_kernels.attend_few_queries(q, k, v, valid.numpy().sum(1), attended.numpy())
            return attended
        attended = torch.zeros(batch, count, heads, size).transpose(1, 2)
        for row, start, end in masks.spans(valid, batch, key.shape[2]):
            span = row, slice(None), slice(start, end)
            queries = span[:1] if is_stored else span
            attended[queries] = self._attend(query[queries], key[span], value[span], relative)
        return attended

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, relative: RelativePositions | None
    ) -> Tensor:
        """Attend within one utterance. Each tensor is (heads, time, size)."""
        if self._dtype == torch.float32 and not relative:
            query, key, value = (each[None].float() for each in (query, key, value))
            return functional.scaled_dot_product_attention(query, key, value)[0]
        heads, count, size = query.shape
        length = key.shape[1]
        # The keys' mean does not change the softmax, and would use up the scores' few bits.
        key = _pad_and_cast(key, self._dtype, -key.mean(1, keepdim=True, dtype=torch.float32))
        if relative:
            position_query = _pad_and_cast(query, self._dtype, relative.position_bias, size**-0.5)
            table = self._position_table(relative, heads, key.shape[1])
        content_bias = relative.content_bias if relative else None
        query = _pad_and_cast(query, self._dtype, content_bias, size**-0.5)
        value = _pad_and_cast(value, self._dtype)
        attended = torch.empty_like(query)
        group_size = max(1, _SCORES_IN_CACHE // (query.shape[1] * key.shape[1]))
        for first in range(0, heads, group_size):
            group = slice(first, first + group_size)
            scores = torch.bmm(query[group], key[group].mT)
            if relative:
                bias = torch.bmm(position_query[group], table[group].contiguous().mT)
                attention_kernels.softmax_with_distances(_to_numpy(scores), length, _to_numpy(bias))
            else:
                attention_kernels.softmax(_to_numpy(scores), length)
            torch.bmm(scores, value[group], out=attended[group])
        return attended[:, :count]

    def _position_table(self, relative: RelativePositions, heads: int, time: int) -> Tensor:
        """Return the cached (heads, 2 * time, size) keys of the distances from time - 1 down."""
        if (keys := self._position_keys).shape[1] < 2 * time:
            table = relative.projected(time + 1).flip(0)[1:]
            keys = table.unflatten(1, (heads, -1)).transpose(0, 1).to(self._dtype).contiguous()
            self._position_keys = keys
        middle = keys.shape[1] // 2
        return keys[:, middle - time : middle + time]
