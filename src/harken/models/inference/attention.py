"""Attention for decoding in less than single precision."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from harken.models.inference import attention_kernels
from harken.models.inference.attention_kernels import STEP
from harken.models.layers import masks
from harken.models.layers.attention import Distances, DotProducts

_FEW_QUERIES = 8
_SCORES_IN_CACHE = 2**20


def _bits(values: Tensor) -> np.ndarray:
    return (values.view(torch.uint16) if values.dtype == torch.bfloat16 else values).numpy()


def _laid_out(
    values: Tensor, dtype: torch.dtype, shift: Tensor | None = None, scale: float = 1
) -> Tensor:
    """(heads, time, size) with its (heads, 1, size) `shift` and then scaled, in one pass.

    It gets zeros up to a multiple of `STEP` frames, so that few shapes are compiled.
    """
    heads, time, size = values.shape
    if size % STEP or values.stride(2) != 1:
        shifted = values if shift is None else values + shift
        return functional.pad(shifted * scale, (0, 0, 0, -time % STEP)).to(dtype).contiguous()
    strides = values.stride(0), values.stride(1)
    memory = values.as_strided([(heads - 1) * strides[0] + (time - 1) * strides[1] + size], [1])
    shift = torch.zeros(heads, 1, size) if shift is None else shift.detach().contiguous()
    padded = torch.empty(heads, time + -time % STEP, size, dtype=dtype)
    attention_kernels.lay_out(_bits(memory), strides, time, shift.numpy(), scale, _bits(padded))
    return padded


class CudaDotProducts(DotProducts):
    def stored(self, memory: Tensor) -> Tensor:
        return memory.bfloat16().contiguous()

    def forward(self, query: Tensor, *rest: Any, **named: Any) -> Tensor:
        with torch.autocast(query.device.type, torch.bfloat16):
            return super().forward(query, *rest, **named).float()


class CpuDotProducts(DotProducts):
    """An utterance at a time, so that padding costs and changes nothing.

    Its matrix products are in `dtype`, and a decoder's memory is kept in bfloat16.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype, self._distances = dtype, torch.empty(0, 0, 0)

    def stored(self, memory: Tensor) -> Tensor:
        return torch.stack([_laid_out(own, torch.bfloat16) for own in memory])

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        mask: Tensor | None,
        distances: Distances | None = None,
        dropout: float = 0,
    ) -> Tensor:
        batch, heads, count, size = query.shape
        real = torch.ones(batch, key.shape[2]).bool() if mask is None else mask[:, 0, 0]
        is_stored = key.dtype == torch.bfloat16
        if is_stored and count <= _FEW_QUERIES and size % STEP == 0:
            attended = torch.empty(query.shape)
            lengths = real.numpy().sum(1)
            memory = _bits(key.contiguous()), _bits(value.contiguous())
            attention_kernels.attend_few(
                query.contiguous().numpy(), *memory, lengths, attended.numpy()
            )
            return attended
        attended = torch.zeros(batch, count, heads, size).transpose(1, 2)
        for row, start, end in masks.spans(real, batch, key.shape[2]):
            own = row, slice(None), slice(start, end)
            asking = own[:1] if is_stored else own
            attended[asking] = self._attend(query[asking], key[own], value[own], distances)
        return attended

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, distances: Distances | None
    ) -> Tensor:
        """Of one utterance: each is (heads, time, size)."""
        if self._dtype == torch.float32 and not distances:
            query, key, value = (each[None].float() for each in (query, key, value))
            return functional.scaled_dot_product_attention(query, key, value)[0]
        (heads, count, size), real = query.shape, key.shape[1]
        # What all keys share leaves the weights the same, and would use up the scores' few bits.
        key = _laid_out(key, self._dtype, -key.mean(1, keepdim=True, dtype=torch.float32))
        if distances:
            asking = _laid_out(query, self._dtype, distances.position_bias, size**-0.5)
            table = self._projected(distances, heads, key.shape[1])
        content_bias = distances.content_bias if distances else None
        query = _laid_out(query, self._dtype, content_bias, size**-0.5)
        value = _laid_out(value, self._dtype)
        attended = torch.empty_like(query)
        together = max(1, _SCORES_IN_CACHE // (query.shape[1] * key.shape[1]))
        for own in (slice(at, at + together) for at in range(0, heads, together)):
            scores = torch.bmm(query[own], key[own].mT)
            if distances:
                by_distance = torch.bmm(asking[own], table[own].contiguous().mT)
                attention_kernels.softmax_with_distances(_bits(scores), real, _bits(by_distance))
            else:
                attention_kernels.softmax(_bits(scores), real)
            torch.bmm(scores, value[own], out=attended[own])
        return attended[:, :count]

    def _projected(self, distances: Distances, heads: int, time: int) -> Tensor:
        """(heads, 2 * time, size), from the distance time - 1 down. Every piece has the same."""
        if (known := self._distances).shape[1] < 2 * time:
            table = distances.projected(time + 1).flip(0)[1:]
            known = table.unflatten(1, (heads, -1)).transpose(0, 1).to(self._dtype).contiguous()
            self._distances = known
        middle = known.shape[1] // 2
        return known[:, middle - time : middle + time]
