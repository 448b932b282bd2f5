"""Transformer and Conformer encoders with chunked attention."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from harken.features.cmvn import mean_and_deviation
from harken.models.layers import masks, positions
from harken.models.layers.attention import KeysAndValues, Mask, SelfAttention
from harken.models.layers.config import EncoderConfig
from harken.models.layers.convolution import Convolution, Subsampling
from harken.models.layers.feed_forward import Dropout, FeedForward


class Normalisation(nn.Module):
    """Global mean and variance normalisation (CMVN), whose statistics are stored as weights.

    Training estimates them. Features below `floor`, if it is given, are first raised to it.
    """

    mean: Tensor
    inverse_deviation: Tensor

    def __init__(self, bins: int, floor: float | None = None) -> None:
        super().__init__()
        self.floor = -math.inf if floor is None else floor
        self.register_buffer("mean", torch.zeros(bins))
        self.register_buffer("inverse_deviation", torch.ones(bins))

    def learn(self, features: Iterable[np.ndarray]) -> None:
        """Estimate the statistics from (frames, bins) arrays."""
        mean, deviation = mean_and_deviation(frames.clip(min=self.floor) for frames in features)
        self.mean.copy_(torch.from_numpy(mean))
        self.inverse_deviation.copy_(torch.from_numpy(1 / deviation))

    def forward(self, features: Tensor) -> Tensor:
        return (features.clamp(min=self.floor) - self.mean) * self.inverse_deviation


class TransformerBlock(nn.Module):
    activation: type[nn.Module] = nn.ReLU

    def __init__(self, config: EncoderConfig, attention: nn.Module | None = None) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.attention = attention or SelfAttention(config.width, config.heads, config.positions)
        self.feed_forward_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.feed_forward = self._feed_forward(config)
        self.dropout = Dropout(config.dropout)

    def _feed_forward(self, config: EncoderConfig) -> FeedForward:
        return FeedForward(config.width, config.feed_forward, self.activation(), config.dropout)

    def _attend(
        self, frames: Tensor, mask: Mask, table: Tensor, past: Sequence[Tensor]
    ) -> tuple[Tensor, KeysAndValues]:
        earlier = (past[0], past[1]) if past else None
        attended, present = self.attention(self.attention_norm(frames), mask, table, earlier)
        return frames + self.dropout(attended), present

    def forward(
        self, frames: Tensor, valid: Tensor | None, mask: Mask, table: Tensor, *past: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the frames, then the next `past`. `valid` is (batch, time), false on padding."""
        frames, present = self._attend(frames, mask, table, past)
        return frames + self.dropout(self.feed_forward(self.feed_forward_norm(frames))), *present


class ConformerBlock(TransformerBlock):
    activation = nn.SiLU

    def __init__(self, config: EncoderConfig, attention: nn.Module | None = None) -> None:
        super().__init__(config, attention)
        self.macaron_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.macaron = self._feed_forward(config)
        self.convolution_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.convolution = Convolution(config)
        self.final_norm = nn.LayerNorm(config.width, config.norm_epsilon)

    def forward(
        self, frames: Tensor, valid: Tensor | None, mask: Mask, table: Tensor, *past: Tensor
    ) -> tuple[Tensor, ...]:
        frames = frames.add(self.dropout(self.macaron(self.macaron_norm(frames))), alpha=0.5)
        frames, present = self._attend(frames, mask, table, past)
        convolved, *history = self.convolution(self.convolution_norm(frames), valid, *past[2:])
        frames = frames + self.dropout(convolved)
        update = self.dropout(self.feed_forward(self.feed_forward_norm(frames)))
        return self.final_norm(frames.add(update, alpha=0.5)), *present, *history


class Encoder(nn.Module):
    def __init__(self, config: EncoderConfig, bins: int) -> None:
        super().__init__()
        self.config = config
        self.normalisation = Normalisation(bins, config.feature_floor)
        self.subsampling = Subsampling(config.subsampling, bins, config.width)
        self.dropout = Dropout(config.dropout)
        block = ConformerBlock if config.kind == "conformer" else TransformerBlock
        self.blocks = nn.ModuleList(block(config) for _ in range(config.blocks))
        self.final_norm = nn.LayerNorm(config.width, config.norm_epsilon)

    def forward(
        self,
        features: Tensor,
        lengths: Tensor,
        chunk: int | None = None,
        left_chunks: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Encode a batch. In training, dynamic chunks replace `chunk` and `left_chunks`.

        Args:
            features: (batch, time, bins) before normalisation, padded on the right.
            lengths: (batch,), each long enough for one encoder frame.

        Returns:
            (batch, time', width) and its (batch,) lengths. Padding frames are unspecified.
        """
        config = self.config
        padding = ~masks.length_mask(lengths, features.shape[1])[..., None]
        frames, table = self._embed(features, padding, 0)
        lengths, time = config.subsampling.output_frames(lengths), frames.shape[1]
        if self.training and config.dynamic_chunks:
            chunk, left_chunks = masks.draw_chunks(time, config.dynamic_left_chunks)
        valid = masks.length_mask(lengths, time)
        mask = masks.attention_mask(valid, chunk, left_chunks)
        frames = self.dropout(frames)
        for block in self.blocks:
            frames = block(frames, valid, mask, table)[0]
        return self.final_norm(frames), lengths

    def step(
        self, features: Tensor, valid: Tensor, offset: Tensor, *state: Tensor
    ) -> tuple[Tensor, ...]:
        """Encode a (1, time, bins) chunk of a stream. Return its frames and then the next state.

        The state is the keys, the values and any convolution caches, each stacked over the blocks.
        """
        frames, table = self._embed(features, ~valid[..., None], offset)
        presents = []
        for index, block in enumerate(self.blocks):
            frames, *present = block(frames, None, None, table, *(each[index] for each in state))
            presents.append(present)
        return self.final_norm(frames), *map(torch.stack, zip(*presents, strict=True))

    def _embed(
        self, features: Tensor, padding: Tensor, offset: int | Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the input of the first block, and the table of its positions."""
        config = self.config
        features = self.normalisation(features).masked_fill(padding, 0)
        frames = self.subsampling(features, pad=isinstance(offset, int))
        time, device = frames.shape[1], frames.device
        if config.positions == "rotary":
            return frames, positions.rotations(offset, time, config.width // config.heads, device)
        table = positions.sinusoids(offset, time, config.width, device)
        frames = frames * config.width**0.5
        return frames + table if config.positions == "absolute" else frames, table
