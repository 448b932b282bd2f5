"""Writing a module as ONNX, once ONNX Runtime has given PyTorch's results with it."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harken import files
from harken.errors import HarkenError, import_extra

TOLERANCE = 1e-3  # of the largest output, or absolute if that is below 1
_MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph

Inputs = dict[str, Tensor]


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
) -> float:
    """Trace `module` on `example`, and give the largest difference from it on the `trials`.

    Args:
        free_axes: for each input, the names of the axes whose size may change.
        facts: stored as the file's metadata.
    """
    import onnxruntime
    from onnxscript import optimizer

    if sum(each.nbytes for each in module.state_dict().values()) > _MOST_BYTES:
        raise HarkenError("An ONNX file holds 2 GB, and this model is larger.")
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            module.eval().requires_grad_(False),
            kwargs=example,
            dynamic_shapes={name: dict(free_axes[name]) for name in example},
            output_names=["output"],
            dynamo=True,
            verbose=False,
            optimize=False,  # its merging of two clips leaves inputs dangling (onnxscript 0.7)
        )
        assert program is not None
        optimizer.fold_constants(program.model, onnx_shape_inference=True)
        optimizer.remove_unused_nodes(program.model)
    program.model.metadata_props.update({name: str(value) for name, value in facts.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    data = program.model_proto.SerializeToString()
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(data, settings, providers=["CPUExecutionProvider"])
    largest = 0.0
    for inputs in trials:
        with torch.no_grad():
            expected = module(**inputs).numpy()
        (actual,) = session.run(None, {name: each.numpy() for name, each in inputs.items()})
        gap = float(np.abs(actual - expected).max()) if actual.shape == expected.shape else np.inf
        if not gap <= TOLERANCE * max(1, np.abs(expected).max()):
            shapes = {name: tuple(each.shape) for name, each in inputs.items()}
            raise HarkenError(
                f"ONNX Runtime differs from PyTorch by {gap:.2g} on {shapes}, so {path} was not "
                "written. Check the model for NaN, or try other versions of the onnx extra."
            )
        largest = max(largest, gap)
    files.write_bytes(path, data)
    return largest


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
