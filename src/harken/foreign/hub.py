"""The files of a model from the Hugging Face hub."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from harken import files
from harken.errors import DataError, HarkenError

TOOLKIT, CONFIG, CARD = "hub", "config.json", "README.md"
_CONFIGS = [f"{name}_config.json" for name in ("generation", "processor", "preprocessor")]
_TOKENIZER_FILES = ["tokenizer_config.json", "tokenizer.json", "vocab.json", "merges.txt"]
SETTINGS = [*_CONFIGS, *_TOKENIZER_FILES, "added_tokens.json", CARD]
WEIGHTS = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
]


def is_hub_folder(path: Path) -> bool:
    return (path / CONFIG).is_file() and "model_type" in files.read_text(path / CONFIG)


def read_json(path: Path) -> dict[str, Any]:
    try:
        with files.open_binary(path) as stream:
            return dict(json.load(stream).items())
    except DataError:
        raise
    except (ValueError, AttributeError, RecursionError):
        raise DataError(f"{path} is not the JSON of a hub model. Copy it again.") from None


def optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


def preprocessing(folder: Path) -> dict[str, Any]:
    newer = optional_json(folder / "processor_config.json").get("feature_extractor")
    return newer or read_json(folder / "preprocessor_config.json")


def card(folder: Path) -> dict[str, Any]:
    """Return the model card's metadata, such as `license` and `language`; empty if it has none."""
    with contextlib.suppress(DataError, yaml.YAMLError, ValueError, TypeError):
        before, metadata, _ = files.read_text(folder / CARD).split("---", 2)
        # BaseLoader does not turn Norwegian's code, `no`, into False.
        return {} if before.strip() else dict(yaml.load(metadata, yaml.BaseLoader))
    return {}


def _weights_path(folder: Path) -> Path | None:
    return next((folder / name for name in WEIGHTS if (folder / name).is_file()), None)


def find_weights(folder: Path) -> Path:
    """Return the file of weights, or the index of a sharded checkpoint."""
    if not (weights := _weights_path(folder)):
        raise DataError(f"{folder} lacks model.safetensors or pytorch_model.bin. Copy it there.")
    return weights


def weight_files(path: Path) -> list[str]:
    """Return the names of the files that an index lists, or the name of a plain file of weights."""
    if path.suffix != ".json":
        return [path.name]
    parts = read_json(path).get("weight_map")
    if not parts or not isinstance(parts, dict):
        raise DataError(f"{path} lists no files of weights. Copy it again.")
    return sorted({Path(str(name)).name for name in parts.values()})


def is_complete(folder: Path) -> bool:
    """Whether a download is complete. Weights come last, unless another program fetched them."""
    weights = _weights_path(folder)
    has_tokens = any((folder / name).is_file() for name in ("tokenizer.json", "vocab.json"))
    names = weight_files(weights) if weights and has_tokens else []
    return bool(names) and all((folder / name).is_file() for name in names)


@contextlib.contextmanager
def json_errors(folder: Path) -> Iterator[None]:
    """Turn the errors of a block that reads JSON values without checks into a `DataError`."""
    try:
        yield
    except HarkenError:
        raise
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise DataError(
            f"{folder}: its JSON files are incomplete ({cause}). Copy it again."
        ) from None
