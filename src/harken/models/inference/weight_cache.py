"""A cache of converted weights on disk, from which every process maps the same pages."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import xxhash
from torch import Tensor

import harken
from harken import files
from harken.errors import DataError
from harken.files.array_cache import read_or_make
from harken.foreign import hub
from harken.models.description import ModelSpec
from harken.models.tensor_files import open_tensors, write_tensors

_LAYOUT = 1  # raise it when a conversion changes

Weights = dict[str, Tensor]


def cached(spec: ModelSpec, kind: str, expected: Weights, make: Callable[[], Weights]) -> Weights:
    """Return the cached weights of this `kind`, shaped as `expected`. One process makes them."""
    source = spec.weights_file.absolute()
    name = xxhash.xxh3_64_hexdigest(os.fsencode(source))
    path = files.cache_folder("weights") / f"{name}-{kind}.safetensors"
    metadata = {"source": json.dumps(str(source)), "origin": _fingerprint(spec, source)}

    def write(weights: Weights) -> None:
        _remove_orphans(path.parent)
        write_tensors(path, weights, metadata)

    return read_or_make(path.parent / ".lock", lambda: _read(path, metadata, expected), make, write)


def _fingerprint(spec: ModelSpec, source: Path) -> str:
    """Return a hash of everything that the converted weights depend on."""
    parts = hub.weight_files(source) if source.suffix == ".json" else [source.name]
    stats = [path.stat() for name in parts if (path := source.parent / name).exists()]
    stamps = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
    facts = _LAYOUT, harken.__version__, stamps, spec.description, spec.tokenizer.tokens
    return xxhash.xxh3_64_hexdigest(ascii(facts).encode())


def _metadata(path: Path) -> dict[str, str]:
    try:
        with open_tensors(path, "numpy") as stored:
            return dict(stored.metadata() or {})
    except DataError:
        return {}


def _read(path: Path, metadata: dict[str, str], expected: Weights) -> Weights | None:
    if _metadata(path) != metadata:
        return None
    weights = safetensors.torch.load_file(path)
    shapes, wanted = ({name: each[name].shape for name in each} for each in (weights, expected))
    return weights if shapes == wanted else None


def _remove_orphans(folder: Path) -> None:
    """Delete the partial files of killed processes, and the weights of models that are gone."""
    files.remove_partial(folder)
    for path in folder.glob("*.safetensors"):
        if (source := _metadata(path).get("source")) and not Path(json.loads(source)).exists():
            path.unlink(missing_ok=True)
