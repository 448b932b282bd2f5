"""Writing a module as ONNX, once ONNX Runtime has given PyTorch's results with it."""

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

TOLERANCE = 1e-3  # of the largest output, or absolute if that is below 1
_INT8_TOLERANCE = 0.3


def require_extra() -> None:
    for package in ("onnx", "onnxruntime", "onnxscript"):
        import_extra(package, "onnx", "Export")


def write_checked(
    module: torch.nn.Module,
    path: Path,
    example: Inputs,
    free_axes: Mapping[str, Mapping[int, str]],
    trials: Sequence[Inputs],
    facts: Mapping[str, Any],
    outputs: Sequence[str] = ("output",),
    int8: bool = False,
) -> float:
    """Trace `module` on `example`, and give the largest difference from it on the `trials`.

    Args:
        free_axes: for each input, the names of the axes whose size may change.
        facts: stored as the file's metadata.
        int8: once it has passed, quantise it. The difference is then that of `_relative_error`.
    """
    check_size(module)
    model, largest = _traced(module, example, free_axes, outputs, int8), 0.0
    model.metadata_props.extend(
        _onnx().StringStringEntryProto(key=key, value=str(facts[key])) for key in facts
    )
    data = model.SerializeToString()
    for inputs, actual, expected in _results(data, module, trials):
        gap = (
            float(np.abs(actual - expected).max(initial=0))
            if actual.shape == expected.shape
            else np.inf
        )
        if not gap <= TOLERANCE * np.abs(expected).max(initial=1):
            shapes = {name: tuple(each.shape) for name, each in inputs.items()}
            raise HarkenError(
                f"ONNX Runtime differs from PyTorch by {gap:.2g} on {shapes}, so {path.name} was "
                "not written. Check the model for NaN, or try other versions of the onnx extra."
            )
        largest = max(largest, gap)
    if int8:
        data = _quantised(model)
        largest = max(_relative_error(*pair) for _, *pair in _results(data, module, trials))
        if not largest <= _INT8_TOLERANCE:
            raise HarkenError(
                f"In int8, {path.name} is {100 * largest:.0f} % off. Leave --int8 out."
            )
    files.write_bytes(path, data)
    return largest


class _ByName(torch.nn.Module):
    """The exporter cannot match free axes with a `**inputs`."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: Inputs) -> Any:
        return self.module(**inputs)


def _onnx() -> Any:
    return import_extra("onnx", "onnx", "Export")


def _traced(
    module: torch.nn.Module,
    example: Inputs,
    free_axes: Mapping[str, Mapping[int, str]],
    outputs: Sequence[str],
    fold_weights: bool,
) -> Any:
    from onnxscript import optimizer

    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            _ByName(module).eval().requires_grad_(False),
            kwargs={"inputs": example},
            dynamic_shapes={"inputs": {name: dict(free_axes.get(name, {})) for name in example}},
            input_names=list(example),
            output_names=list(outputs),
            dynamo=True,
            verbose=False,
            optimize=False,  # its merging of two clips leaves inputs dangling (onnxscript 0.7)
        )
        assert program is not None
        # Only a weight that is stored as it is used can be quantised.
        limits = dict.fromkeys(("input_size_limit", "output_size_limit") * fold_weights, 2**28)
        optimizer.fold_constants(program.model, onnx_shape_inference=True, **limits)
        optimizer.remove_unused_nodes(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program.model_proto


def _results(
    data: bytes, module: torch.nn.Module, trials: Sequence[Inputs]
) -> Iterator[tuple[Inputs, np.ndarray, np.ndarray]]:
    """For each trial and output: ONNX Runtime's, and PyTorch's."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(data, settings, providers=["CPUExecutionProvider"])
    for inputs in trials:
        with torch.no_grad():
            expected = module(**inputs)
        actual = session.run(None, {name: each.numpy() for name, each in inputs.items()})
        for own, theirs in zip(
            actual, expected if isinstance(expected, tuple) else [expected], strict=True
        ):
            yield inputs, own.astype(float), theirs.numpy().astype(float)


def _relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / (np.linalg.norm(expected) + 1e-6))


def _quantised(model: Any) -> bytes:
    """The weights of matrix products, by columns. Seven bits cannot overflow on older CPUs."""
    from onnxruntime.quantization import quantize_dynamic

    del model.graph.value_info[:]  # it turns some weights round, and keeps their old shapes
    with _quietly(), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        quantize_dynamic(model, path, ["MatMul", "LSTM"], per_channel=True, reduce_range=True)
        return path.read_bytes()


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's remarks are about its own insides, and the trials say whether it worked."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
