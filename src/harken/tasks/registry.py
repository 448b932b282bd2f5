from typing import TypeVar

from harken.errors import ConfigError
from harken.models.description import dynamic_import
from harken.tasks.tester import Tester
from harken.training.trainer import Trainer

_PREFIXES = {
    "ds2": "DeepSpeech2",
    "u2": "U2",
    "u2_kaldi": "U2",
    "u2_st": "U2ST",
    "transducer": "Transducer",
    "lfmmi": "Lfmmi",
    "wav2vec2": "Hub",
    "whisper": "Hub",
}
model_trainer_alias = {
    name: f"harken.tasks.families:{each}Trainer" for name, each in _PREFIXES.items()
}
model_trainer_alias["lm"] = "harken.tasks.families:LanguageModelTrainer"
model_tester_alias = {
    name: f"harken.tasks.families:{each}Tester" for name, each in _PREFIXES.items()
}

Kind = TypeVar("Kind", bound=Trainer)


def dynamic_import_trainer(module: str) -> type[Trainer]:
    """The class that an alias or a `package.module:Class` string names."""
    return _import_subclass(module, model_trainer_alias, Trainer)


def dynamic_import_tester(module: str) -> type[Tester]:
    """The class that an alias or a `package.module:Class` string names."""
    return _import_subclass(module, model_tester_alias, Tester)


def _import_subclass(module: str, aliases: dict[str, str], base: type[Kind]) -> type[Kind]:
    found = dynamic_import(module, aliases)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(f"{module!r} does not derive from harken.tasks.{base.__name__}.")
    return found
