"""Which precision a network decodes in, and its layers for that."""

from collections.abc import Callable

import torch
from torch import nn

from harken.errors import ConfigError
from harken.models.inference import hardware
from harken.models.inference.attention import CpuDotProducts, CudaDotProducts
from harken.models.inference.convolution import CpuConvolution
from harken.models.inference.linear import BFloat16Linear, Float32Linear, Int8Linear
from harken.models.inference.recurrent import SteppedLstm
from harken.models.layers.attention import DotProducts
from harken.models.layers.convolution import Convolution
from harken.models.layers.transducer import Predictor
from harken.models.network import Network

_FEWEST_IN_A_LAYER = 2**16  # weights. With fewer, a call's set-up costs more than it saves.
_FEWEST_IN_A_NETWORK = 30_000_000  # a smaller one is quick already, and has less to spare


def choose_precision(asked: str, weights: int, device: torch.device) -> str:
    """`auto` is the quickest that this hardware has its own instructions for."""
    has_int8 = device.type == "cpu" and hardware.has_onednn()
    if asked == "int8" and not has_int8:
        raise ConfigError("int8 needs an x86 processor as the device. Use --precision auto.")
    if asked != "auto":
        return asked
    if weights < _FEWEST_IN_A_NETWORK:
        return "float32"
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device) >= (8, 0) else "float32"
    return "int8" if has_int8 else "float32"


def convert(network: Network, precision: str, device: torch.device) -> None:
    """It can then only decode. A network without values gets layers without values."""
    is_cpu = device.type == "cpu"

    def fused(name: str, module: nn.Module) -> nn.Module:
        if isinstance(module, Convolution) and CpuConvolution.fits(module):
            return CpuConvolution(module)
        is_stepped = isinstance(network.get_submodule(name.rpartition(".")[0]), Predictor)
        return SteppedLstm(module) if isinstance(module, nn.LSTM) and is_stepped else module

    def narrowed(name: str, module: nn.Module) -> nn.Module:
        if type(module) is DotProducts and precision != "float32":
            dtype = torch.bfloat16 if is_cpu and hardware.has_bfloat16() else torch.float32
            return CpuDotProducts(dtype) if is_cpu else CudaDotProducts()
        if type(module) is not nn.Linear or module.weight.numel() < _FEWEST_IN_A_LAYER:
            return module
        if precision == "int8" and Int8Linear.fits(module):
            return Int8Linear(module, is_stepped="encoder" not in name.split("."))
        if precision == "bfloat16":
            return BFloat16Linear(module)
        return Float32Linear(module) if is_cpu and hardware.has_onednn() else module

    network.prepare_to_decode(fuses := is_cpu and precision != "float32")
    if fuses:
        _replace(network, fused)
    _replace(network, narrowed)
    network.eval().requires_grad_(False)


def _replace(network: nn.Module, new: Callable[[str, nn.Module], nn.Module]) -> None:
    # By name, so that each old layer's weights are freed at once.
    for name in [name for name, _ in network.named_modules() if name][::-1]:
        if (module := new(name, old := network.get_submodule(name))) is not old:
            network.set_submodule(name, module)
