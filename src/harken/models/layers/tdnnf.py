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
    """It sees one frame to each side: the earlier before its bottleneck, the later after."""

    def __init__(self, config: TdnnfConfig) -> None:
        super().__init__()
        self.narrow = SemiOrthogonal(2 * config.width, config.bottleneck)
        self.widen = nn.Linear(2 * config.bottleneck, config.width)
        self.norm, self.dropout = nn.LayerNorm(config.width), Dropout(config.dropout)

    def _narrowed(self, frames: Tensor, real: Tensor) -> Tensor:
        if not self.training:
            return self.narrow(_spliced(frames, real, 1, 0))
        # In the backward pass, shifting narrow products is far cheaper than splicing wide frames.
        halves = torch.cat(self.narrow.weight.chunk(2, 1))
        earlier, own = (functional.linear(frames, halves) * real).chunk(2, -1)
        return own + functional.pad(earlier, (0, 0, 1, -1))

    def forward(self, frames: Tensor, real: Tensor) -> Tensor:
        narrow = self._narrowed(frames, real)
        update = self.norm(self.widen(_spliced(narrow, real, 0, 1)).relu_())
        return self.dropout(update).add(frames, alpha=_BYPASS)


class Tdnnf(nn.Module):
    """Called as `harken.models.layers.encoder.Encoder` is."""

    def __init__(self, config: TdnnfConfig, bins: int) -> None:
        super().__init__()
        self.config = config
        self.normalisation = Normalisation(bins, config.feature_floor)
        self.first = nn.Linear((2 * config.first_context + 1) * bins, config.width)
        self.norm = nn.LayerNorm(config.width)
        self.early = nn.ModuleList(TdnnfBlock(config) for _ in range(config.early_blocks))
        self.blocks = nn.ModuleList(TdnnfBlock(config) for _ in range(config.blocks))

    def forward(self, features: Tensor, lengths: Tensor, *_: int | None) -> tuple[Tensor, Tensor]:
        """(batch, time, bins) to (batch, time / 3, width) and its lengths."""
        config, real = self.config, masks.real_frames(lengths, features.shape[1])[..., None]
        frames = self.normalisation(features).masked_fill(~real, 0)
        if config.subtract_mean:
            frames = frames - frames.sum(1, keepdim=True) / lengths[:, None, None]
        if not self.training or len(frames) == 1:
            return self._layers(frames, real), config.output_frames(lengths)
        # Changes of speed leave much padding, so the utterances go end to end, with zeros between.
        spare = -frames.shape[1] % config.factor + config.factor * config.first_context
        frames, real = (functional.pad(each, (0, 0, 0, spare)) for each in (frames, real))
        lengths = config.output_frames(lengths)
        kept = masks.real_frames(lengths + config.first_context, frames.shape[1] // config.factor)
        rows = kept.repeat_interleave(config.factor, 1)
        joined = self._layers(frames[rows][None], real[rows][None])[0]
        places = (kept.flatten().cumsum(0) - 1).view_as(kept)[:, : int(lengths.max())]
        return joined.index_select(0, places.flatten()).unflatten(0, places.shape), lengths

    def _layers(self, frames: Tensor, real: Tensor) -> Tensor:
        config = self.config
        frames = _spliced(frames, real, config.first_context, config.first_context)
        # Without early blocks, the frames between those that are kept are never needed.
        step = 1 if self.early else config.factor
        frames = self.norm(self.first(frames[:, ::step]).relu_())
        for block in self.early:
            frames = block(frames, real)
        frames, real = frames[:, :: config.factor // step], real[:, :: config.factor]
        for block in self.blocks:
            frames = block(frames, real)
        return frames
