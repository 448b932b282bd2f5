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
        rnn = nn.LSTM if config.kind == "lstm" else nn.GRU
        self.forwards = rnn(inputs, config.width, batch_first=True)
        self.backwards = (
            rnn(inputs, config.width, batch_first=True) if config.bidirectional else None
        )
        self.norm = nn.LayerNorm(config.width * (2 if config.bidirectional else 1))
        self.dropout = Dropout(config.dropout)

    def forward(self, frames: Tensor, lengths: Tensor, state: Any) -> tuple[Tensor, Any]:
        """Map (batch, time, inputs) to (batch, time, width), and return the final state too."""
        outputs, state = run_recurrent(self.forwards, frames, state)
        if self.backwards is not None:
            # Packed sequences would do the same, but miss the CPU's fused kernel.
            backwards, _ = run_recurrent(self.backwards, _reversed(frames, lengths))
            outputs = torch.cat([outputs, _reversed(backwards, lengths)], -1)
        return self.dropout(self.norm(outputs)), state


def _reversed(frames: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each utterance's frames, and leave its padding after them."""
    time = frames.shape[1]
    index = lengths[:, None] - 1 - torch.arange(time, device=frames.device)
    index = torch.where(index < 0, index + time, index)
    return frames.gather(1, index[..., None].expand_as(frames))


class RecurrentEncoder(nn.Module):
    def __init__(self, config: RecurrentConfig, bins: int) -> None:
        super().__init__()
        self.config = config
        self.normalisation = Normalisation(bins, config.feature_floor)
        self.subsampling = Subsampling(config.subsampling, bins, config.width, project=False)
        self.dropout = Dropout(config.dropout)
        width = config.width * (2 if config.bidirectional else 1)
        inputs = [self.subsampling.width] + [width] * (config.layers - 1)
        self.blocks = nn.ModuleList(RecurrentBlock(config, size) for size in inputs)
        self.dense = nn.Sequential()
        for sizes in itertools.pairwise([width, *config.dense]):
            self.dense.extend(nn.Sequential(nn.Linear(*sizes), nn.ReLU()))
        self.width = (width, *config.dense)[-1]

    def forward(
        self, features: Tensor, lengths: Tensor, chunk: int | None = None, _: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Map (batch, time, bins) to (batch, time', width) and lengths, `chunk` at a time."""
        padding = ~masks.length_mask(lengths, features.shape[1])[..., None]
        features = self.normalisation(features).masked_fill(padding, 0)
        frames = self.dropout(self.subsampling(features))
        lengths = self.config.subsampling.output_frames(lengths)
        states = [None] * len(self.blocks)
        outputs = []
        for hidden in frames.split(chunk, 1) if chunk else [frames]:
            for index, block in enumerate(self.blocks):
                hidden, states[index] = block(hidden, lengths, states[index])
            outputs.append(hidden)
        return self.dense(torch.cat(outputs, 1)), lengths

    def step(self, features: Tensor, mask: Tensor, _: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """Encode a chunk of a stream. Return its frames and then the (layers, 1, width) states."""
        features = self.normalisation(features).masked_fill(~mask[..., None], 0)
        frames, presents = self.subsampling(features, pad=False), []
        for index, block in enumerate(self.blocks):
            past = tuple(each[index, None] for each in state)
            frames, present = block(frames, None, past if len(past) > 1 else past[0])
            presents.append(present if len(past) > 1 else (present,))
        return self.dense(frames), *map(torch.cat, zip(*presents, strict=True))
