"""Each family's trainer and tester, found by name; and what a family of one's own derives from."""

from harken.models.ctc_network import CtcNetwork
from harken.models.description import Description, dynamic_import
from harken.models.layers.encoder import Normalisation
from harken.tasks.families import (
    ASRTransducerTask,
    DeepSpeech2Tester,
    DeepSpeech2Trainer,
    TransducerTester,
    TransducerTrainer,
    U2STTester,
    U2STTrainer,
    U2Tester,
    U2Trainer,
)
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
    "ASRTransducerTask",
    "CtcNetwork",
    "DeepSpeech2Tester",
    "DeepSpeech2Trainer",
    "Description",
    "Normalisation",
    "Recipe",
    "RunArguments",
    "Tester",
    "Trainer",
    "TransducerTester",
    "TransducerTrainer",
    "U2STTester",
    "U2STTrainer",
    "U2Tester",
    "U2Trainer",
    "dynamic_import",
    "dynamic_import_tester",
    "dynamic_import_trainer",
    "model_tester_alias",
    "model_trainer_alias",
]
