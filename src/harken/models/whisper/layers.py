"""Whisper's Transformer. Its weights have the hub's names and order, as stored models do."""

from typing import Literal, Self

import torch
from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from harken.models.layers import masks
from harken.models.layers.attention import DotProductAttention, KeysAndValues
from harken.models.layers.feed_forward import two_layers
from harken.settings import Settings


class Sizes(Settings):
    """The keys of the hub's `config.json` that the network is built from."""

    model_config = ConfigDict(extra="ignore")

    vocab_size: PositiveInt
    num_mel_bins: PositiveInt
    d_model: PositiveInt
    encoder_layers: PositiveInt
    encoder_attention_heads: PositiveInt
    encoder_ffn_dim: PositiveInt
    decoder_layers: PositiveInt
    decoder_attention_heads: PositiveInt
    decoder_ffn_dim: PositiveInt
    max_source_positions: PositiveInt
    max_target_positions: PositiveInt
    pad_token_id: NonNegativeInt | None = None
    activation_function: Literal["gelu"] = "gelu"
    dropout: float = Field(0, ge=0, lt=1)
    attention_dropout: float = Field(0, ge=0, lt=1)
    activation_dropout: float = Field(0, ge=0, lt=1)

    @model_validator(mode="after")
    def _check_fit(self) -> Self:
        heads = self.encoder_attention_heads, self.decoder_attention_heads
        if any(self.d_model % count for count in heads):
            raise ValueError("d_model must divide by the attention heads")
        if (self.pad_token_id or 0) >= self.vocab_size:
            raise ValueError("pad_token_id must be below vocab_size")
        return self


class Attention(nn.Module):
    def __init__(self, sizes: Sizes, heads: int, is_causal: bool = False) -> None:
        super().__init__()
        self.heads, self._dropout, width = heads, sizes.attention_dropout, sizes.d_model
        self.k_proj = nn.Linear(width, width, bias=False)
        self.v_proj = nn.Linear(width, width)
        self.q_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)
        self.attend = None if is_causal else DotProductAttention(self._dropout)

    def _split(self, values: Tensor) -> Tensor:
        """Split (batch, time, width) into (batch, heads, time, head_size)."""
        return values.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def project_memory(self, frames: Tensor) -> KeysAndValues:
        return self._split(self.k_proj(frames)), self._split(self.v_proj(frames))

    def _query(self, hidden: Tensor, batch: int) -> Tensor:
        """Project (batch * hypotheses, length, width) as one long query for each utterance."""
        return self._split(self.q_proj(hidden).reshape(batch, -1, hidden.shape[-1]))

    def stored_memory(self, frames: Tensor) -> KeysAndValues:
        assert self.attend
        keys, values = map(self.attend.store, self.project_memory(frames))
        return keys, values

    def logits(self, queries: Tensor, memory: KeysAndValues, heads: list[int]) -> Tensor:
        """Return the (batch, heads, hypotheses * length, time) attention logits of these heads."""
        query = self._query(queries, memory[0].shape[0])[:, heads]
        return query @ memory[0][:, heads].to(query.dtype).mT * query.shape[-1] ** -0.5

    def forward(self, queries: Tensor, memory: KeysAndValues, mask: Tensor | None) -> Tensor:
        """Attend from (batch * hypotheses, length, width) queries, which share their memory."""
        query = self._query(queries, memory[0].shape[0])
        if self.attend:
            attended = self.attend(query, memory, mask)
        else:
            dropout = self._dropout if self.training else 0
            attended = functional.scaled_dot_product_attention(query, *memory, mask, dropout)
        return self.out_proj(attended.transpose(1, 2).reshape(queries.shape))


