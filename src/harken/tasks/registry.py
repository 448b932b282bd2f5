"""Finding a family's trainer and tester."""

from typing import TYPE_CHECKING, TypeVar

from harken.errors import ConfigError
from harken.models.registry import FAMILIES, dynamic_import, find_family
from harken.tasks.tester import Tester

if TYPE_CHECKING:
    from harken.training.trainer import Trainer

Kind = TypeVar("Kind")


def dynamic_import_trainer(module: str) -> type["Trainer"]:
    """Return the `Trainer` subclass of a family such as `u2`, or of `package.module:Class`."""
    from harken.training.trainer import Trainer  # loads PyTorch

    import_path = find_family(module, module).trainer if module in FAMILIES else module
    return _import_subclass(module, import_path, Trainer)


def dynamic_import_tester(module: str) -> type[Tester]:
    """Return the `Tester` subclass of a family such as `u2`, or of `package.module:Class`."""
    import_path = find_family(module, module).tester if module in FAMILIES else module
    return _import_subclass(module, import_path, Tester)


def _import_subclass(requested: str, import_path: str, base: type[Kind]) -> type[Kind]:
    if not import_path:
        raise ConfigError(f"The family {requested} has no {base.__name__}. Take another.")
    imported = dynamic_import(import_path, FAMILIES)
    if not (isinstance(imported, type) and issubclass(imported, base)):
        raise ConfigError(f"{requested!r} does not derive from harken.tasks.{base.__name__}.")
    return imported
