"""Multi-head attention on PyTorch's fused kernel."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from harken.models.layers.config import POSITION_COLUMNS
from harken.models.layers.positions import rotate, sinusoids

KeysAndValues = tuple[Tensor, Tensor]  # each (batch, heads, time, head_size)
Mask = Tensor | None  # true where a query may see a key; None allows all


def _split_heads(joined: Tensor, parts: int, heads: int) -> tuple[Tensor, ...]:
    """Split (batch, time, parts * width) into `parts` of (batch, heads, time, head_size)."""
    split = joined.unflatten(-1, (parts, heads, -1)).unbind(2)
    return tuple(part.transpose(1, 2) for part in split)


def _join_heads(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2)


class RelativePositions(NamedTuple):
    """The layer that projects distances to keys, and the two (heads, 1, head_size) query biases."""

    layer: nn.Module
    content_bias: Tensor
    position_bias: Tensor

    def projected(self, time: int) -> Tensor:
        """Return the (2 * time - 1, width) keys of the distances from 1 - time to time - 1."""
        bias = self.position_bias
        return self.layer(sinusoids(1 - time, 2 * time - 1, bias.numel(), bias.device))


class DotProductAttention(nn.Module):
    """Attention to whole utterances. It is a module so that decoding can put in a quicker one."""

    def __init__(self, dropout: float = 0) -> None:
        super().__init__()
        self._dropout = dropout

    def store(self, memory: Tensor) -> Tensor:
        """Lay out (batch, heads, time, head_size) keys or values for reuse. It may pad the time."""
        return memory.contiguous()

    def forward(
        self,
        query: Tensor,
        kv: KeysAndValues,
        mask: Mask,
        relative: RelativePositions | None = None,
    ) -> Tensor:
        """Attend with a (batch, heads, queries, head_size) query and a (batch, 1, 1, time) mask."""
        if relative:
            batch, heads, time, size = query.shape
            (keys,) = _split_heads(relative.projected(time)[None], 1, heads)
            times = torch.arange(time, device=query.device)
            columns = (times[:, None] - times + (time - 1)).expand(batch, heads, -1, -1)
            bias = ((query + relative.position_bias) * size**-0.5 @ keys.mT).gather(-1, columns)
            query = query + relative.content_bias.to(query.dtype)
            mask = bias if mask is None else bias.masked_fill(~mask, -torch.inf)
        dropout = self._dropout if self.training else 0
        return scaled_dot_product_attention(query, *kv, mask, dropout)


class SelfAttention(nn.Module):
    """Self-attention with `absolute` (already in the input), `key` or `rotary` positions."""

    def __init__(self, width: int, heads: int, positions: str = "absolute") -> None:
        super().__init__()
        self.heads = heads
        self.positions = positions
        self.project = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        if positions == "key":
            self.project_position = nn.Linear(width, width, bias=False)
            self.content_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))
            self.position_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))

    def forward(
        self,
        frames: Tensor,
        mask: Tensor | None,
        table: Tensor | None = None,
        past: KeysAndValues | None = None,
    ) -> tuple[Tensor, KeysAndValues]:
        """Attend to `past` and to the frames themselves.

        Args:
            frames: (batch, time, width).
            mask: broadcasts to (batch, heads, time, past time + time).
            table: the frames' `sinusoids` for key positions, their `rotations` for rotary ones.

        Returns:
            (batch, time, width), and the `past` for the frames that follow.
        """
        query, key, value = _split_heads(self.project(frames), 3, self.heads)
        scale = query.shape[-1] ** -0.5
        if table is not None and self.positions == "rotary":
            query, key = rotate(query, table), rotate(key, table)
        elif table is not None and self.positions == "key":
            query, key = self._with_positions(query, key, table)
        if past is not None:
            key, value = torch.cat([past[0], key], 2), torch.cat([past[1], value], 2)
        size, extra = value.shape[-1], key.shape[-1] - value.shape[-1]
        # The fused kernels need values as wide as the keys. A stream's short chunk does without.
        padded = pad(value, (0, extra)) if extra and past is None else value
        attended = scaled_dot_product_attention(query, key, padded, mask, scale=scale)[..., :size]
        return self.out(_join_heads(attended)), (key, value)

    def _with_positions(self, query: Tensor, key: Tensor, table: Tensor) -> tuple[Tensor, Tensor]:
        """Fold in positions: (q + u).k + (q + v).p is (q + u).(k + p) + (v - u).p, one product."""
        (position,) = _split_heads(self.project_position(table[None]), 1, self.heads)
        bias = ((self.position_bias - self.content_bias) * position).sum(-1, keepdim=True)
        extra = pad(bias.to(key.dtype), (0, POSITION_COLUMNS - 1)).expand(*key.shape[:3], -1)
        query = pad(query + self.content_bias.to(query.dtype), (0, POSITION_COLUMNS), value=1)
        return query, torch.cat([key + position, extra], -1)


class RelativeAttention(SelfAttention):
    """Transformer-XL's attention, with a term for each pair's distance. It cannot stream."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads, "key")  # which has the same weights
        self.attend = DotProductAttention()

    def forward(
        self,
        frames: Tensor,
        mask: Tensor | None,
        table: Tensor | None = None,
        past: KeysAndValues | None = None,
    ) -> tuple[Tensor, KeysAndValues]:
        query, key, value = _split_heads(self.project(frames), 3, self.heads)
        relative = RelativePositions(self.project_position, self.content_bias, self.position_bias)
        attended = self.attend(query, (key, value), mask, relative)
        return self.out(_join_heads(attended)), (key, value)


class SourceAttention(nn.Module):
    """Attention from tokens to the encoder's frames."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project_query = nn.Linear(width, width)
        self.project_source = nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)

    def project_memory(self, frames: Tensor) -> KeysAndValues:
        """Project (batch, time, width) once, for all the steps of a search."""
        key, value = _split_heads(self.project_source(frames), 2, self.heads)
        return key, value

    def forward(self, tokens: Tensor, source: KeysAndValues, mask: Tensor) -> Tensor:
        """Attend from (batch * hypotheses, length, width) tokens; the result has that shape.

        An utterance's hypotheses are adjacent rows. They are attended as one long query, so
        the source is never copied for each.
        """
        query = self.project_query(tokens).reshape(source[0].shape[0], -1, tokens.shape[-1])
        (query,) = _split_heads(query, 1, self.heads)
        attended = scaled_dot_product_attention(query, *source, mask)
        return self.out(_join_heads(attended)).reshape(tokens.shape)
