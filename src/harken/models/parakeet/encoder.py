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
        """Map (batch, time, bins) to (batch, time', width) and its lengths."""
        # With channels last from the start, no layer has to reorder the large first image.
        image = features[..., None].permute(0, 3, 1, 2)
        for halving in self.halvings:
            mask = masks.length_mask(lengths, image.shape[2])[:, None, :, None]
            image, lengths = halving(image * mask).relu_(), (lengths + 1) // 2
        return self.out(image.transpose(1, 2).flatten(2)), lengths


class FastConformer(nn.Module):
    def __init__(self, config: FastConformerConfig, bins: int) -> None:
        super().__init__()
        self.config = config
        self.packs_utterances = False  # end to end in one row, so that padding costs nothing
        self._frozen: tuple[Encode, int] | None = None  # the frozen layers, and their block count
        self.subsampling = SeparableSubsampling(config, bins)
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(
            ConformerBlock(config.block, RelativeAttention(config.width, config.heads))
            for _ in range(config.blocks)
        )

    def forward(self, features: Tensor, lengths: Tensor, *_: int | None) -> tuple[Tensor, Tensor]:
        """Map (batch, time, bins) to (batch, time', width) and its lengths."""
        first, count = self._frozen or (self.embed, 0)
        frames, lengths = first(features, lengths)
        return self.run_blocks(self.blocks[count:], frames, lengths), lengths

    def wrap_frozen_layers(self, count: int, wrap: Callable[[Encode], Encode]) -> None:
        """Freeze the subsampling and `count` blocks; see `Network.wrap_frozen_layers`."""

        @torch.no_grad()
        def first(features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
            self.dropout.eval()
            frames, lengths = self.embed(features, lengths)
            return self.run_blocks(self.blocks[:count].eval(), frames, lengths), lengths

        self._frozen = wrap(first), count

    def train(self, mode: bool = True) -> "FastConformer":
        """Keep the pretrained batch norm statistics, which are better than a small batch's."""
        super().train(mode)
        for norm in self.modules():
            if self._frozen and isinstance(norm, nn.BatchNorm1d):
                norm.eval()
        return self

    def embed(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, lengths = self.subsampling(features, lengths)
        scale = self.config.width**0.5 if self.config.scales_input else 1
        return self.dropout(frames * scale), lengths

    def run_blocks(self, blocks: Iterable[nn.Module], frames: Tensor, lengths: Tensor) -> Tensor:
        """Pass (batch, time, width) frames through these blocks."""
        mask = masks.length_mask(lengths, frames.shape[1])
        hidden = frames[mask][None] if self.packs_utterances else frames
        for block in blocks:
            hidden = block(hidden, mask, mask[:, None, None], None)[0]
        return frames.index_put((mask,), hidden[0]) if self.packs_utterances else hidden
