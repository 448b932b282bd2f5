"""The exceptions. Each message says where the fault is, what it is, and what to do."""

import functools
import importlib
import logging
from types import ModuleType
from typing import Self

from harken.redaction import redacted


class HarkenError(Exception):
    """The input or the machine is at fault. Commands print the message and exit with 1.

    Credentials are taken out of the message, so it may name any URL.
    """

    def __init__(self, *args: object) -> None:
        super().__init__(*(redacted(each) if isinstance(each, str) else each for each in args))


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
        self.detail = redacted(detail)
        self.id = id

    def __str__(self) -> str:
        if self.id is None:
            return self.detail
        return f"utterance {redacted(self.id)!r}: {self.detail}"


class TrainingError(HarkenError):
    """Training cannot go on."""


class ShardError(DataError):
    """A shard is missing, cut short or damaged, so that what follows in it cannot be read."""


class MissingError(ShardError):
    """There is no such file."""


class UnreachableError(ShardError):
    """A server did not give a file. It may later, so the file does not count as bad data."""


class DeniedError(UnreachableError):
    """A server refused a request."""

    @classmethod
    def of(cls, url: str, answer: object) -> Self:
        return cls(
            f"{url}: the server refused ({answer}). Renew your credentials, check your rights and "
            "the name, and repeat the command. S3 also refuses a file that does not exist."
        )


def install_advice(extra: str) -> str:
    """Harken is not on PyPI, where its name may lead to a stranger's package."""
    return f"In your clone of Harken, run: pip install '.[{extra}]'"


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """A module that an extra installs, for the `purpose` that starts the error's sentence."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(f"{purpose} needs {module}. {install_advice(extra)}") from None


@functools.cache
def warn_once(message: str) -> None:
    """For what is noticed each time that something is opened."""
    logging.getLogger("harken").warning("%s", redacted(message))
