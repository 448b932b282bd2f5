"""The model folder: `config.yaml`, `model.safetensors`, the tokenizer and their checksums."""

import math
import os
import shutil
from pathlib import Path
from typing import Any

from harken import files, settings
from harken.errors import DataError
from harken.foreign.paddle_keys import SEARCH_NAMES
from harken.models import checksums
from harken.models.description import FORMAT, WEIGHTS_FILE, ModelSpec
from harken.models.registry import find_family
from harken.models.tensor_files import open_tensors
from harken.search import DecodeOptions
from harken.text.tokenizer import TOKENS_FILE, Tokenizer

EXPORT_FORMAT = 2  # in an export of format 1, a decoder has no cache
CONFIG_FILE = "config.yaml"
# The names by which a run folder is known.
RUN_FILE, MODEL_IN_RUN, METRICS_IN_RUN = "run.yaml", "model", "metrics.jsonl"
_PATH_OPTIONS = ("lm", "lexicon", "hotwords")  # the decoding options that name a file


def save_spec(spec: ModelSpec, folder: Path, format: int = FORMAT) -> None:
    """Write the spec, with copies of its files and of those that its decoding options name."""
    spec.tokenizer.save(folder)
    paths = {key: Path(path) for key in _PATH_OPTIONS if (path := getattr(spec.decode, key))}
    names = {key: key + "".join(path.suffixes[-2:]) for key, path in paths.items()}
    for name, path in (dict(spec.files) | {names[key]: paths[key] for key in paths}).items():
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
    """Read a model folder. A family outside the package needs `allow_commands` or `trusted`."""
    path = folder / CONFIG_FILE
    config, where = settings.read_yaml(path), str(path)
    if config.get("format") != FORMAT:
        files.check_format(path, config.get("format"), EXPORT_FORMAT)
    may_import = allow_commands or config.get("family") == trusted
    family = find_family(config.get("family"), where, may_import)
    checksums.verify(folder)
    description = family.parse(config.get("model"), where, "model.")
    decode = DecodeOptions.parse(config.get("decode"), where, "decode.")
    # In format 1, a model trained by a PaddleSpeech recipe may name its search as they do.
    decode = decode.changed({"method": SEARCH_NAMES.get(decode.method or "", decode.method)})
    paths = {key: folder / name for key in _PATH_OPTIONS if (name := getattr(decode, key))}
    return ModelSpec(
        config["family"],
        description,
        family.features.parse(config.get("features"), where, "features."),
        Tokenizer.load(folder),
        decode.changed(paths),
        description.find_files(folder),
        folder,
        format=config["format"],
    )


def is_model(path: Path) -> bool:
    """Whether `path` is a model folder or a run folder."""
    return any((path / name).is_file() for name in (RUN_FILE, WEIGHTS_FILE, TOKENS_FILE))


def find_model(model: str | os.PathLike[str]) -> Path:
    """Return the model folder itself, or the one inside a run folder."""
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
    """Return the main facts of a model, without loading its weights."""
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
