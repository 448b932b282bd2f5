"""Fused subsampling for decoding on a CPU. It never stores the first image, of 3 MB a second."""

from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from harken.collate import collate_frames
from harken.models.inference.linear import linear_from_weight
from harken.simd import LANES, aligned_zeros, inline, kernel, load, maximum, splat, store


class CpuSubsampling(nn.Module):
    """Replaces a `SeparableSubsampling` with 2 or more halvings and a multiple of 16 channels."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.spatial = nn.ParameterList(_taps_and_bias(each[0]) for each in module.halvings)
        self.pointwise = nn.ModuleList(
            linear_from_weight(layer.weight.flatten(1), layer.bias)
            for _, layer in module.halvings[1:]
        )
        self.out = module.out

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map (batch, time, bins) to (batch, time', width) and its lengths."""
        images = [self._image(x[:n].numpy()) for x, n in zip(features, lengths, strict=True)]
        frames = self.out(collate_frames(images))
        return frames, torch.tensor([len(each) for each in images])

    def _image(self, features: ndarray) -> Tensor:
        """Map one utterance's (time, bins) to (time', channels * bins')."""
        first, second, *later = (each.detach().numpy() for each in self.spatial)
        (time, bins), channels = features.shape, first.shape[1]
        image = torch.empty(-(-time // 4), -(-bins // 4), channels)
        _halve_twice(np.pad(features, (1, 2)), first, second, image.numpy())
        image = self.pointwise[0](image)
        for taps, pointwise in zip(later, self.pointwise[1:], strict=True):
            halved = torch.empty(-(-len(image) // 2), -(-image.shape[1] // 2), channels)
            _halve(image.contiguous().numpy(), taps, halved.numpy())
            image = pointwise(halved)
        return image.relu_().mT.flatten(1)


def _taps_and_bias(layer: Any) -> Tensor:
    """Stack a 3x3 convolution's taps and its bias as (10, channels)."""
    if layer.weight.is_meta:
        return layer.weight.new_empty(10, len(layer.weight))
    return torch.cat([layer.weight.flatten(1).T, layer.bias[None]]).contiguous()


@inline
def _depthwise_row(source: ndarray, rows: int, taps: ndarray, time: int, halved: ndarray) -> None:
    """Apply a ReLU and a depthwise convolution, for one `time` of (time, bins, channels) `halved`.

    If `source` is shorter than the image's `rows`, it is a ring buffer of the latest ones.
    """
    (held, source_bins, channels), bins = source.shape, halved.shape[1]
    for bin in range(bins):
        start = (time * bins + bin) * channels
        for i in range(0, channels, LANES):
            store(halved, start + i, load(taps, 9 * channels + i))
        for tap in range(9):
            row, column = 2 * time + tap // 3 - 1, 2 * bin + tap % 3 - 1
            if 0 <= row < rows and 0 <= column < source_bins:
                first = (row % held * source_bins + column) * channels
                for i in range(0, channels, LANES):
                    value = maximum(load(source, first + i), splat(0))
                    value = value * load(taps, tap * channels + i)
                    store(halved, start + i, load(halved, start + i) + value)


@kernel
def _halve_twice(padded: ndarray, first: ndarray, second: ndarray, image: ndarray) -> None:
    """Convolve (1 + time + 2, 1 + bins + 2), then apply a ReLU and a depthwise convolution."""
    rows, bins, channels = (padded.shape[0] - 2) // 2, (padded.shape[1] - 2) // 2, image.shape[2]
    latest = aligned_zeros(3 * bins * channels).reshape(3, bins, channels)
    for time in range(len(image)):
        for row in range(2 * time, min(2 * time + 2, rows)):
            for column in range(bins):
                start = (row % 3 * bins + column) * channels
                for i in range(0, channels, LANES):
                    sums = load(first, 9 * channels + i)
                    for tap in range(9):
                        place = np.uint64(2 * row + tap // 3), np.uint64(2 * column + tap % 3)
                        sums = sums + splat(padded[place]) * load(first, tap * channels + i)
                    store(latest, start + i, sums)
        _depthwise_row(latest, rows, second, time, image)


@kernel
def _halve(image: ndarray, taps: ndarray, halved: ndarray) -> None:
    for time in range(len(halved)):
        _depthwise_row(image, len(image), taps, time, halved)
