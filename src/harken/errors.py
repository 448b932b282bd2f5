"""The exceptions. Each message says where the fault is, what it is, and what to do."""

import functools
import importlib
import logging
from types import ModuleType


class HarkenError(Exception):
    """The input or the machine is at fault. Commands print the message and exit with 1."""


class ConfigError(HarkenError, ValueError):
    """A setting is unknown, out of range, or contradicts another."""


class DataError(HarkenError, ValueError):
    """A file is missing, damaged, or not what it should be."""


class UtteranceError(DataError):
    """One recording or transcript is unusable; work on the others can go on.

    Attributes:
        reason: a short fixed phrase by which such faults are counted.
        detail: the place, the cause and the remedy.
        id: the utterance, where it is known.
    """

    def __init__(self, reason: str, detail: str, id: str | None = None) -> None:
        super().__init__(reason, detail, id)
        self.reason = reason
        self.detail = detail
        self.id = id

    def __str__(self) -> str:
        return self.detail if self.id is None else f"utterance {self.id!r}: {self.detail}"


class TrainingError(HarkenError):
    """Training cannot go on."""


class ShardError(DataError):
    """A shard is missing, cut short or damaged, so that what follows in it cannot be read."""


class UnreachableError(ShardError):
    """A server did not answer in any of the tries. It may later."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """A module that an extra installs, for the `purpose` that starts the error's sentence."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(f"{purpose} needs {module}. Run: pip install 'harken[{extra}]'") from None


@functools.cache
def warn_once(message: str) -> None:
    """For what is noticed each time that something is opened."""
    logging.getLogger("harken").warning("%s", message)
