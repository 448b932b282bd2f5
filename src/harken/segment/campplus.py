"""CAM++ (Wang and others, 2023), which turns a second or two of speech into a speaker embedding.

The layers are numbered as in 3D-Speaker's checkpoints, whose names `RENAMES` gives.
"""

import torch
from torch import Tensor, nn

BINS = 80
_CHANNELS, _BOTTLENECK, _GROWTH, _EMBEDDING = 32, 128, 32, 192
_BLOCKS = (12, 1), (24, 2), (16, 2)  # layers, and their dilation

RENAMES = [
    (r"^front\.0\.", "head.conv1."),
    (r"^front\.1\.", "head.bn1."),
    (r"^front\.3\.", "head.layer1.0."),
    (r"^front\.4\.", "head.layer1.1."),
    (r"^front\.5\.", "head.layer2.0."),
    (r"^front\.6\.", "head.layer2.1."),
    (r"^front\.7\.", "head.conv2."),
    (r"^front\.8\.", "head.bn2."),
    (r"^first\.0\.", "xvector.tdnn.linear."),
    (r"^first\.1\.", "xvector.tdnn.nonlinear.batchnorm."),
    (r"^blocks\.(\d+)\.(\d+)\.", r"xvector.block\1.tdnnd\2."),
    (r"\.squeeze\.0\.", ".nonlinear1.batchnorm."),
    (r"\.squeeze\.2\.", ".linear1."),
    (r"\.squeeze\.3\.", ".nonlinear2.batchnorm."),
    (r"\.local\.", ".cam_layer.linear_local."),
    (r"\.mask\.0\.", ".cam_layer.linear1."),
    (r"\.mask\.2\.", ".cam_layer.linear2."),
    (r"^transitions\.(\d+)\.0\.", r"xvector.transit\1.nonlinear.batchnorm."),
    (r"^transitions\.(\d+)\.2\.", r"xvector.transit\1.linear."),
    (r"^last\.", "xvector.out_nonlinear.batchnorm."),
    (r"^embed\.0\.", "xvector.dense.linear."),
    (r"^embed\.1\.", "xvector.dense.nonlinear.batchnorm."),
]


def _conv2d(inputs: int, size: int, stride: int) -> nn.Conv2d:
    """Make a convolution that strides over frequency only."""
    return nn.Conv2d(inputs, _CHANNELS, size, (stride, 1), size // 2, bias=False)


def _projection(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.BatchNorm1d(inputs), nn.ReLU(), nn.Conv1d(inputs, outputs, 1, bias=False)]


class _Residual(nn.Module):
    def __init__(self, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv2d(_CHANNELS, 3, stride), nn.BatchNorm2d(_CHANNELS)
        self.conv2, self.bn2 = _conv2d(_CHANNELS, 3, 1), nn.BatchNorm2d(_CHANNELS)
        downsample = _conv2d(_CHANNELS, 1, stride), nn.BatchNorm2d(_CHANNELS)
        self.shortcut = nn.Sequential(*downsample) if stride > 1 else nn.Sequential()

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.bn1(self.conv1(inputs)).relu()
        return torch.relu(self.bn2(self.conv2(hidden)) + self.shortcut(inputs))


class _MaskedLayer(nn.Module):
    """A dense TDNN layer whose new channels are gated by a context-aware mask (CAM)."""

    def __init__(self, inputs: int, dilation: int) -> None:
        super().__init__()
        self.squeeze = nn.Sequential(
            *_projection(inputs, _BOTTLENECK), nn.BatchNorm1d(_BOTTLENECK), nn.ReLU()
        )
        self.local = nn.Conv1d(_BOTTLENECK, _GROWTH, 3, 1, dilation, dilation, bias=False)
        half = _BOTTLENECK // 2
        self.mask = nn.Sequential(
            nn.Conv1d(_BOTTLENECK, half, 1), nn.ReLU(), nn.Conv1d(half, _GROWTH, 1), nn.Sigmoid()
        )

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.squeeze(inputs)
        # CAM++ adds the two-second mean to the global mean. Within one window they are equal.
        return torch.mul(self.local(hidden), self.mask(2 * hidden.mean(2, keepdim=True)))


class CamPlusPlus(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stem = [_conv2d(1, 3, 1), nn.BatchNorm2d(_CHANNELS), nn.ReLU()]
        residuals = [_Residual(stride) for stride in (2, 1, 2, 1)]
        downsample = [_conv2d(_CHANNELS, 3, 2), nn.BatchNorm2d(_CHANNELS), nn.ReLU()]
        self.front = nn.Sequential(*stem, *residuals, *downsample)
        width = _BOTTLENECK
        first = nn.Conv1d(_CHANNELS * BINS // 8, width, 5, 2, 2, bias=False)
        self.first = nn.Sequential(first, nn.BatchNorm1d(width), nn.ReLU())
        self.blocks, self.transitions = nn.ModuleDict(), nn.ModuleDict()
        for number, (count, dilation) in enumerate(_BLOCKS, 1):
            self.blocks[str(number)] = nn.ModuleDict(
                {str(n + 1): _MaskedLayer(width + n * _GROWTH, dilation) for n in range(count)}
            )
            width = (width + count * _GROWTH) // 2
            self.transitions[str(number)] = nn.Sequential(*_projection(2 * width, width))
        self.last = nn.BatchNorm1d(width)
        self.embed = nn.Sequential(
            nn.Linear(2 * width, _EMBEDDING, bias=False), nn.BatchNorm1d(_EMBEDDING, affine=False)
        )

    def forward(self, features: Tensor) -> Tensor:
        """(windows, at most 200 frames, 80) of Kaldi's fbank to (windows, 192)."""
        values = (features - features.mean(1, keepdim=True)).transpose(1, 2)[:, None]
        values = self.front(values.contiguous(memory_format=torch.channels_last))
        values = self.first(values.flatten(1, 2))
        for block, transition in zip(self.blocks.values(), self.transitions.values(), strict=True):
            for layer in block.children():
                values = torch.cat([values, layer(values)], 1)
            values = transition(values)
        values = self.last(values).relu()
        return self.embed(torch.cat([values.mean(2), values.std(2)], 1))
