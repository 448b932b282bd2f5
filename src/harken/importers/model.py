"""Checking a foreign model, and writing it as a folder that stands alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harken import files
from harken.errors import DataError
from harken.foreign import kaldi_layout
from harken.models import checksums
from harken.models.description import WEIGHTS_FILE, ModelSpec
from harken.models.folder import CONFIG_FILE, is_model, save_spec
from harken.models.memory import check_memory
from harken.models.opening import Location, local_path, read_foreign_model, toolkit_of
from harken.models.tensor_files import write_tensors

_COPIES_TO_WRITE = 3.5  # the memory that an import is allowed, as a multiple of the weights' size


def import_model(
    source: Location,
    out: Location,
    *,
    config: Location | None = None,
    graph: Location | None = None,
    features: Location | None = None,
    extractor: Location | None = None,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Convert a Kaldi, Vosk, WeNet, PaddleSpeech or hub model into a self-contained model folder.

    Args:
        config: WeNet's or PaddleSpeech's YAML file, if it is not found automatically.
        graph, features, extractor: a Kaldi model's graph folder, feature `.conf` file and i-vector
            extractor folder, if they are not found automatically.
        settings: for a Kaldi model, new values for the keys under `model` in its `config.yaml`.
    """
    from harken.models.network import load_network  # loads PyTorch

    paths = {"config": config, "graph": graph, "features": features, "extractor": extractor}
    options: dict[str, Any] = {name: Path(path) for name, path in paths.items() if path}
    if settings:
        options["settings"] = settings
    with files.new_folder(Path(out), "import", [CONFIG_FILE]) as folder:
        spec = _read_source(local_path(source), options)
        check_memory(spec.weights_file, _COPIES_TO_WRITE)
        network = load_network(spec, "cpu")
        if not spec.foreign:  # a Kaldi model, whose graph is checked by loading it
            spec.description.graphs(spec, spec.decode)
        save_spec(spec, folder)
        if spec.foreign:
            write_tensors(folder / WEIGHTS_FILE, network.state_dict())
        checksums.write(folder)


def _read_source(path: Path, options: dict[str, Any]) -> ModelSpec:
    if not (toolkit := toolkit_of(path)) and is_model(path):
        raise DataError(f"{path} is a Harken model already. Use it as it is.")
    if not toolkit and not (path / "final.nnet").exists():
        fault = "is no model that Harken knows" if path.exists() else "does not exist"
        raise DataError(
            f"{path} {fault}. Give a hub model, or the folder of Kaldi's final.mdl, WeNet's "
            "train.yaml or PaddleSpeech's model.yaml."
        )
    return read_foreign_model(toolkit or kaldi_layout.TOOLKIT, path, options)