class Block(nn.Module):
    def __init__(self, sizes: Sizes, heads: int, hidden: int, has_source: bool) -> None:
        super().__init__()
        self.self_attn = Attention(sizes, heads, is_causal=has_source)
        self.self_attn_layer_norm = nn.LayerNorm(sizes.d_model)
        if has_source:
            self.encoder_attn = Attention(sizes, heads)
            self.encoder_attn_layer_norm = nn.LayerNorm(sizes.d_model)
        self.fc1 = nn.Linear(sizes.d_model, hidden)
        self.fc2 = nn.Linear(hidden, sizes.d_model)
        self.final_layer_norm = nn.LayerNorm(sizes.d_model)
        self.dropout = nn.Dropout(sizes.dropout)
        self.activation: nn.Module = nn.GELU()
        if sizes.activation_dropout:
            self.activation = nn.Sequential(nn.GELU(), nn.Dropout(sizes.activation_dropout))

    def forward(
        self,
        hidden: Tensor,
        mask: Tensor | None,
        source: KeysAndValues | None = None,
        source_mask: Tensor | None = None,
        past: KeysAndValues | None = None,
    ) -> tuple[Tensor, KeysAndValues, Tensor]:
        """Return the (rows, length, width) output, the next `past`, and the source's queries."""
        queries = self.self_attn_layer_norm(hidden)
        keys, values = self.self_attn.project_memory(queries)
        if past:
            keys, values = torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)
        hidden = hidden + self.dropout(self.self_attn(queries, (keys, values), mask))
        if source:
            queries = self.encoder_attn_layer_norm(hidden)
            hidden = hidden + self.dropout(self.encoder_attn(queries, source, source_mask))
        update = two_layers(self.fc1, self.activation, self.fc2, self.final_layer_norm(hidden))
        return hidden + self.dropout(update), (keys, values), queries


class Encoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(sizes.num_mel_bins, sizes.d_model, 3, padding=1)
        self.conv2 = nn.Conv1d(sizes.d_model, sizes.d_model, 3, stride=2, padding=1)
        self.embed_positions = nn.Embedding(sizes.max_source_positions, sizes.d_model)
        self.embed_positions.requires_grad_(False)
        shape = sizes.encoder_attention_heads, sizes.encoder_ffn_dim
        self.layers = nn.ModuleList(
            Block(sizes, *shape, False) for _ in range(sizes.encoder_layers)
        )
        self.layer_norm = nn.LayerNorm(sizes.d_model)

    def embed(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map (batch, time, bins) to the first block's (batch, time / 2, width), and lengths."""
        mask = masks.length_mask(lengths, features.shape[1])[:, None]
        frames = functional.gelu(self.conv1(features.mT * mask)) * mask
        frames = functional.gelu(self.conv2(frames)).mT
        positions = torch.arange(frames.shape[1], device=frames.device)
        return (frames + self.embed_positions(positions)).contiguous(), (lengths + 1) // 2

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        max_frames = 2 * self.embed_positions.num_embeddings  # augmentation may have made more
        frames, lengths = self.embed(features[:, :max_frames], lengths)
        mask = key_mask(frames, lengths)
        padding_mask = None if mask.all() else mask  # attention is quicker without a mask
        for layer in self.layers:
            frames = layer(frames, padding_mask)[0]
        return self.layer_norm(frames), lengths


def key_mask(frames: Tensor, lengths: Tensor) -> Tensor:
    return masks.length_mask(lengths, frames.shape[1])[:, None, None]


class Decoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(sizes.vocab_size, sizes.d_model, sizes.pad_token_id)
        self.embed_positions = nn.Embedding(sizes.max_target_positions, sizes.d_model)
        shape = sizes.decoder_attention_heads, sizes.decoder_ffn_dim
        self.layers = nn.ModuleList(Block(sizes, *shape, True) for _ in range(sizes.decoder_layers))
        self.layer_norm = nn.LayerNorm(sizes.d_model)

    @property
    def source_attentions(self) -> list[Attention]:
        return [layer.encoder_attn for layer in self.layers]  # type: ignore[misc]

    def project_memory(self, frames: Tensor) -> list[KeysAndValues]:
        """Project the encoder's frames once, for all the steps of a search."""
        return [each.stored_memory(frames) for each in self.source_attentions]

    def forward(
        self,
        tokens: Tensor,
        sources: list[KeysAndValues],
        mask: Tensor,
        past: list[KeysAndValues] | None = None,
    ) -> tuple[Tensor, list[KeysAndValues], list[Tensor]]:
        """Map (rows, length) hub ids to hidden states, and each block's `past` and queries."""
        start, length = past[0][0].shape[2] if past else 0, tokens.shape[1]
        positions = start + torch.arange(length, device=tokens.device)
        hidden = self.embed_tokens(tokens) + self.embed_positions(positions)
        key_positions = torch.arange(start + length, device=tokens.device)
        causal = key_positions <= positions[:, None] if length > 1 else None
        present, queries = [], []
        for index, layer in enumerate(self.layers):
            layer_past = past[index] if past else None
            hidden, cache, query = layer(hidden, causal, sources[index], mask, layer_past)
            present.append(cache)
            queries.append(query)
        return self.layer_norm(hidden), present, queries


class Transformer(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.encoder, self.decoder = Encoder(sizes), Decoder(sizes)
