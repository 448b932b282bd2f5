"""From summed losses to updated weights: precision, clipping, schedule and optimisers."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from harken.errors import TrainingError
from harken.models.network import Network
from harken.training.config import TrainConfig
from harken.training.muon import Muon

_FINAL_RATE_SHARE = 0.02
_MIN_BFLOAT16_PARAMETERS = 1_500_000


def learning_rate(config: TrainConfig, step: int, progress: float) -> float:
    """Return the rate for `step`, counted from 1, when the share `progress` of the run is done."""
    warmup = max(1, config.warmup_steps)
    if step <= warmup:
        share = step / warmup
    elif config.decay == "inverse_sqrt":
        share = math.sqrt(warmup / step)
    elif config.decay == "exponential":
        share = config.epoch_decay ** max(0, math.ceil(progress * config.epochs - 1 - 1e-9))
    else:
        share = min(1.0, (1 - progress) / (1 - progress * warmup / step))
        share += _FINAL_RATE_SHARE * (1 - share)
    return config.learning_rate * share


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities: Mapping[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def choose_precision(requested: str, device: torch.device, parameters: int) -> torch.dtype:
    if requested != "auto":
        return getattr(torch, requested)
    # On a CPU, a small network loses more to the casts than it gains in the products.
    is_worthwhile = device.type == "cuda" or parameters >= _MIN_BFLOAT16_PARAMETERS
    if has_fast_bfloat16(device) and is_worthwhile:
        return torch.bfloat16
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 7
    return torch.float16 if has_tensor_cores else torch.float32


def _hidden_matrices(network: Network) -> list[Tensor]:
    """List the trainable matrices of linear and recurrent layers, except the output layers."""
    outputs = network.output_layers()
    linear = [module for module in network.modules() if isinstance(module, nn.Linear)]
    recurrent = [module for module in network.modules() if isinstance(module, nn.RNNBase)]
    matrices: list[Tensor] = [layer.weight for layer in linear if layer not in outputs]
    matrices += [each for layer in recurrent for each in layer.parameters() if each.dim() == 2]
    return [matrix for matrix in matrices if matrix.requires_grad]


class Optimisation:
    def __init__(self, network: Network, config: TrainConfig, size: int | None = None) -> None:
        """`size` is the full count of weights, which adapters hide from `network.size`."""
        self._config, self._device = config, network.device
        self._parameters = [each for each in network.parameters() if each.requires_grad]
        self.precision = choose_precision(config.precision, self._device, size or network.size)
        is_float16 = self.precision == torch.float16
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=is_float16)
        hidden = _hidden_matrices(network)
        hidden_set = set(hidden)
        others = [parameter for parameter in self._parameters if parameter not in hidden_set]
        rest: dict[str, Any] = {"params": others, "weight_decay": 0}
        rate, decay = config.learning_rate, config.weight_decay
        groups = [rest] if config.optimizer == "muon" else [rest, {"params": hidden}]
        adam = torch.optim.AdamW(groups, rate, (0.9, 0.98), weight_decay=decay, fused=True)
        self._optimizers: list[torch.optim.Optimizer] = [adam]
        if config.optimizer == "muon" and hidden:
            fast = config.precision != "float32" and has_fast_bfloat16(self._device)
            dtype = torch.bfloat16 if fast else torch.float32
            self._optimizers.append(Muon(hidden, rate, decay, dtype))

    def autocast(self) -> torch.autocast:
        mixed = self.precision != torch.float32
        return torch.autocast(self._device.type, self.precision if mixed else None, enabled=mixed)

    def backward(self, mean_loss: Tensor) -> None:
        self._scaler.scale(mean_loss).backward()

    def step(self, rate: float) -> float:
        """Apply the gradients and return their norm. If that is not finite, change nothing."""
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        norm = float(nn.utils.clip_grad_norm_(self._parameters, self._config.clip, foreach=True))
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            if math.isfinite(norm):
                optimizer.step()
            optimizer.zero_grad()
        self._scaler.update()
        return norm

    def diverged(self, symptom: str, step: int) -> TrainingError:
        remedy = "Start anew with a lower train.learning_rate"
        if self.precision != torch.float32:
            remedy += ", or repeat the command with train.precision=float32"
        return TrainingError(f"{symptom} at step {step}. {remedy}.")

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return the optimisers' tensors by name, and the loss scale as plain data."""
        tensors = {
            f"{number}.{index}.{name}": tensor
            for number, optimizer in enumerate(self._optimizers)
            for index, state in optimizer.state_dict()["state"].items()
            for name, tensor in state.items()
        }
        return tensors, self._scaler.state_dict()

    def restore(self, tensors: Mapping[str, Tensor], scale: dict[str, Any]) -> None:
        states = [optimizer.state_dict() for optimizer in self._optimizers]
        for key, tensor in tensors.items():
            number, index, name = key.split(".")
            states[int(number)]["state"].setdefault(int(index), {})[name] = tensor
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(state)
        if scale:
            self._scaler.load_state_dict(scale)
