"""A Kaldi network as one ONNX file."""

import os
from pathlib import Path
from typing import Any

import torch

from harken import files, kaldi
from harken.errors import DataError
from harken.export.onnx_files import Inputs, require_extra, write_checked

# Each is a batch size and the frames beyond the minimum. The example is traced; the trials check.
_EXAMPLE, _TRIALS = (2, 107), ((1, 0), (3, 1), (1, 46), (4, 233))


def export_nnet(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    with_lengths: bool = False,
    overwrite: bool = True,
    **options: Any,
) -> float:
    """Export a Kaldi network as one ONNX file, for any batch size and length.

    The file computes what `load_nnet(model, **options)` does. Its inputs are `features`, `ivector`
    if the network takes one, and `lengths` if asked for. With `overwrite`, it may replace a file
    that an earlier export wrote.

    Returns:
        The largest difference between ONNX Runtime and PyTorch, on sizes that were not traced.
    """
    require_extra()
    out = Path(out)
    if out.is_dir() or out.suffix.lower() != ".onnx":
        raise DataError(f"{out} is no .onnx file. After the model, name one such as model.onnx.")
    with files.Outputs("export", [model], overwrite) as outputs:
        outputs.file(out)
        return _write(kaldi.load_nnet(model, **options), out, with_lengths)


def _write(network: Any, out: Path, with_lengths: bool) -> float:
    random = torch.Generator().manual_seed(0)
    period = network.options.online_ivector_period

    def inputs(batch: int, extra_frames: int) -> Inputs:
        time = network.min_frames + extra_frames
        values = {"features": torch.randn(batch, time, network.input_dim, generator=random)}
        if network.ivector_dim:
            rows = [-(-time // period) + 1] if period else []
            values["ivector"] = torch.randn(batch, *rows, network.ivector_dim, generator=random)
        if with_lengths:
            values["lengths"] = time - torch.arange(batch) * (extra_frames // batch)
        return values

    dynamic_axes = {
        "features": {0: "batch", 1: "time"},
        "ivector": {0: "batch"} | ({1: "rows"} if period else {}),
        "lengths": {0: "batch"},
    }
    metadata = {"left_context": network.left_context, "right_context": network.right_context}
    metadata |= network.options.model_dump(exclude={"feature_transform", "class_frame_counts"})
    # Tracing takes a size of 1 for a fixed one, so the example has several chunks.
    example = inputs(_EXAMPLE[0], _EXAMPLE[1] + 2 * min(network.options.chunk or 0, 10_000))
    trials = [inputs(*sizes) for sizes in _TRIALS]
    return write_checked(network, out, example, dynamic_axes, trials, metadata)
