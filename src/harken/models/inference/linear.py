"""Linear layers for decoding, in each precision. All take and give float32."""

import functools
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.models.inference import hardware, int8_kernels
from harken.models.layers.feed_forward import FusableLinear

# Each activation as x * sigmoid(a * x + b * x**3). GELU's error, 5e-4, is far below int8's.
_GATES: dict[type[nn.Module], tuple[float, float]] = {
    nn.SiLU: (1.0, 0.0),
    nn.GELU: (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)),
    nn.ReLU: (1e9, 0.0),
}


def linear_from_weight(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """Wrap an (outputs, inputs) weight in a plain layer, without copying it."""
    layer = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    if bias is not None:
        layer.bias = nn.Parameter(bias)
    return layer


class Float32Linear(nn.Module):
    """Calls oneDNN. PyTorch would call MKL, which keeps to AVX2 on AMD, at half the speed."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")


class BFloat16Linear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.halved, self.bias = nn.Buffer(layer.weight.detach().bfloat16()), layer.bias

    @functools.cached_property
    def weight(self) -> Tensor:
        """The float32 weight, for a module of `transformers` that reads it directly."""
        return self.halved.float()

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = functional.linear(inputs.bfloat16(), self.halved).float()
        return outputs if self.bias is None else outputs.add_(self.bias)


class Int8Linear(FusableLinear):
    """An 8-bit layer. Its sums are integers, so a row's result is the same in any batch.

    Args:
        is_stepwise: whether a search gives it a few rows at a time, for which packed weights are
            several times quicker. Other layers use the mapped file, if the processor allows.
    """

    def __init__(self, layer: nn.Linear, is_stepwise: bool) -> None:
        super().__init__()
        weight = layer.weight.detach()
        self.codes = nn.Buffer(weight.new_empty(weight.shape[::-1], dtype=torch.int8))
        self.scales = nn.Buffer(weight.new_empty(len(weight)))
        bias = weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.data
        self.bias = nn.Buffer(bias)
        if not weight.is_meta:
            codes = np.empty(weight.shape, np.int8)
            int8_kernels.quantise(weight.contiguous().numpy(), 127, 0, codes, self.scales.numpy())
            self.codes.copy_(torch.from_numpy(codes).T)  # (inputs, outputs) multiplies quickest
        self._is_packed = hardware.has_onednn() and (is_stepwise or not hardware.has_fast_int_mm())
        self._levels = 63 if self._is_packed and not hardware.has_exact_int8_sums() else 127
        self._zero = self._levels + 1 if self._is_packed else 0

    @staticmethod
    def fits(layer: nn.Linear) -> bool:
        return layer.in_features % int8_kernels.BLOCK == 0

    @functools.cached_property
    def weight(self) -> Tensor:
        """The float32 weight, for a module of `transformers` that reads it directly."""
        return (self(torch.eye(len(self.codes))) - self.bias).T.contiguous()

    @functools.cached_property
    def _packed(self) -> hardware.Packed:
        return hardware.pack(self.codes.T.contiguous())

    @functools.cached_property
    def _scales_and_bias(self) -> tuple[np.ndarray, np.ndarray]:
        return self.scales.numpy(), self.bias.numpy()

    def forward(self, inputs: Tensor) -> Tensor:
        codes, scales = self._quantise(inputs)
        return self._dequantise(self._multiply(codes), scales, inputs)

    def fused(self, activation: nn.Module, second: nn.Module, inputs: Tensor) -> Tensor:
        """Compute `second(activation(self(inputs)))`, with one pass over the hidden values."""
        gate = _GATES.get(type(activation))
        if not (gate and isinstance(second, Int8Linear)):
            return second(activation(self(inputs)))
        codes, scales = self._quantise(inputs)
        sums, codes = self._multiply(codes), second._empty_codes(len(codes))
        int8_kernels.activate_and_quantise(
            sums, scales, *self._scales_and_bias, gate, second._levels, second._zero, codes
        )
        del sums
        return second._dequantise(second._multiply(codes), scales, inputs)

    def _empty_codes(self, rows: int) -> np.ndarray:
        dtype = torch.uint8 if self._is_packed else torch.int8
        return torch.empty(rows, len(self.codes), dtype=dtype).numpy()

    def _quantise(self, inputs: Tensor) -> tuple[np.ndarray, np.ndarray]:
        values = inputs.detach().contiguous().numpy().reshape(-1, len(self.codes))
        codes, scales = self._empty_codes(len(values)), np.empty(len(values), np.float32)
        int8_kernels.quantise(values, self._levels, self._zero, codes, scales)
        return codes, scales

    def _multiply(self, codes: np.ndarray) -> np.ndarray:
        rows = torch.from_numpy(codes)
        if self._is_packed:
            return hardware.packed_product(rows, self._zero, self._packed).numpy()
        return torch._int_mm(rows, self.codes).numpy()

    def _dequantise(self, sums: np.ndarray, scales: np.ndarray, inputs: Tensor) -> Tensor:
        values = sums.view(np.float32)
        int8_kernels.dequantise(sums, scales, *self._scales_and_bias, values)
        return torch.from_numpy(values.reshape(*inputs.shape[:-1], sums.shape[1]))
