"""The Conformer's convolution on a CPU, with all between its two linear layers in one pass."""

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
        self.expand, self.out, norm = module.expand, module.out, cast(Any, module.norm)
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

    def forward(self, frames: Tensor, real: Tensor) -> tuple[Tensor]:
        """Padded or joined (batch, time, width) to the same; see `masks.spans`."""
        halves, mixed = self.expand(frames).contiguous().numpy(), torch.zeros(frames.shape)
        spans = np.array(masks.spans(real, *frames.shape[:2]))
        _mix(halves, spans, self.taps.numpy(), self.shift.numpy(), mixed.numpy())
        return (self.out(mixed),)


@kernel
def _mix(halves: ndarray, spans: ndarray, taps: ndarray, shift: ndarray, mixed: ndarray) -> None:
    """Gates (batch, time, 2 * width) in place; then (kernel, width) taps, and swish."""
    _, time, width = mixed.shape
    reach = len(taps) // 2
    for item, start, end in spans:
        first, real = item * time + start, end - start
        for row in range(first, first + real):
            for at in range(2 * row * width, (2 * row + 1) * width, LANES):
                store(halves, at, load(halves, at) * rough_sigmoid(load(halves, at + width)))
        for middle in range(real):
            for at in range(0, width, LANES):
                sums = load(shift, at)
                for near in range(max(0, middle - reach), min(real, middle + reach + 1)):
                    tap = load(taps, (near - middle + reach) * width + at)
                    sums = sums + tap * load(halves, (first + near) * 2 * width + at)
                store(mixed, (first + middle) * width + at, sums * rough_sigmoid(sums))
