"""Each family's trainer and tester, found by name."""

from harken.models.description import dynamic_import
from harken.tasks.registry import (
    dynamic_import_tester,
    dynamic_import_trainer,
    model_tester_alias,
    model_trainer_alias,
)
from harken.tasks.tester import Tester
from harken.training.config import Recipe
from harken.training.preparation import RunArguments
from harken.training.trainer import Trainer

__all__ = [
    "Recipe",
    "RunArguments",
    "Tester",
    "Trainer",
    "dynamic_import",
    "dynamic_import_tester",
    "dynamic_import_trainer",
    "model_tester_alias",
    "model_trainer_alias",
]
