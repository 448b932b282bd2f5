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
from harken.models.memory import check_room
from harken.models.opening import Location, fetched, read_foreign, toolkit_of

_COPIES_TO_WRITE = 3.5  # of the weights: safetensors makes the file in memory, twice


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
    """Check another toolkit's model, or one from the hub, and make a folder that stands alone.

    Args:
        config: WeNet's or PaddleSpeech's YAML file, where it is not found by itself.
        graph, features, extractor: likewise for Kaldi: the graph's folder, the `.conf` file and
            the i-vector extractor's folder.
        settings: for Kaldi: new values for keys under `model` in its `config.yaml`.
    """
    from harken.models.network import load_network, write_tensors

    paths = {"config": config, "graph": graph, "features": features, "extractor": extractor}
    given: dict[str, Any] = {name: Path(each) for name, each in paths.items() if each}
    with files.new_folder(Path(out), "import", [CONFIG_FILE]) as folder:
        spec = _to_import(fetched(source), given | ({"settings": settings} if settings else {}))
        check_room(spec.weights_file, _COPIES_TO_WRITE)
        network = load_network(spec, "cpu")
        if not spec.foreign:
            spec.description.graphs(spec, spec.decode)
        save_spec(spec, folder)
        if spec.foreign:
            write_tensors(folder / WEIGHTS_FILE, network.state_dict())
        checksums.write(folder)


def _to_import(path: Path, given: dict[str, Any]) -> ModelSpec:
    if not (toolkit := toolkit_of(path)) and is_model(path):
        raise DataError(f"{path} is a Harken model already. Use it as it is.")
    if not toolkit and not (path / "final.nnet").exists():
        fault = "is no model that Harken knows" if path.exists() else "does not exist"
        raise DataError(
            f"{path} {fault}. Give a hub model, or the folder of Kaldi's final.mdl, WeNet's "
            "train.yaml or PaddleSpeech's model.yaml."
        )
    return read_foreign(toolkit or kaldi_layout.TOOLKIT, path, given)
