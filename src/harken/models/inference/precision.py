"""Choosing the precision that a network decodes in, and swapping its layers to match."""

from collections.abc import Callable

import torch
from torch import nn

from harken.errors import ConfigError
from harken.models.inference import hardware
from harken.models.inference.attention import CpuAttention, CudaAttention
from harken.models.inference.convolution import CpuConvolution
from harken.models.inference.linear import BFloat16Linear, Float32Linear, Int8Linear
from harken.models.inference.recurrent import StepwiseLstm
from harken.models.layers.attention import DotProductAttention
from harken.models.layers.convolution import Convolution
from harken.models.layers.transducer import Predictor
from harken.models.network import Network

_MIN_LAYER_WEIGHTS = 2**16  # with fewer, a call's overhead costs more than it saves
_MIN_NETWORK_WEIGHTS = 30_000_000  # a smaller one is quick already, and loses more accuracy


def choose_precision(precision: str, num_weights: int, device: torch.device) -> str:
    """Check the precision. `auto` becomes the quickest that the hardware has instructions for."""
    has_int8 = device.type == "cpu" and hardware.has_onednn()
    if precision == "int8" and not has_int8:
        raise ConfigError("int8 needs an x86 processor as the device. Use --precision auto.")
    if precision != "auto":
        return precision
    if num_weights < _MIN_NETWORK_WEIGHTS:
        return "float32"
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float32"
    return "int8" if has_int8 else "float32"


def convert(network: Network, precision: str, device: torch.device) -> Network:
    """Swap the network's layers in place for ones that only decode. Meta weights stay meta."""
    is_cpu = device.type == "cpu"

    def fused(name: str, module: nn.Module) -> nn.Module:
        if isinstance(module, Convolution) and CpuConvolution.fits(module):
            return CpuConvolution(module)
        is_stepwise = isinstance(network.get_submodule(name.rpartition(".")[0]), Predictor)
        return StepwiseLstm(module) if isinstance(module, nn.LSTM) and is_stepwise else module

    def in_precision(name: str, module: nn.Module) -> nn.Module:
        if type(module) is DotProductAttention and precision != "float32":
            dtype = torch.bfloat16 if is_cpu and hardware.has_bfloat16() else torch.float32
            return CpuAttention(dtype) if is_cpu else CudaAttention()
        if type(module) is not nn.Linear or module.weight.numel() < _MIN_LAYER_WEIGHTS:
            return module
        if precision == "int8" and Int8Linear.fits(module):
            return Int8Linear(module, is_stepwise="encoder" not in name.split("."))
        if precision == "bfloat16":
            return BFloat16Linear(module)
        return Float32Linear(module) if is_cpu and hardware.has_onednn() else module

    fuse_kernels = is_cpu and precision != "float32"
    network.prepare_to_decode(fuse_kernels)
    if fuse_kernels:
        _replace(network, fused)
    _replace(network, in_precision)
    return network.eval().requires_grad_(False)


def _replace(network: nn.Module, replacement: Callable[[str, nn.Module], nn.Module]) -> None:
    # Holding only the names lets each old layer's weights be freed as soon as it is replaced.
    for name in [name for name, _ in network.named_modules() if name][::-1]:
        old = network.get_submodule(name)
        if (module := replacement(name, old)) is not old:
            network.set_submodule(name, module)
