"""The Conformer's convolution and the subsampling before the first block."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.errors import ConfigError
from harken.models.layers.config import EncoderConfig, SubsamplingConfig

_NAMES = "first", "second", "third"
_MIN_SLOW_CHANNELS = 128


def _has_slow_gradients(layer: nn.Conv2d) -> bool:
    """Whether matrix products would give the gradient several times quicker than the layer does."""
    is_trained = layer.weight.requires_grad and torch.is_grad_enabled()
    is_cpu_float32 = layer.weight.is_cpu and not torch.is_autocast_enabled("cpu")
    return is_trained and is_cpu_float32 and layer.in_channels >= _MIN_SLOW_CHANNELS


def _unfold(image: Tensor, layer: nn.Conv2d) -> Tensor:
    """Unfold (batch, time, bins, channels) to (batch, time', bins', values in a kernel)."""
    for axis, kernel, stride in zip((1, 2), layer.kernel_size, layer.stride, strict=True):
        image = image.unfold(axis, kernel, stride)
    return image.movedim(3, -1).flatten(3)


def _convolve_by_matmul(features: Tensor, first: nn.Conv2d, second: nn.Conv2d) -> Tensor:
    """Apply both layers and their ReLUs: (batch, time, bins) to (batch, channels, time', bins').

    The first is computed anew for each window of the second, so no gradient is scattered back.
    """
    # A column of ones carries the bias, which saves two passes over the largest tensor.
    windows = functional.pad(_unfold(features[..., None], first), (0, 1), value=1)
    # The weight is (inputs, outputs). Transposed, MKL's gradient takes 15 times as long on AMD.
    weight = torch.cat([first.weight.flatten(1).T, cast(Tensor, first.bias)[None]])
    nested = _unfold(windows, second)
    hidden = (nested.reshape(-1, len(weight)) @ weight).relu_()
    weight = second.weight.movedim(1, -1).flatten(1)
    image = functional.linear(hidden.view(*nested.shape[:3], -1), weight, second.bias)
    return image.relu().movedim(-1, 1)


class Subsampling(nn.Module):
    def __init__(
        self, config: SubsamplingConfig, bins: int, width: int, project: bool = True
    ) -> None:
        """Without `project`, a frame is the channels of all bins, and `width` is ignored."""
        super().__init__()
        self.config = config
        channels = config.channels or width
        if bins < config.context:
            raise ConfigError(
                f"Subsampling by {config.factor} needs {config.context} bins or more."
            )
        for name, (kernel, stride) in zip(_NAMES, config.convolutions, strict=False):
            inputs = 1 if name == _NAMES[0] else channels
            strides = stride, max(stride, 2)
            self.add_module(name, nn.Conv2d(inputs, channels, kernel, strides))
            bins = (bins - kernel) // strides[1] + 1
        joined = channels * bins
        self.out = nn.Linear(joined, width) if project else nn.Identity()
        self.width = width if project else joined

    def forward(self, features: Tensor, pad: bool = True) -> Tensor:
        """Map (batch, time, bins), zero on padding, to (batch, output_frames(time), width).

        A chunk of a stream is padded already, so `pad` is false for it.
        """
        features = functional.pad(features, (0, 0, *self.config.padding)) if pad else features
        layers = [getattr(self, name) for name in _NAMES[: len(self.config.convolutions)]]
        # With channels last from the start, no layer has to reorder the large first image.
        image = features[..., None].permute(0, 3, 1, 2)
        if _has_slow_gradients(layers[1]):
            image, layers = _convolve_by_matmul(features, *layers[:2]), layers[2:]
        for layer in layers:
            image = layer(image).relu_()
        return self.out(image.transpose(1, 2).flatten(2))


class Convolution(nn.Module):
    """The Conformer's module: pointwise, GLU, depthwise, norm, swish, pointwise."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width, kernel = config.width, config.conv_kernel
        self.history = kernel - 1 if config.causal else 0
        self.expand = nn.Linear(width, 2 * width)
        # As a channels-last image, (batch, time, width) needs no transposed copy.
        padding = (0, 0 if config.causal else kernel // 2)
        self.depthwise = nn.Conv2d(width, width, (1, kernel), padding=padding, groups=width)
        self.norm = nn.LayerNorm(width) if config.conv_norm == "layer" else nn.BatchNorm1d(width)
        self.out = nn.Linear(width, width)

    def forward(
        self, frames: Tensor, mask: Tensor | None, past: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Convolve (batch, time, width) frames, whose (batch, time) mask is false on padding.

        Given the (batch, history, width) `past` of a stream, it also returns the next one.
        """
        gated = functional.glu(self.expand(frames))
        present = []
        if self.history:
            # WeNet pads with zeros before the pointwise layer, which leaves that layer's bias.
            fill = functional.glu(self.expand.bias).to(gated.dtype)
            earlier = fill.expand(gated.shape[0], self.history, -1) if past is None else past + fill
            gated = torch.cat([earlier, gated], 1)
            present = [] if past is None else [gated[:, -self.history :] - fill]
        elif mask is not None:
            gated = gated * mask[..., None]
        convolved = self.depthwise(gated[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]
        return self.out(functional.silu(self._normalise(convolved, mask))), *present

    def _normalise(self, frames: Tensor, mask: Tensor | None) -> Tensor:
        if isinstance(self.norm, nn.LayerNorm):
            return self.norm(frames)
        if mask is None or not self.norm.training:
            return self.norm(frames.mT).mT
        # Padding must stay out of the batch's statistics.
        return frames.index_put((mask,), self.norm(frames[mask]).to(frames.dtype))
