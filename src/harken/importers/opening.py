"""What a `MODEL` argument stands for, and storing a foreign one as a model folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harken import files
from harken.errors import ConfigError, DataError
from harken.importers import hub, hub_download, paddle, wenet
from harken.importers.kaldi_layout import is_experiment
from harken.models import checksums
from harken.models.folder import (
    CONFIG_FILE,
    RUN_FILE,
    WEIGHTS_FILE,
    ModelSpec,
    find_model,
    is_model,
)

Location = str | os.PathLike[str]
_TOOLKITS = {
    "Kaldi": is_experiment,
    "hub": hub.is_hub_folder,
    "WeNet": wenet.is_wenet,
    "PaddleSpeech": paddle.is_paddle,
}


def toolkit_of(path: Path) -> str | None:
    """None for a model of our own, and for what is no model."""
    if (path / RUN_FILE).is_file() or ((path / CONFIG_FILE).is_file() and is_model(path)):
        return None
    return next((name for name, fits in _TOOLKITS.items() if fits(path)), None)


def open_model(
    model: Location, allow_commands: bool = False, family: str | None = None
) -> ModelSpec:
    """A foreign model's files stay where they are."""
    path = _fetched(model)
    if toolkit := toolkit_of(path):
        return _read_foreign(toolkit, path, {})
    return ModelSpec.load(find_model(path), allow_commands, family)


def _fetched(model: Location) -> Path:
    name = os.fspath(model).replace(os.sep, "/")
    return hub_download.download(name) if hub_download.is_id(name) else Path(model)


def _read_foreign(toolkit: str, path: Path, given: dict[str, Any]) -> ModelSpec:
    takes = {"Kaldi": {"graph", "features", "extractor", "settings"}, "hub": set[str]()}
    if others := sorted(given.keys() - takes.get(toolkit, {"config"})):
        shown = "KEY=VALUE" if others[0] == "settings" else f"--{others[0]}"
        raise ConfigError(f"{path} is a {toolkit} model, which takes no {shown}. Leave it out.")
    if toolkit == "Kaldi":
        from harken.importers.kaldi_experiment import read_experiment  # loads PyTorch

        return read_experiment(
            path, *map(given.get, ("graph", "features", "extractor", "settings"))
        )
    if toolkit == "hub":
        return hub.read_hub_folder(path)
    return (wenet.read_wenet if toolkit == "WeNet" else paddle.read_paddle)(path, **given)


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
        spec = _to_import(_fetched(source), given | ({"settings": settings} if settings else {}))
        network = load_network(spec, "cpu")
        if not spec.foreign:
            spec.description.graph(spec, spec.decode)
        spec.save(folder)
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
    return _read_foreign(toolkit or "Kaldi", path, given)
