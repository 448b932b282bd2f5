"""Writing a module as an ONNX file, after checking that ONNX Runtime gives PyTorch's results."""

import contextlib
import io
import logging
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harken import files
from harken.errors import HarkenError, import_extra
from harken.models.parts import Inputs, check_size

TOLERANCE = 1e-3  # relative to the largest output, or absolute if that is below 1
_INT8_TOLERANCE = 0.3


def require_extra() -> None:
    for package in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(package, "onnx", "Export")


def write_checked(
    module: torch.nn.Module,
    path: Path,
    example: Inputs,
    dynamic_axes: Mapping[str, Mapping[int, str]],
    trials: Sequence[Inputs],
    metadata: Mapping[str, Any],
    outputs: Sequence[str] = ("output",),
    int8: bool = False,
) -> float:
    """Trace `module` on `example`, and return the file's largest error on the `trials`.

    Args:
        dynamic_axes: for each input, the names of the axes whose size may change.
        int8: quantise the file once it has passed. The result is then a `_relative_error`.
    """
    check_size(module)
    model = _trace(module, example, dynamic_axes, outputs, int8)
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=str(value))
    data = model.SerializeToString()
    largest = 0.0
    for inputs, actual, expected in _results(data, module, trials):
        is_same_shape = actual.shape == expected.shape
        error = float(np.abs(actual - expected).max(initial=0)) if is_same_shape else np.inf
        if not error <= TOLERANCE * np.abs(expected).max(initial=1):
            shapes = {name: tuple(tensor.shape) for name, tensor in inputs.items()}
            raise HarkenError(
                f"ONNX Runtime differs from PyTorch by {error:.2g} on {shapes}, so {path.name} was "
                "not written. Check the model for NaN, or try other versions of the onnx extra."
            )
        largest = max(largest, error)
    if int8:
        data = _quantise(model)
        largest = max(_relative_error(*pair) for _, *pair in _results(data, module, trials))
        if not largest <= _INT8_TOLERANCE:
            raise HarkenError(
                f"In int8, {path.name} is {100 * largest:.0f} % off. Leave --int8 out."
            )
    files.write_bytes(path, data)
    return largest


class _ByName(torch.nn.Module):
    """Takes the inputs as one dict, since the exporter cannot match axes to `**inputs`."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: Inputs) -> Any:
        return self.module(**inputs)


def _trace(
    module: torch.nn.Module,
    example: Inputs,
    dynamic_axes: Mapping[str, Mapping[int, str]],
    outputs: Sequence[str],
    fold_weights: bool,
) -> Any:
    from onnxscript import optimizer

    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            _ByName(module).eval().requires_grad_(False),
            kwargs={"inputs": example},
            dynamic_shapes={"inputs": {name: dict(dynamic_axes.get(name, {})) for name in example}},
            input_names=list(example),
            output_names=list(outputs),
            dynamo=True,
            verbose=False,
            optimize=False,  # its merging of two clips leaves inputs dangling (onnxscript 0.7)
        )
        assert program is not None
        # Only a weight that is stored as it is used can be quantised.
        limits = {"input_size_limit": 2**28, "output_size_limit": 2**28} if fold_weights else {}
        optimizer.fold_constants(program.model, onnx_shape_inference=True, **limits)
        optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto


def _results(
    data: bytes, module: torch.nn.Module, trials: Sequence[Inputs]
) -> Iterator[tuple[Inputs, np.ndarray, np.ndarray]]:
    """Yield the inputs, ONNX Runtime's result and PyTorch's, for each trial and output."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(data, settings, providers=["CPUExecutionProvider"])
    for inputs in trials:
        with torch.no_grad():
            expected = module(**inputs)
        expected = expected if isinstance(expected, tuple) else [expected]
        actual = session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})
        for array, tensor in zip(actual, expected, strict=True):
            yield inputs, array.astype(float), tensor.numpy().astype(float)


def _relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) + 1e-6))


def _quantise(model: Any) -> bytes:
    """Quantise the matrices' weights per column, to 7 bits, which cannot overflow on older CPUs."""
    from onnxruntime.quantization import quantize_dynamic

    del model.graph.value_info[:]  # the quantiser transposes weights but keeps their old shapes
    with _quietly(), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        quantize_dynamic(model, path, ["MatMul", "LSTM"], per_channel=True, reduce_range=True)
        return path.read_bytes()


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Silence the exporter, whose warnings are about its internals. The trials check its work."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
