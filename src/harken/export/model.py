"""A model folder whose network runs in ONNX Runtime."""

import logging
import os
import shutil
from pathlib import Path

import torch

from harken import files
from harken.export import onnx_files
from harken.models import checksums
from harken.models.description import ModelSpec
from harken.models.folder import CONFIG_FILE, EXPORT_FORMAT, save_spec
from harken.models.network import load_network
from harken.models.opening import open_model
from harken.recognizer import tuned_weights

log = logging.getLogger(__name__)


def export_model(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    int8: bool = False,
    family: str | None = None,
    allow_commands: bool = False,
) -> dict[str, float]:
    """Export a model as a folder of ONNX files, which `harken.load` opens without PyTorch.

    Returns:
        For each file, its largest difference from PyTorch on sizes that were not traced. With
        `int8`, that is the root-mean-square difference, relative to the outputs.
    """
    onnx_files.require_extra()
    with files.new_folder(Path(out), "export", [CONFIG_FILE]) as folder:
        return _write(open_model(model, allow_commands, family), folder, int8)


def _write(spec: ModelSpec, folder: Path, int8: bool) -> dict[str, float]:
    network = load_network(spec, "cpu").requires_grad_(False)
    differences = {}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        save_spec(spec, folder, EXPORT_FORMAT)
        for name, module, inputs, dynamic_axes, outputs in network.parts(spec):
            path = f"{name}.onnx"
            log.info("Exporting %s", path)
            trials = [inputs(trial) for trial in (1, 2, 3)]
            differences[path] = onnx_files.write_checked(
                module, folder / path, inputs(0), dynamic_axes, trials, {}, outputs, int8
            )
        if spec.folder and (tuned := spec.folder / tuned_weights.FILE).exists():
            shutil.copyfile(tuned, folder / tuned.name)
    checksums.write(folder)
    return differences
