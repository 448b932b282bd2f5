from typing import TypeVar

from harken.errors import ConfigError
from harken.models.description import dynamic_import
from harken.tasks.tester import Tester
from harken.training.trainer import Trainer

model_trainer_alias = {"u2": "harken.tasks.u2:U2Trainer"}
model_tester_alias = {"u2": "harken.tasks.u2:U2Tester"}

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
