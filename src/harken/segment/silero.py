"""Silero's voice activity network, in NumPy, so that it needs neither PyTorch nor ONNX Runtime."""

import functools
import threading
from importlib import metadata

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file
from threadpoolctl import ThreadpoolController

RATE = 16000
FRAME = 512  # samples
_CONTEXT, _HOP = 64, 128
_STRIDES = 1, 2, 2, 1
_STATE = 128

_thread_pools = functools.cache(ThreadpoolController)
_thread_pools_lock = threading.Lock()


@functools.cache
def _weights() -> dict[str, np.ndarray]:
    # Importing the package would load PyTorch, and limit it to one thread.
    path = metadata.distribution("silero-vad").locate_file(
        "silero_vad/data/silero_vad_16k.safetensors"
    )
    return load_file(str(path))


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * values)


def _convolved(inputs: np.ndarray, weight: np.ndarray, stride: int) -> np.ndarray:
    """(frames, steps, in) by (out, in, width) to (frames, steps', out), with no padding."""
    windows = sliding_window_view(inputs, weight.shape[2], axis=1)[:, ::stride]
    return np.tensordot(windows, weight, ((2, 3), (1, 2)))


class Silero:
    """The network with its recurrent state, so each recording needs an instance of its own."""

    def __init__(self) -> None:
        self._hidden = self._cell = np.zeros(_STATE, np.float32)
        self._context = np.zeros((1, _CONTEXT), np.float32)

    def probabilities(self, frames: np.ndarray) -> np.ndarray:
        """Return the speech probability of each of the next (frames, 512) samples at 16 kHz."""
        # BLAS's other threads would go on spinning, on the cores that the recogniser needs.
        with _thread_pools_lock, _thread_pools().select(user_api="blas").limit(limits=1):
            return self._forward(frames)

    def _forward(self, frames: np.ndarray) -> np.ndarray:
        weights = _weights()
        contexts = np.concatenate([self._context, frames[:, -_CONTEXT:]])
        self._context = contexts[-1:]
        samples = np.pad(np.hstack([contexts[:-1], frames]), ((0, 0), (0, _CONTEXT)), "reflect")
        spectra = _convolved(samples[..., None], weights["stft_conv.weight"], _HOP)
        values = np.hypot(*np.split(spectra, 2, axis=2))
        for number, stride in enumerate(_STRIDES, 1):
            padded = np.pad(values, ((0, 0), (1, 1), (0, 0)))
            values = _convolved(padded, weights[f"conv{number}.weight"], stride)
            values = np.maximum(values + weights[f"conv{number}.bias"], 0)
        outputs = np.maximum(self._lstm(values[:, 0]), 0)
        return _sigmoid(outputs @ weights["final_conv.weight"].ravel() + weights["final_conv.bias"])

    def _lstm(self, inputs: np.ndarray) -> np.ndarray:
        """Run the LSTM, the only layer that goes frame by frame. Both arrays are (frames, 128)."""
        weights = _weights()
        biases = weights["lstm_cell.bias_ih"] + weights["lstm_cell.bias_hh"]
        outputs = np.empty_like(inputs)
        for frame, gates in enumerate(inputs @ weights["lstm_cell.weight_ih"].T + biases):
            gates = (gates + weights["lstm_cell.weight_hh"] @ self._hidden).reshape(4, _STATE)
            input_gate, forget_gate, _, output_gate = _sigmoid(gates)
            self._cell = forget_gate * self._cell + input_gate * np.tanh(gates[2])
            outputs[frame] = self._hidden = output_gate * np.tanh(self._cell)
        return outputs
