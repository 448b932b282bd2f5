"""PyTorch's LSTM and GRU under mixed precision, and in ONNX."""

from typing import Any

import torch
from torch import Tensor, nn

_ONNX_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}  # PyTorch's gates in ONNX's order


def run_recurrent(layer: nn.RNNBase, frames: Tensor, state: Any = None) -> tuple[Tensor, Any]:
    """Run the layer in float32, even where autocast has the rest in bfloat16.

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
    """Emit ONNX's own operator for each layer. The exporter's would fix the number of frames."""
    order, width = _ONNX_GATES[layer.mode], layer.hidden_size
    states = [state] if isinstance(state, Tensor) else list(state or ())
    num_states = 2 if layer.mode == "LSTM" else 1
    frames = frames.transpose(0, 1)
    time, batch, _ = frames.shape
    final_states = []

    def gates(name: str, index: int) -> Tensor:
        values = getattr(layer, f"{name}_l{index}")
        return torch.cat([values[gate * width : (gate + 1) * width] for gate in order])[None]

    for index in range(layer.num_layers):
        biases = torch.cat([gates("bias_ih", index), gates("bias_hh", index)], 1)
        initial = [None, *(each[index, None] for each in states)] if states else []
        frames, *final = torch.onnx.ops.symbolic_multi_out(
            layer.mode,
            [frames, gates("weight_ih", index), gates("weight_hh", index), biases, *initial],
            {"hidden_size": width} | ({"linear_before_reset": 1} if layer.mode == "GRU" else {}),
            dtypes=[frames.dtype] * (1 + num_states),
            shapes=[(time, 1, batch, width), *[(1, batch, width)] * num_states],
        )
        frames = frames[:, 0]
        final_states.append(final)
    joined = tuple(map(torch.cat, zip(*final_states, strict=True)))
    return frames.transpose(0, 1), joined if num_states > 1 else joined[0]
