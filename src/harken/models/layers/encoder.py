"""Transformer and Conformer encoders with chunked attention."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from harken.features.cmvn import mean_and_deviation
from harken.models.layers import masks, positions
from harken.models.layers.attention import SelfAttention
from harken.models.layers.config import EncoderConfig
from harken.models.layers.convolution import Convolution, Subsampling
from harken.models.layers.feed_forward import Dropout, FeedForward


class Normalisation(nn.Module):
    """Global mean and variance, kept with the weights."""

    mean: Tensor
    inverse_deviation: Tensor

    def __init__(self, bins: int, floor: float | None = None) -> None:
        super().__init__()
        self.floor = -math.inf if floor is None else floor
        self.register_buffer("mean", torch.zeros(bins))
        self.register_buffer("inverse_deviation", torch.ones(bins))

    def learn(self, features: Iterable[np.ndarray]) -> None:
        """Measure (frames, bins) arrays."""
        mean, deviation = mean_and_deviation(frames.clip(min=self.floor) for frames in features)
        self.mean.copy_(torch.from_numpy(mean))
        self.inverse_deviation.copy_(torch.from_numpy(1 / deviation))

    def forward(self, features: Tensor) -> Tensor:
        return (features.clamp(min=self.floor) - self.mean) * self.inverse_deviation


class TransformerBlock(nn.Module):
    activation: type[nn.Module] = nn.ReLU

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.attention = SelfAttention(config.width, config.heads, config.positions)
        self.feed_forward_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.feed_forward = self._feed_forward(config)
        self.dropout = Dropout(config.dropout)

    def _feed_forward(self, config: EncoderConfig) -> FeedForward:
        return FeedForward(config.width, config.feed_forward, self.activation(), config.dropout)

    def _attend(self, frames: Tensor, mask: Tensor, table: Tensor) -> Tensor:
        return frames + self.dropout(self.attention(self.attention_norm(frames), mask, table)[0])

    def forward(self, frames: Tensor, real: Tensor, mask: Tensor, table: Tensor) -> Tensor:
        frames = self._attend(frames, mask, table)
        return frames + self.dropout(self.feed_forward(self.feed_forward_norm(frames)))


class ConformerBlock(TransformerBlock):
    activation = nn.SiLU

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config)
        self.macaron_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.macaron = self._feed_forward(config)
        self.convolution_norm = nn.LayerNorm(config.width, config.norm_epsilon)
        self.convolution = Convolution(config)
        self.final_norm = nn.LayerNorm(config.width, config.norm_epsilon)

    def forward(self, frames: Tensor, real: Tensor, mask: Tensor, table: Tensor) -> Tensor:
        frames = frames.add(self.dropout(self.macaron(self.macaron_norm(frames))), alpha=0.5)
        frames = self._attend(frames, mask, table)
        frames = frames + self.dropout(self.convolution(self.convolution_norm(frames), real))
        update = self.dropout(self.feed_forward(self.feed_forward_norm(frames)))
        return self.final_norm(frames.add(update, alpha=0.5))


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
        padding = ~masks.real_frames(lengths, features.shape[1])[..., None]
        frames = self.subsampling(self.normalisation(features).masked_fill(padding, 0))
        lengths = config.subsampling.output_frames(lengths)
        time = frames.shape[1]
        if config.positions == "rotary":
            table = positions.rotations(0, time, config.width // config.heads, frames.device)
        else:
            table = positions.sinusoids(0, time, config.width, frames.device)
            frames = frames * config.width**0.5
        if config.positions == "absolute":
            frames = frames + table
        if self.training and config.dynamic_chunks:
            chunk, left_chunks = masks.draw_chunks(time, config.dynamic_left_chunks)
        real = masks.real_frames(lengths, time)
        mask = masks.attention_mask(real, chunk, left_chunks)
        frames = self.dropout(frames)
        for block in self.blocks:
            frames = block(frames, real, mask, table)
        return self.final_norm(frames), lengths
