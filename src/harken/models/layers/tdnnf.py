"""The factorised time-delay network of Kaldi's chain models (Povey and others, 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.models.layers import masks
from harken.models.layers.config import TdnnfConfig
from harken.models.layers.encoder import Normalisation
from harken.models.layers.feed_forward import Dropout

_BYPASS_SCALE = 0.66


def _splice(frames: Tensor, mask: Tensor, before: int, after: int) -> Tensor:
    """Join each frame with its neighbours, which are 0 outside the utterance."""
    padded = functional.pad(frames * mask, (0, 0, before, after))
    return torch.cat([padded[:, i : i + frames.shape[1]] for i in range(before + after + 1)], -1)


class SemiOrthogonal(nn.Linear):
    """A projection whose rows are kept orthogonal, and of one length that is free to change."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)
        nn.init.orthogonal_(self.weight)

    @torch.no_grad()
    def constrain(self) -> None:
        rows = self.weight if self.out_features <= self.in_features else self.weight.T
        gram = rows @ rows.T
        squared_length = gram.square().sum() / gram.trace()
        # The step converges quadratically, but only from nearby.
        spread = squared_length * len(gram) / gram.trace()
        speed = torch.where(spread > 1.1, 0.125, torch.where(spread > 1.02, 0.25, 0.5))
        rows -= speed * (gram @ rows / squared_length - rows)


class TdnnfBlock(nn.Module):
    """Splices the previous frame before its bottleneck, and the next frame after it."""

    def __init__(self, config: TdnnfConfig) -> None:
        super().__init__()
        self.narrow = SemiOrthogonal(2 * config.width, config.bottleneck)
        self.widen = nn.Linear(2 * config.bottleneck, config.width)
        self.norm, self.dropout = nn.LayerNorm(config.width), Dropout(config.dropout)

    def _bottleneck(self, frames: Tensor, mask: Tensor) -> Tensor:
        if not self.training:
            return self.narrow(_splice(frames, mask, 1, 0))
        # In the backward pass, shifting narrow products is far cheaper than splicing wide frames.
        halves = torch.cat(self.narrow.weight.chunk(2, 1))
        previous, current = (functional.linear(frames, halves) * mask).chunk(2, -1)
        return current + functional.pad(previous, (0, 0, 1, -1))

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        narrow = self._bottleneck(frames, mask)
        update = self.norm(self.widen(_splice(narrow, mask, 0, 1)).relu_())
        return self.dropout(update).add(frames, alpha=_BYPASS_SCALE)


class Tdnnf(nn.Module):
    """The TDNN-F encoder, which is called as `harken.models.layers.encoder.Encoder` is."""

    def __init__(self, config: TdnnfConfig, bins: int) -> None:
        super().__init__()
        self.config = config
        self.normalisation = Normalisation(bins, config.feature_floor)
        self.first = nn.Linear((2 * config.first_context + 1) * bins, config.width)
        self.norm = nn.LayerNorm(config.width)
        self.early = nn.ModuleList(TdnnfBlock(config) for _ in range(config.early_blocks))
        self.blocks = nn.ModuleList(TdnnfBlock(config) for _ in range(config.blocks))

    def forward(self, features: Tensor, lengths: Tensor, *_: int | None) -> tuple[Tensor, Tensor]:
        """Map (batch, time, bins) to (batch, time / 3, width) and its lengths."""
        config = self.config
        mask = masks.length_mask(lengths, features.shape[1])[..., None]
        frames = self.normalisation(features).masked_fill(~mask, 0)
        if config.subtract_mean:
            frames = frames - frames.sum(1, keepdim=True) / lengths[:, None, None]
        if not self.training or len(frames) == 1:
            return self._layers(frames, mask), config.output_frames(lengths)
        # Speed perturbation leaves much padding, so utterances are packed with zeros between them.
        gap = -frames.shape[1] % config.factor + config.factor * config.first_context
        frames, mask = (functional.pad(each, (0, 0, 0, gap)) for each in (frames, mask))
        lengths = config.output_frames(lengths)
        kept = masks.length_mask(lengths + config.first_context, frames.shape[1] // config.factor)
        rows = kept.repeat_interleave(config.factor, 1)
        packed = self._layers(frames[rows][None], mask[rows][None])[0]
        index = (kept.flatten().cumsum(0) - 1).view_as(kept)[:, : int(lengths.max())]
        return packed.index_select(0, index.flatten()).unflatten(0, index.shape), lengths

    def _layers(self, frames: Tensor, mask: Tensor) -> Tensor:
        config = self.config
        frames = _splice(frames, mask, config.first_context, config.first_context)
        # Without early blocks, the frames between those that are kept are never needed.
        step = 1 if self.early else config.factor
        frames = self.norm(self.first(frames[:, ::step]).relu_())
        for block in self.early:
            frames = block(frames, mask)
        frames, mask = frames[:, :: config.factor // step], mask[:, :: config.factor]
        for block in self.blocks:
            frames = block(frames, mask)
        return frames
