"""DeepSpeech2's encoder: subsampling, LSTM or GRU layers, and dense ones."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from harken.models.layers import masks
from harken.models.layers.config import RecurrentConfig
from harken.models.layers.convolution import Subsampling
from harken.models.layers.encoder import Normalisation
from harken.models.layers.feed_forward import Dropout
from harken.models.layers.recurrent import run_recurrent


class RecurrentBlock(nn.Module):
    def __init__(self, config: RecurrentConfig, inputs: int) -> None:
        super().__init__()
        kind = nn.LSTM if config.kind == "lstm" else nn.GRU
        self.forwards = kind(inputs, config.width, batch_first=True)
        self.backwards = (
            kind(inputs, config.width, batch_first=True) if config.bidirectional else None
        )
        self.norm = nn.LayerNorm(config.width * (1 + config.bidirectional))
        self.dropout = Dropout(config.dropout)

    def forward(self, frames: Tensor, lengths: Tensor, state: Any) -> tuple[Tensor, Any]:
        """(batch, time, inputs) to (batch, time, width), and the state after the last frame."""
        outputs, state = run_recurrent(self.forwards, frames, state)
        if self.backwards is not None:
            # Packed sequences would do the same, but miss the CPU's fused kernel.
            backwards, _ = run_recurrent(self.backwards, _reversed(frames, lengths))
            outputs = torch.cat([outputs, _reversed(backwards, lengths)], -1)
        return self.dropout(self.norm(outputs)), state


def _reversed(frames: Tensor, lengths: Tensor) -> Tensor:
    """Each item's real frames in reverse order, still before its padding."""
    time = frames.shape[1]
    places = lengths[:, None] - 1 - torch.arange(time, device=frames.device)
    places = torch.where(places < 0, places + time, places)
    return frames.gather(1, places[..., None].expand_as(frames))


class RecurrentEncoder(nn.Module):
    def __init__(self, config: RecurrentConfig, bins: int) -> None:
        super().__init__()
        self.config = config
        self.normalisation = Normalisation(bins, config.feature_floor)
        self.subsampling = Subsampling(config.subsampling, bins, config.width, project=False)
        self.dropout = Dropout(config.dropout)
        width = config.width * (1 + config.bidirectional)
        inputs = [self.subsampling.width] + [width] * (config.layers - 1)
        self.blocks = nn.ModuleList(RecurrentBlock(config, size) for size in inputs)
        self.dense = nn.Sequential()
        for sizes in itertools.pairwise([width, *config.dense]):
            self.dense.extend(nn.Sequential(nn.Linear(*sizes), nn.ReLU()))
        self.width = (width, *config.dense)[-1]

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int | None = None, _: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """(batch, time, bins) to (batch, time', width) and lengths, `chunk` frames at a time."""
        padding = ~masks.real_frames(lengths, features.shape[1])[..., None]
        frames = self.subsampling(self.normalisation(features).masked_fill(padding, 0))
        lengths = self.config.subsampling.output_frames(lengths)
        states, pieces = [None] * len(self.blocks), []
        for piece in self.dropout(frames).split(chunk, 1) if chunk else [self.dropout(frames)]:
            for index, block in enumerate(self.blocks):
                piece, states[index] = block(piece, lengths, states[index])
            pieces.append(piece)
        return self.dense(torch.cat(pieces, 1)), lengths

    def step(self, features: Tensor, real: Tensor, _: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """One chunk of a stream, and then the next state, with the layers on its first axis."""
        features = self.normalisation(features).masked_fill(~real[..., None], 0)
        frames, presents = self.subsampling(features, pad=False), []
        for number, block in enumerate(self.blocks):
            own = tuple(each[number, None] for each in state)
            frames, present = block(frames, None, own if len(own) > 1 else own[0])
            presents.append(present if len(own) > 1 else (present,))
        return self.dense(frames), *map(torch.cat, zip(*presents, strict=True))
