"""The attention decoder, for whole transcripts and for one token at a time."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.models.layers import masks, positions
from harken.models.layers.attention import KeysAndValues, SelfAttention, SourceAttention
from harken.models.layers.config import DecoderConfig
from harken.models.layers.feed_forward import Dropout, FeedForward


class Source(NamedTuple):
    """The encoder's output, as the keys and values of each block's source attention."""

    blocks: list[KeysAndValues]
    mask: Tensor  # (batch, 1, 1, time)

    def flat(self) -> list[Tensor]:
        """Return the mask, keys and values as one list, which is how a `Cache` holds them."""
        return [self.mask, *itertools.chain(*self.blocks)]

    @classmethod
    def from_flat(cls, tensors: Sequence[Tensor]) -> "Source":
        return cls(in_pairs(tensors[1:]), tensors[0])


def in_pairs(tensors: Sequence[Tensor]) -> list[KeysAndValues]:
    return list(zip(tensors[::2], tensors[1::2], strict=True))


def teacher_forcing(labels: Tensor, end_id: int, reverse: bool = False) -> tuple[Tensor, Tensor]:
    """Turn (batch, length) labels, padded with -1, into a decoder's inputs and targets.

    Both are (batch, length + 1). Inputs start with `end_id`; targets end with it, and then -1.
    """
    lengths = (labels >= 0).sum(1, keepdim=True)
    if reverse:
        mirrored = lengths - 1 - torch.arange(labels.shape[1], device=labels.device)
        labels = labels.gather(1, mirrored.clamp(min=0)).masked_fill(mirrored < 0, -1)
    inputs = functional.pad(labels.masked_fill(labels < 0, end_id), (1, 0), value=end_id)
    return inputs, functional.pad(labels, (0, 1), value=-1).scatter(1, lengths, end_id)


class DecoderBlock(nn.Module):
    def __init__(self, config: DecoderConfig, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width, config.norm_epsilon)
        self.attention = SelfAttention(width, config.heads)
        self.source_norm = nn.LayerNorm(width, config.norm_epsilon)
        self.source = SourceAttention(width, config.heads)
        self.feed_forward_norm = nn.LayerNorm(width, config.norm_epsilon)
        self.feed_forward = FeedForward(width, config.feed_forward, nn.ReLU(), config.dropout)
        self.dropout = Dropout(config.dropout)

    def forward(
        self,
        tokens: Tensor,
        mask: Tensor,
        source: KeysAndValues,
        source_mask: Tensor,
        past: KeysAndValues | None,
    ) -> tuple[Tensor, KeysAndValues]:
        attended, present = self.attention(self.attention_norm(tokens), mask, past=past)
        tokens = tokens + self.dropout(attended)
        tokens = tokens + self.dropout(self.source(self.source_norm(tokens), source, source_mask))
        return tokens + self.dropout(self.feed_forward(self.feed_forward_norm(tokens))), present


class Decoder(nn.Module):
    def __init__(self, config: DecoderConfig, blocks: int, width: int, vocabulary: int) -> None:
        super().__init__()
        self.width = width
        self.frame_positions = config.frame_positions
        self.embedding = nn.Embedding(vocabulary, width)
        # Once scaled by the root of the width, tokens must not drown their positions.
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(DecoderBlock(config, width) for _ in range(blocks))
        self.final_norm = nn.LayerNorm(width, config.norm_epsilon)
        self.out = nn.Linear(width, vocabulary)

    def project_memory(self, frames: Tensor, lengths: Tensor) -> Source:
        """Prepare the encoder's (batch, time, width) frames and (batch,) lengths."""
        time = frames.shape[1]
        if self.frame_positions:
            frames = frames + positions.sinusoids(0, time, self.width, frames.device)
        blocks = cast(Sequence[DecoderBlock], self.blocks)
        projected = [block.source.project_memory(frames) for block in blocks]
        return Source(projected, masks.length_mask(lengths, time)[:, None, None])

    def forward(
        self,
        tokens: Tensor,
        source: Source,
        past: list[KeysAndValues] | None = None,
        wanted: Tensor | None = None,
        tree: Tensor | None = None,
    ) -> tuple[Tensor, list[KeysAndValues]]:
        """Predict the token after each token.

        Args:
            tokens: (batch * hypotheses, length), padded on the right with any valid id.
            past: what the call for the tokens before these returned.
            wanted: the positions whose predictions are returned; None means all.
            tree: for a prefix tree of tokens, a (rows, length, length) mask of each one's path.

        Returns:
            (batch * hypotheses, length, vocabulary) logits, and the next call's `past`.
        """
        start, length = past[0][0].shape[2] if past else 0, tokens.shape[1]
        table = positions.sinusoids(start, length, self.width, tokens.device)
        if tree is None:
            mask = torch.ones(length, start + length, dtype=torch.bool, device=tokens.device)
            mask = mask.tril(start)
        else:
            mask, table = tree[:, None], table[tree.sum(-1) - 1]
        hidden = self.dropout(self.embedding(tokens) * self.width**0.5 + table)
        present = []
        for index, block in enumerate(self.blocks):
            block_past = past[index] if past else None
            hidden, cache = block(hidden, mask, source.blocks[index], source.mask, block_past)
            present.append(cache)
        return self.out(self.final_norm(hidden if wanted is None else hidden[:, wanted])), present
