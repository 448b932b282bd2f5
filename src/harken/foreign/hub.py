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
SETTINGS = [
    *(f"{name}_config.json" for name in ("generation", "processor", "preprocessor", "tokenizer")),
    *("tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json", CARD),
]
WEIGHTS = [
    f"{name}{index}"
    for name in ("model.safetensors", "pytorch_model.bin")
    for index in ("", ".index.json")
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
    """The facts above the text of its README, such as `license` and `language`; if it has any."""
    with contextlib.suppress(DataError, yaml.YAMLError, ValueError, TypeError):
        before, facts, _ = files.read_text(folder / CARD).split("---", 2)
        # This loader leaves the code of Norwegian, `no`, as it is.
        return {} if before.strip() else dict(yaml.load(facts, yaml.BaseLoader))
    return {}


def _find_weights(folder: Path) -> Path | None:
    return next((folder / name for name in WEIGHTS if (folder / name).is_file()), None)


def weights_of(folder: Path) -> Path:
    """The file of weights, or the index of several."""
    if not (weights := _find_weights(folder)):
        raise DataError(f"{folder} lacks model.safetensors or pytorch_model.bin. Copy it there.")
    return weights


def weight_files(path: Path) -> list[str]:
    """The file itself, or those beside it that it is an index of."""
    if path.suffix != ".json":
        return [path.name]
    parts = read_json(path).get("weight_map")
    if not parts or not isinstance(parts, dict):
        raise DataError(f"{path} lists no files of weights. Copy it again.")
    return sorted({Path(str(each)).name for each in parts.values()})


def is_whole(folder: Path) -> bool:
    """Whether a download has ended. The weights come last, unless another program fetched them."""
    weights = _find_weights(folder)
    has_tokens = any((folder / name).is_file() for name in ("tokenizer.json", "vocab.json"))
    names = weight_files(weights) if weights and has_tokens else []
    return bool(names) and all((folder / name).is_file() for name in names)


@contextlib.contextmanager
def naming_gaps(folder: Path) -> Iterator[None]:
    """For a block that takes what it needs from the JSON files without checking."""
    try:
        yield
    except HarkenError:
        raise
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise DataError(
            f"{folder}: its JSON files are incomplete ({cause}). Copy it again."
        ) from None
