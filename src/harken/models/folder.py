"""The model folder: `config.yaml`, `model.safetensors` and the tokenizer."""

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors

from harken import files, settings
from harken.errors import DataError
from harken.features.options import Features
from harken.models.description import Description, find_family
from harken.search import DecodeOptions
from harken.text import Tokenizer

FORMAT = 1
CONFIG_FILE, WEIGHTS_FILE = "config.yaml", "model.safetensors"
# The names by which a run folder is known.
RUN_FILE, MODEL_IN_RUN, METRICS_IN_RUN = "run.yaml", "model", "metrics.jsonl"


@dataclass(frozen=True)
class ModelSpec:
    """All of a model but its weights."""

    family: str
    description: Description
    features: Features
    tokenizer: Tokenizer
    decode: DecodeOptions

    def save(self, folder: Path) -> None:
        self.tokenizer.save(folder)
        config = {
            "format": FORMAT,
            "family": self.family,
            "features": self.features.model_dump(),
            "model": self.description.model_dump(),
            "decode": self.decode.model_dump(),
        }
        settings.write_yaml(folder / CONFIG_FILE, config)

    @classmethod
    def load(cls, folder: Path, allow_commands: bool = False, trusted: str | None = None) -> Self:
        """A family from outside the package is imported only if allowed, or if it is `trusted`."""
        path = folder / CONFIG_FILE
        config, where = settings.read_yaml(path), str(path)
        files.check_format(path, config.get("format"), FORMAT)
        family = find_family(
            config.get("family"), where, allow_commands or config.get("family") == trusted
        )
        return cls(
            config["family"],
            family.parse(config.get("model"), where, "model."),
            family.features.parse(config.get("features"), where, "features."),
            Tokenizer.load(folder),
            DecodeOptions.parse(config.get("decode"), where, "decode."),
        )


def is_model(path: Path) -> bool:
    """Whether `path` is a model folder or a run folder."""
    return any((path / name).is_file() for name in (RUN_FILE, WEIGHTS_FILE))


def find_model(model: str | os.PathLike[str]) -> Path:
    """The model folder that a model folder or a run folder stands for."""
    path = Path(model)
    for folder in (path / MODEL_IN_RUN, path):
        if (folder / CONFIG_FILE).is_file():
            return folder
    if (path / RUN_FILE).is_file():
        raise DataError(f"{path} has no model yet. Repeat its `harken train` command to finish it.")
    fault = f"holds no {CONFIG_FILE}" if path.exists() else "does not exist"
    raise DataError(f"{path} {fault}. Give a model folder, or the --out folder of `harken train`.")


def describe_model(model: str | os.PathLike[str], allow_commands: bool = False) -> dict[str, Any]:
    """The main facts of a model, without loading its weights."""
    folder = find_model(model)
    spec = ModelSpec.load(folder, allow_commands)
    with open_tensors(folder / WEIGHTS_FILE, "numpy") as stored:
        names = stored.keys()
        weights = sum(math.prod(stored.get_slice(name).get_shape()) for name in names)
    return {
        "family": spec.family,
        "weights": weights,
        "sample_rate": round(getattr(spec.features, "sample_frequency", 0)) or None,
        "bins": spec.features.size,
        "units": spec.tokenizer.units,
        "tokens": len(spec.tokenizer),
        "method": spec.description.search(spec.decode)[0],
    }


@contextlib.contextmanager
def open_tensors(path: Path, framework: str) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework) as stored:
            yield stored
    except (safetensors.SafetensorError, OSError) as error:
        raise DataError(f"{path} is missing or damaged ({error}). Copy it again.") from None
