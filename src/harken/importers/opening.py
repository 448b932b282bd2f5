"""What a `MODEL` argument stands for, and storing a foreign one as a model folder."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harken import files
from harken.errors import DataError
from harken.importers.kaldi_layout import is_experiment
from harken.models.folder import ModelSpec, find_model, is_model


def open_model(
    model: str | os.PathLike[str], allow_commands: bool = False, family: str | None = None
) -> ModelSpec:
    """A foreign model's files stay where they are."""
    path = Path(model)
    if not is_model(path) and is_experiment(path):
        from harken.importers.kaldi_experiment import read_experiment  # loads PyTorch

        return read_experiment(path)
    return ModelSpec.load(find_model(path), allow_commands, family)


def import_model(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    graph: str | os.PathLike[str] | None = None,
    features: str | os.PathLike[str] | None = None,
    extractor: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Check a Kaldi experiment or a Vosk model, and copy it into a folder that stands alone.

    Args:
        graph, features, extractor: the graph's folder, the `.conf` file and the i-vector
            extractor's folder, where they are not found by themselves.
        settings: new values for keys under `model` in its `config.yaml`.
    """
    from harken.importers.kaldi_experiment import read_experiment
    from harken.models.network import load_network

    folder, target = Path(source), Path(out)
    if is_model(folder):
        raise DataError(f"{folder} is a Harken model already. Use it as it is.")
    if target.exists() and not (target.is_dir() and not any(target.iterdir())):
        raise DataError(f"{target} exists already. Remove it, or choose another name.")
    graph, features, extractor = (
        Path(each) if each else None for each in (graph, features, extractor)
    )
    spec = read_experiment(folder, graph, features, extractor, settings)
    load_network(spec, "cpu")
    spec.description.graph(spec, spec.decode)
    with files.atomic_folder(target) as temporary:
        spec.save(temporary)
