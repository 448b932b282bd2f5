"""Finding a family's trainer and tester."""

from typing import TYPE_CHECKING, TypeVar

from harken.errors import ConfigError
from harken.models.registry import FAMILIES, dynamic_import, find_family
from harken.tasks.tester import Tester

if TYPE_CHECKING:
    from harken.training.trainer import Trainer

Kind = TypeVar("Kind")


def dynamic_import_trainer(module: str) -> type["Trainer"]:
    """The class that a family, or a `package.module:Class` string, names."""
    from harken.training.trainer import Trainer  # loads PyTorch

    trainers = {module: find_family(module, module).trainer} if module in FAMILIES else {}
    return _import_subclass(module, trainers.get(module, module), Trainer)


def dynamic_import_tester(module: str) -> type[Tester]:
    """The class that a family, or a `package.module:Class` string, names."""
    testers = {module: find_family(module, module).tester} if module in FAMILIES else {}
    return _import_subclass(module, testers.get(module, module), Tester)


def _import_subclass(given: str, name: str, base: type[Kind]) -> type[Kind]:
    if not name:
        raise ConfigError(f"The family {given} has no {base.__name__}. Take another.")
    found = dynamic_import(name, FAMILIES)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(f"{given!r} does not derive from harken.tasks.{base.__name__}.")
    return found
