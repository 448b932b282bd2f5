"""The model folder: `config.yaml`, `model.safetensors`, the tokenizer and their checksums."""

import contextlib
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors

from harken import files, settings
from harken.errors import DataError
from harken.foreign.paddle_keys import SEARCH_NAMES
from harken.models import checksums
from harken.models.description import FORMAT, WEIGHTS_FILE, ModelSpec
from harken.models.registry import find_family
from harken.search import DecodeOptions
from harken.text.tokenizer import TOKENS_FILE, Tokenizer

EXPORT_FORMAT = 2  # in an export of format 1, a decoder has no cache
CONFIG_FILE = "config.yaml"
# The names by which a run folder is known.
RUN_FILE, MODEL_IN_RUN, METRICS_IN_RUN = "run.yaml", "model", "metrics.jsonl"
_NAMED_BY_OPTIONS = ("lm", "lexicon", "hotwords")


def save_spec(spec: ModelSpec, folder: Path, format: int = FORMAT) -> None:
    """With copies of its files, and of those that its decoding options name."""
    spec.tokenizer.save(folder)
    named = {key: Path(path) for key in _NAMED_BY_OPTIONS if (path := getattr(spec.decode, key))}
    names = {key: key + "".join(path.suffixes[-2:]) for key, path in named.items()}
    for name, path in {**spec.files, **{names[key]: named[key] for key in named}}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if path.is_dir():
            shutil.copytree(find_model(path), folder / name)
        else:
            shutil.copyfile(path, folder / name)
    config = {
        "format": format,
        "family": spec.family,
        "features": spec.features.model_dump(),
        "model": spec.description.model_dump(),
        "decode": spec.decode.model_dump() | names,
    }
    settings.write_yaml(folder / CONFIG_FILE, config)


def load_spec(folder: Path, allow_commands: bool = False, trusted: str | None = None) -> ModelSpec:
    """A family from outside the package is imported only if allowed, or if it is `trusted`."""
    path = folder / CONFIG_FILE
    config, where = settings.read_yaml(path), str(path)
    if config.get("format") != FORMAT:
        files.check_format(path, config.get("format"), EXPORT_FORMAT)
    family = find_family(
        config.get("family"), where, allow_commands or config.get("family") == trusted
    )
    checksums.verify(folder)
    description = family.parse(config.get("model"), where, "model.")
    decode = DecodeOptions.parse(config.get("decode"), where, "decode.")
    # In format 1, a model trained by a PaddleSpeech recipe may have that name for a search.
    decode = decode.changed({"method": SEARCH_NAMES.get(decode.method or "", decode.method)})
    named = {key: folder / name for key in _NAMED_BY_OPTIONS if (name := getattr(decode, key))}
    return ModelSpec(
        config["family"],
        description,
        family.features.parse(config.get("features"), where, "features."),
        Tokenizer.load(folder),
        decode.changed(named),
        description.find_files(folder),
        folder,
        format=config["format"],
    )


def is_model(path: Path) -> bool:
    """Whether `path` is a model folder or a run folder."""
    return any((path / name).is_file() for name in (RUN_FILE, WEIGHTS_FILE, TOKENS_FILE))


def find_model(model: str | os.PathLike[str]) -> Path:
    """The model folder that a model folder or a run folder stands for."""
    path = Path(model)
    for folder in (path / MODEL_IN_RUN, path):
        if (folder / CONFIG_FILE).is_file():
            return folder
    if (path / RUN_FILE).is_file():
        raise DataError(f"{path} has no model yet. Repeat its `harken train` command to finish it.")
    fault = f"holds no {CONFIG_FILE}" if path.exists() else "does not exist"
    raise DataError(
        f"{path} {fault}. Give a model folder, the --out folder of `harken train`, an id on the "
        "Hugging Face hub, or a model of Kaldi, WeNet or PaddleSpeech."
    )


def describe_model(spec: ModelSpec) -> dict[str, Any]:
    """The main facts of a model, without loading its weights."""
    facts = {
        "family": spec.family,
        "runtime": "ONNX" if spec.is_exported else "PyTorch",
        "weights": None,
        "sample_rate": round(spec.features.sample_frequency) if spec.features.takes_audio else None,
        "bins": spec.features.size or None,
        "units": spec.tokenizer.units,
        "tokens": len(spec.tokenizer),
        "method": spec.description.search(spec.decode)[0] if spec.description.searches else None,
    }
    if spec.folder and (spec.folder / WEIGHTS_FILE).exists():
        with open_tensors(spec.folder / WEIGHTS_FILE, "numpy") as stored:
            names = stored.keys()
            facts["weights"] = sum(math.prod(stored.get_slice(name).get_shape()) for name in names)
    return facts | ({"files": sorted(spec.files)} if spec.files else {})


@contextlib.contextmanager
def open_tensors(path: Path, framework: str) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework) as stored:
            yield stored
    except (safetensors.SafetensorError, OSError) as error:
        raise DataError(f"{path} is missing or damaged ({error}). Copy it again.") from None
