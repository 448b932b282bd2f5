"""The model folder: `config.yaml`, `model.safetensors`, the tokenizer and their checksums."""

import contextlib
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import safetensors

from harken import files, settings
from harken.errors import ConfigError, DataError
from harken.models import checksums
from harken.models.description import Description
from harken.models.registry import find_family
from harken.search import DecodeOptions
from harken.text.tokenizer import TOKENS_FILE, Tokenizer

FORMAT, EXPORT_FORMAT = 1, 2  # in an export of format 1, a decoder has no cache
CONFIG_FILE, WEIGHTS_FILE = "config.yaml", "model.safetensors"
# The names by which a run folder is known.
RUN_FILE, MODEL_IN_RUN, METRICS_IN_RUN = "run.yaml", "model", "metrics.jsonl"
_NAMED_BY_OPTIONS = ("lm", "lexicon", "hotwords")


class ForeignWeights(NamedTuple):
    """Another toolkit's file. `read` is given our network, and gives the tensors for it."""

    path: Path
    read: Callable[[Any], dict[str, Any]]


@dataclass(frozen=True)
class ModelSpec:
    """All of a model but its weights.

    Attributes:
        features: of the kind that the description names.
        files: where each of the description's `files` is now.
        folder: the model folder that it was loaded from.
        foreign: its weights, if it was read from another toolkit's folder instead.
    """

    family: str
    description: Description
    features: Any
    tokenizer: Tokenizer
    decode: DecodeOptions
    files: Mapping[str, Path] = field(default_factory=dict)
    folder: Path | None = None
    foreign: ForeignWeights | None = None
    format: int = FORMAT

    @property
    def weights_file(self) -> Path:
        return self.foreign.path if self.foreign else (self.folder or Path()) / WEIGHTS_FILE

    @property
    def sample_rate(self) -> int:
        if not self.features.takes_audio:
            raise ConfigError(
                "This model takes stored features, not audio. Make a data directory with `harken "
                "features`, as for its training, and give that to `harken test`."
            )
        return round(self.features.sample_frequency)

    @property
    def streams(self) -> bool:
        """Whether it gives words while an utterance is still being spoken."""
        return self.description.streams and self.features.stream() is not None

    @property
    def is_exported(self) -> bool:
        return bool(self.folder and (self.folder / "encoder.onnx").is_file())

    def file(self, name: str) -> Path:
        if name not in self.files:
            raise DataError(
                f"{self.folder or 'The model'} lacks {name}. Copy the whole folder again."
            )
        return self.files[name]

    def save(self, folder: Path, format: int = FORMAT) -> None:
        """With copies of its files, and of those that its decoding options name."""
        self.tokenizer.save(folder)
        named = {
            key: Path(path) for key in _NAMED_BY_OPTIONS if (path := getattr(self.decode, key))
        }
        names = {key: key + "".join(path.suffixes[-2:]) for key, path in named.items()}
        for name, path in {**self.files, **{names[key]: named[key] for key in named}}.items():
            (folder / name).parent.mkdir(exist_ok=True)
            if path.is_dir():
                shutil.copytree(find_model(path), folder / name)
            else:
                shutil.copyfile(path, folder / name)
        config = {
            "format": format,
            "family": self.family,
            "features": self.features.model_dump(),
            "model": self.description.model_dump(),
            "decode": self.decode.model_dump() | names,
        }
        settings.write_yaml(folder / CONFIG_FILE, config)

    @classmethod
    def load(cls, folder: Path, allow_commands: bool = False, trusted: str | None = None) -> Self:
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
        named = {key: folder / name for key in _NAMED_BY_OPTIONS if (name := getattr(decode, key))}
        return cls(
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
