"""The exceptions. Each message says where the fault is, what it is, and what to do."""

import functools
import importlib
import logging
from types import ModuleType
from typing import Self

from harken.redaction import redacted

__all__ = ["UtteranceError"]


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
    """A shard is missing, truncated or damaged, so the rest of it cannot be read."""


class MissingError(ShardError):
    """There is no such file."""


class UnreachableError(ShardError):
    """A server failed to deliver a file. This may be temporary, so it is not bad data."""


class DeniedError(UnreachableError):
    """A server refused a request."""

    @classmethod
    def of(cls, url: str, answer: object) -> Self:
        return cls(
            f"{url}: the server refused ({answer}). Renew your credentials, check your rights and "
            "the name, and repeat the command. S3 also refuses a file that does not exist."
        )


def install_advice(extra: str) -> str:
    """Say how to install an extra. Harken is not on PyPI, where the name may be a stranger's."""
    return f"In your clone of Harken, run: pip install '.[{extra}]'"


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module of an optional extra. If it is missing, the error starts with `purpose`."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(f"{purpose} needs {module}. {install_advice(extra)}") from None


@functools.cache
def warn_once(message: str) -> None:
    """Log a warning only the first time that this message comes up."""
    logging.getLogger("harken").warning("%s", redacted(message))
