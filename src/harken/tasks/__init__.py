"""Trainers and testers, and the base classes from which a new model family derives."""

import importlib
from typing import TYPE_CHECKING, Any

from harken.models.description import Description
from harken.models.registry import dynamic_import
from harken.tasks.registry import dynamic_import_tester, dynamic_import_trainer
from harken.tasks.tester import Tester
from harken.training.config import Recipe
from harken.training.task import RunArguments

if TYPE_CHECKING:
    from harken.models.ctc_network import CtcNetwork
    from harken.models.layers.encoder import Normalisation
    from harken.training.trainer import Trainer

__all__ = [
    "CtcNetwork",
    "Description",
    "Normalisation",
    "Recipe",
    "RunArguments",
    "Tester",
    "Trainer",
    "dynamic_import",
    "dynamic_import_tester",
    "dynamic_import_trainer",
]

# These load PyTorch, which testing an exported model does not need.
_LAZY_MODULES = {
    "CtcNetwork": "models.ctc_network",
    "Normalisation": "models.layers.encoder",
    "Trainer": "training.trainer",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return getattr(importlib.import_module(f"harken.{_LAZY_MODULES[name]}"), name)
    raise AttributeError(f"module 'harken.tasks' has no attribute {name!r}")
