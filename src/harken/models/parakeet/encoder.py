"""The FastConformer (Rekesh and others, 2023): Conformer blocks after a cheap subsampling by 8."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from harken.models.layers import masks
from harken.models.layers.attention import RelativeAttention
from harken.models.layers.encoder import ConformerBlock
from harken.models.layers.feed_forward import Dropout
from harken.models.network import Encode
from harken.models.parakeet.description import FastConformerConfig


class SeparableSubsampling(nn.Module):
    def __init__(self, config: FastConformerConfig, bins: int) -> None:
        super().__init__()
        channels = config.channels
        self.halvings = nn.ModuleList([nn.Sequential(nn.Conv2d(1, channels, 3, 2, 1))])
        for _ in range(config.halvings - 1):
            depthwise = nn.Conv2d(channels, channels, 3, 2, 1, groups=channels)
            self.halvings.append(nn.Sequential(depthwise, nn.Conv2d(channels, channels, 1)))
        self.out = nn.Linear(channels * -(-bins // 2**config.halvings), config.width)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, time, bins) to (batch, time', width) and its lengths."""
        # With channels last from the start, no layer has to reorder the large first image.
        image = features[..., None].permute(0, 3, 1, 2)
        for halving in self.halvings:
            is_real = masks.real_frames(lengths, image.shape[2])[:, None, :, None]
            image, lengths = halving(image * is_real).relu_(), (lengths + 1) // 2
        return self.out(image.transpose(1, 2).flatten(2)), lengths


class FastConformer(nn.Module):
    def __init__(self, config: FastConformerConfig, bins: int) -> None:
        super().__init__()
        self.config = config
        self.joins_utterances = False  # so that padding costs nothing, if its layers can take that
        self._frozen: tuple[Encode, int] | None = None  # with the number of its blocks
        self.subsampling = SeparableSubsampling(config, bins)
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(
            ConformerBlock(config.block, RelativeAttention(config.width, config.heads))
            for _ in range(config.blocks)
        )

    def forward(self, features: Tensor, lengths: Tensor, *_: int | None) -> tuple[Tensor, Tensor]:
        """(batch, time, bins) to (batch, time', width) and its lengths."""
        first, count = self._frozen or (self.embed, 0)
        frames, lengths = first(features, lengths)
        return self.through(self.blocks[count:], frames, lengths), lengths

    def set_apart(self, count: int, wrap: Callable[[Encode], Encode]) -> None:
        """See `Network.set_apart`."""

        @torch.no_grad()
        def first(features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
            self.dropout.eval()
            frames, lengths = self.embed(features, lengths)
            return self.through(self.blocks[:count].eval(), frames, lengths), lengths

        self._frozen = wrap(first), count

    def train(self, mode: bool = True) -> "FastConformer":
        """The statistics of a large corpus are worth more than those of a small batch."""
        super().train(mode)
        for norm in self.modules() if self._frozen else ():
            if isinstance(norm, nn.BatchNorm1d):
                norm.eval()
        return self

    def embed(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, lengths = self.subsampling(features, lengths)
        scale = self.config.width**0.5 if self.config.scales_input else 1
        return self.dropout(frames * scale), lengths

    def through(self, blocks: Iterable[nn.Module], frames: Tensor, lengths: Tensor) -> Tensor:
        """(batch, time, width) to the same."""
        real = masks.real_frames(lengths, frames.shape[1])
        hidden = frames[real][None] if self.joins_utterances else frames
        for block in blocks:
            hidden = block(hidden, real, real[:, None, None], None)[0]
        return frames.index_put((real,), hidden[0]) if self.joins_utterances else hidden
