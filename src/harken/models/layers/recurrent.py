"""PyTorch's LSTM and GRU under mixed precision, and in ONNX."""

from typing import Any

import torch
from torch import Tensor, nn

_ONNX_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}  # their order there, by their places here


def run_recurrent(layer: nn.RNNBase, frames: Tensor, state: Any = None) -> tuple[Tensor, Any]:
    """In single precision, also where the rest is in bfloat16.

    On a CPU that is up to three times as fast. And cuDNN may answer a request for bfloat16 with
    float16, for which no loss is being scaled.
    """
    if torch.onnx.is_in_onnx_export():
        return _as_onnx(layer, frames, state)
    device = frames.device.type
    if torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == torch.bfloat16:
        with torch.autocast(device, enabled=False):
            return layer(frames.float(), state)
    return layer(frames, state)


def _as_onnx(layer: nn.RNNBase, frames: Tensor, state: Any) -> tuple[Tensor, Any]:
    """ONNX's own operator for each layer: the exporter's translation ties the number of frames."""
    order, width = _ONNX_GATES[layer.mode], layer.hidden_size
    states = [] if state is None else [state] if isinstance(state, Tensor) else list(state)
    frames, lasts, count = frames.transpose(0, 1), [], 1 + (layer.mode == "LSTM")
    time, batch, _ = frames.shape

    def gates(name: str, number: int) -> Tensor:
        values = getattr(layer, f"{name}_l{number}")
        return torch.cat([values[at * width : (at + 1) * width] for at in order])[None]

    for number in range(layer.num_layers):
        biases = torch.cat([gates("bias_ih", number), gates("bias_hh", number)], 1)
        earlier = [None, *(each[number, None] for each in states)] if states else []
        frames, *last = torch.onnx.ops.symbolic_multi_out(
            layer.mode,
            [frames, gates("weight_ih", number), gates("weight_hh", number), biases, *earlier],
            {"hidden_size": width} | ({"linear_before_reset": 1} if layer.mode == "GRU" else {}),
            dtypes=[frames.dtype] * (1 + count),
            shapes=[(time, 1, batch, width), *[(1, batch, width)] * count],
        )
        frames = frames[:, 0]
        lasts.append(last)
    joined = tuple(map(torch.cat, zip(*lasts, strict=True)))
    return frames.transpose(0, 1), joined if count > 1 else joined[0]
