"""Linear layers for decoding, in each precision. All take and give float32."""

import functools
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.models.inference import hardware, int8_kernels

# Each activation as x * sigmoid(a * x + b * x**3). GELU's is within 5e-4, far less than a step.
_GATES: dict[type[nn.Module], tuple[float, float]] = {
    nn.SiLU: (1.0, 0.0),
    nn.GELU: (math.sqrt(8 / math.pi), 0.044715 * math.sqrt(8 / math.pi)),
    nn.ReLU: (1e9, 0.0),
}


def linear_of(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    """A plain layer with this (outputs, inputs) weight, which is not copied."""
    layer = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    layer.weight = nn.Parameter(weight)
    if bias is not None:
        layer.bias = nn.Parameter(bias)
    return layer


class Float32Linear(nn.Module):
    """PyTorch gives these to MKL, which keeps to AVX2 on AMD's processors, at half the speed."""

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
        """For a layer of `transformers` that multiplies by itself."""
        return self.halved.float()

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = functional.linear(inputs.bfloat16(), self.halved).float()
        return outputs if self.bias is None else outputs.add_(self.bias)


class Int8Linear(nn.Module):
    """Its sums are whole numbers, so a row's result is the same in any batch.

    Args:
        is_stepped: a search gives it a few rows at a time, for which a packed copy of the weights
            is several times quicker. Other layers read theirs from the file, where processors can.
    """

    def __init__(self, layer: nn.Linear, is_stepped: bool) -> None:
        super().__init__()
        weight = layer.weight.detach()
        self.codes = nn.Buffer(weight.new_empty(weight.shape[::-1], dtype=torch.int8))
        self.scales = nn.Buffer(weight.new_empty(len(weight)))
        self.bias = nn.Buffer(
            weight.new_zeros(len(weight)) if layer.bias is None else layer.bias.data
        )
        if not weight.is_meta:
            codes = np.empty(weight.shape, np.int8)
            int8_kernels.quantise(weight.contiguous().numpy(), 127, 0, codes, self.scales.numpy())
            self.codes.copy_(torch.from_numpy(codes).T)  # input by input, as products read best
        self._is_packed = hardware.has_onednn() and (is_stepped or not hardware.reads_plain_bytes())
        self._levels = 63 if self._is_packed and not hardware.adds_bytes_exactly() else 127
        self._zero = self._levels + 1 if self._is_packed else 0

    @staticmethod
    def fits(layer: nn.Linear) -> bool:
        return layer.in_features % int8_kernels.BLOCK == 0

    @functools.cached_property
    def weight(self) -> Tensor:
        """For a layer of `transformers` that multiplies by itself."""
        return (self(torch.eye(len(self.codes))) - self.bias).T.contiguous()

    @functools.cached_property
    def _packed(self) -> hardware.Packed:
        return hardware.pack(self.codes.T.contiguous())

    @functools.cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        return self.scales.numpy(), self.bias.numpy()

    def forward(self, inputs: Tensor) -> Tensor:
        """(..., inputs) to (..., outputs)."""
        codes, scales = self._quantised(inputs)
        return self._restored(self._sums(codes), scales, inputs)

    def then(self, activation: nn.Module, second: "Int8Linear", inputs: Tensor) -> Tensor:
        """`second(activation(self(inputs)))`, with one pass over what lies between."""
        if not (gate := _GATES.get(type(activation))):
            return second(activation(self(inputs)))
        codes, scales = self._quantised(inputs)
        sums, codes = self._sums(codes), second._empty_codes(len(codes))
        int8_kernels.activate_and_quantise(
            sums, scales, *self._columns, gate, second._levels, second._zero, codes
        )
        del sums
        return second._restored(second._sums(codes), scales, inputs)

    def _empty_codes(self, rows: int) -> np.ndarray:
        kind = torch.uint8 if self._is_packed else torch.int8
        return torch.empty(rows, len(self.codes), dtype=kind).numpy()

    def _quantised(self, inputs: Tensor) -> tuple[np.ndarray, np.ndarray]:
        values = inputs.detach().contiguous().numpy().reshape(-1, len(self.codes))
        codes, scales = self._empty_codes(len(values)), np.empty(len(values), np.float32)
        int8_kernels.quantise(values, self._levels, self._zero, codes, scales)
        return codes, scales

    def _sums(self, codes: np.ndarray) -> np.ndarray:
        if self._is_packed:
            return hardware.packed_product(
                torch.from_numpy(codes), self._zero, self._packed
            ).numpy()
        return torch._int_mm(torch.from_numpy(codes), self.codes).numpy()

    def _restored(self, sums: np.ndarray, scales: np.ndarray, inputs: Tensor) -> Tensor:
        values = sums.view(np.float32)
        int8_kernels.restore(sums, scales, *self._columns, values)
        return torch.from_numpy(values.reshape(*inputs.shape[:-1], sums.shape[1]))


def two_layers(
    first: nn.Module, activation: nn.Module, second: nn.Module, inputs: Tensor
) -> Tensor:
    """`second(activation(first(inputs)))`, for linear layers of any precision."""
    if isinstance(first, Int8Linear) and isinstance(second, Int8Linear):
        return first.then(activation, second, inputs)
    return second(activation(first(inputs)))
