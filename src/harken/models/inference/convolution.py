"""The Conformer's convolution on a CPU, fused into one pass between its two linear layers."""

from typing import Any, cast

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from harken.models.layers import masks
from harken.models.layers.convolution import Convolution
from harken.simd import LANES, kernel, load, rough_sigmoid, store


class CpuConvolution(nn.Module):
    def __init__(self, module: Convolution) -> None:
        super().__init__()
        self.expand, self.out = module.expand, module.out
        norm: Any = module.norm
        taps, shift = module.depthwise.weight.flatten(1), cast(Tensor, module.depthwise.bias)
        if not taps.is_meta:
            taps, shift = nn.utils.fuse_linear_bn_weights(
                taps, shift, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
            )
        self.taps, self.shift = nn.Buffer(taps.data.T.contiguous()), nn.Buffer(shift.data)

    @staticmethod
    def fits(module: Convolution) -> bool:
        is_centred = not module.history and module.depthwise.kernel_size[1] % 2 == 1
        has_whole_vectors = module.depthwise.in_channels % 16 == 0
        return is_centred and has_whole_vectors and isinstance(module.norm, nn.BatchNorm1d)

    def forward(self, frames: Tensor, mask: Tensor) -> tuple[Tensor]:
        """Convolve (batch, time, width) frames, which are padded or packed; see `masks.spans`."""
        halves = self.expand(frames).contiguous().numpy()
        outputs = torch.zeros(frames.shape)
        spans = np.array(masks.spans(mask, *frames.shape[:2]))
        _convolve(halves, spans, self.taps.numpy(), self.shift.numpy(), outputs.numpy())
        return (self.out(outputs),)


@kernel
def _convolve(halves: ndarray, spans: ndarray, taps: ndarray, shift: ndarray, out: ndarray) -> None:
    """Apply the GLU to (batch, time, 2 * width) in place, then (kernel, width) taps and swish."""
    _, time, width = out.shape
    radius = len(taps) // 2
    for item, start, end in spans:
        first, length = item * time + start, end - start
        for row in range(first, first + length):
            for i in range(2 * row * width, (2 * row + 1) * width, LANES):
                store(halves, i, load(halves, i) * rough_sigmoid(load(halves, i + width)))
        for centre in range(length):
            for i in range(0, width, LANES):
                sums = load(shift, i)
                for frame in range(max(0, centre - radius), min(length, centre + radius + 1)):
                    tap = load(taps, (frame - centre + radius) * width + i)
                    sums = sums + tap * load(halves, (first + frame) * 2 * width + i)
                store(out, (first + centre) * width + i, sums * rough_sigmoid(sums))
