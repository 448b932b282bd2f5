"""The factorised time-delay network of Kaldi's chain models (Povey and others, 2018)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.models.layers import masks
from harken.models.layers.config import TdnnfConfig
from harken.models.layers.encoder import Normalisation
from harken.models.layers.feed_forward import Dropout

_BYPASS = 0.66


def _spliced(frames: Tensor, real: Tensor, before: int, after: int) -> Tensor:
    """Each frame with its neighbours, which are 0 outside the utterance."""
    padded = functional.pad(frames * real, (0, 0, before, after))
    return torch.cat([padded[:, at : at + frames.shape[1]] for at in range(before + after + 1)], -1)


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
        speed = 0.5 ** (1 + (spread > 1.02).int() + (spread > 1.1).int())
        rows -= speed * (gram @ rows / squared_length - rows)


class TdnnfBlock(nn.Module):
    """It sees `reach` frames to each side: the earlier before its bottleneck, the later after."""

    def __init__(self, config: TdnnfConfig, reach: int) -> None:
        super().__init__()
        self.reach = reach
        self.narrow = SemiOrthogonal((1 + reach) * config.width, config.bottleneck)
        self.widen = nn.Linear((1 + reach) * config.bottleneck, config.width)
        self.norm, self.dropout = nn.LayerNorm(config.width), Dropout(config.dropout)

    def forward(self, frames: Tensor, real: Tensor) -> Tensor:
        narrow = self.narrow(_spliced(frames, real, self.reach, 0))
        update = self.norm(self.widen(_spliced(narrow, real, 0, self.reach)).relu_())
        return self.dropout(update).add(frames, alpha=_BYPASS)


class Tdnnf(nn.Module):
    """Called as `harken.models.layers.encoder.Encoder` is."""

    def __init__(self, config: TdnnfConfig, bins: int) -> None:
        super().__init__()
        self.config = config
        self.normalisation = Normalisation(bins, config.feature_floor)
        self.first = nn.Linear((2 * config.first_context + 1) * bins, config.width)
        self.norm = nn.LayerNorm(config.width)
        self.early = nn.ModuleList(TdnnfBlock(config, 1) for _ in range(config.early_blocks))
        self.blocks = nn.ModuleList(TdnnfBlock(config, 1) for _ in range(config.blocks))

    def forward(self, features: Tensor, lengths: Tensor, *_: int | None) -> tuple[Tensor, Tensor]:
        """(batch, time, bins) to (batch, time / 3, width) and its lengths."""
        config, real = self.config, masks.real_frames(lengths, features.shape[1])[..., None]
        frames = self.normalisation(features).masked_fill(~real, 0)
        if config.subtract_mean:
            frames = frames - frames.sum(1, keepdim=True) / lengths[:, None, None]
        frames = _spliced(frames, real, config.first_context, config.first_context)
        # Without early blocks, the frames between those that are kept are never needed.
        step = 1 if self.early else config.factor
        frames = self.norm(self.first(frames[:, ::step]).relu_())
        for block in self.early:
            frames = block(frames, real)
        frames, real = frames[:, :: config.factor // step], real[:, :: config.factor]
        for block in self.blocks:
            frames = block(frames, real)
        return frames, config.output_frames(lengths)
