"""Large matrix products on a CPU, for decoding.

PyTorch gives single precision to MKL, which uses no more than AVX2 on AMD's processors. Its other
library, oneDNN, computes the same at up to 2.5 times the speed there.
"""

import functools
import platform

import torch
from torch import Tensor, nn
from torch.nn import functional

_FEWEST_WEIGHTS = 2**17  # with fewer, oneDNN's set-up costs more than it saves


@functools.cache
def _has_onednn() -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    # It is the operator that `torch.compile` calls, and PyTorch does not promise to keep it.
    return is_x86 and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`."""
    is_plain = inputs.is_cpu and inputs.dtype == weight.dtype == torch.float32
    is_decoding = torch.is_inference_mode_enabled() and not torch.is_autocast_enabled("cpu")
    if is_plain and is_decoding and weight.numel() >= _FEWEST_WEIGHTS and _has_onednn():
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return functional.linear(inputs, weight, bias)


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def use_for(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Linear and layer.weight.numel() >= _FEWEST_WEIGHTS:
            layer.__class__ = _Linear
