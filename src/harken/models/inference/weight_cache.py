"""Converted weights on disk, from which every process maps the same pages."""

import contextlib
import json
import os
from collections.abc import Callable
from pathlib import Path

import safetensors
import safetensors.torch
import xxhash
from torch import Tensor

import harken
from harken import files
from harken.files.array_cache import read_or_make
from harken.foreign import hub
from harken.models.description import ModelSpec
from harken.models.network import write_tensors

_LAYOUT = 1  # raise it when a conversion changes

Weights = dict[str, Tensor]


def cached(spec: ModelSpec, kind: str, expected: Weights, make: Callable[[], Weights]) -> Weights:
    """Those of this `kind`, with the shapes of `expected`. Only one process will `make` them."""
    source = spec.weights_file.absolute()
    name = xxhash.xxh3_64_hexdigest(os.fsencode(source))
    path = files.cache_folder("weights") / f"{name}-{kind}.safetensors"
    notes = {"source": json.dumps(str(source)), "origin": _origin(spec, source)}

    def write(weights: Weights) -> None:
        _remove_orphans(path.parent)
        write_tensors(path, weights, notes)

    return read_or_make(path.parent / ".lock", lambda: _read(path, notes, expected), make, write)


def _origin(spec: ModelSpec, source: Path) -> str:
    """Changes with whatever the converted weights rest on."""
    parts = hub.weight_files(source) if source.suffix == ".json" else [source.name]
    found = [path.stat() for name in parts if (path := source.parent / name).exists()]
    stamps = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in found]
    facts = _LAYOUT, harken.__version__, stamps, spec.description, spec.tokenizer.tokens
    return xxhash.xxh3_64_hexdigest(ascii(facts).encode())


def _notes_of(path: Path) -> dict[str, str]:
    with (
        contextlib.suppress(safetensors.SafetensorError, OSError),
        safetensors.safe_open(path, "numpy") as stored,
    ):
        return dict(stored.metadata() or {})
    return {}


def _read(path: Path, notes: dict[str, str], expected: Weights) -> Weights | None:
    if _notes_of(path) != notes:
        return None
    weights = safetensors.torch.load_file(path)
    found, wanted = ({name: own[name].shape for name in own} for own in (weights, expected))
    return weights if found == wanted else None


def _remove_orphans(folder: Path) -> None:
    """What a killed process left, and the weights of models that are gone."""
    files.remove_partial(folder)
    for path in folder.glob("*.safetensors"):
        if (source := _notes_of(path).get("source")) and not Path(json.loads(source)).exists():
            path.unlink(missing_ok=True)
