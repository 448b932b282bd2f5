"""Turning another toolkit's keys into ours, with an account of every one."""

from collections.abc import Callable, Mapping
from typing import Any

from harken import settings
from harken.errors import ConfigError

# Why keys of several toolkits are not honoured.
FROM_THE_DATA = "tokens and statistics are made from the training set"
AS_PLANNED = "each epoch is shuffled, and batched by duration"
NO_FILTERS = "only what cannot be learnt is skipped"
MOST_SECONDS = 300  # that `data.max_seconds` may be


class ConfigConverter:
    """One file's keys, and what has become of each.

    Attributes:
        ours: our dotted keys.
        misfits: their keys that call for a network or features which we do not have.
    """

    def __init__(self, toolkit: str, values: Mapping[str, Any], where: object) -> None:
        self.toolkit, self.where = toolkit, str(where)
        self.theirs = {key: each for key, each in settings.flatten(values).items() if each != {}}
        self.ours: dict[str, Any] = {}
        self.misfits: dict[str, str] = {}
        self.remarks: list[str] = []
        self._translated: dict[str, list[str]] = {}
        self._ignored: dict[str, str] = {}
        self._seen: set[str] = set()

    def get(self, key: str, default: Any = None, kind: Callable[[Any], Any] | None = None) -> Any:
        """A key that is read counts as honoured. An empty one has the default."""
        self._seen.add(key)
        if (value := self.theirs.get(key)) in (None, ""):
            return default
        try:
            return kind(value) if kind else value
        except (ValueError, TypeError, KeyError, ArithmeticError):
            raise ConfigError(f"{self.where}: {key} cannot be {value!r}. Correct it.") from None

    def take(
        self, ours: str, key: str, default: Any = None, kind: Callable[[Any], Any] | None = None
    ) -> Any:
        """Their default is given as it is here. None leaves ours."""
        if (value := self.get(key, default, kind)) is not None:
            self.put(ours, value, key)
        return value

    def put(self, ours: str, value: object, *keys: str) -> None:
        self.ours[ours] = value
        self._seen.update(keys)
        if given := [key for key in keys if key in self.theirs]:
            self._translated[ours] = given

    def need(self, key: str, *allowed: object) -> None:
        """The network has only these values of the key."""
        if (value := self.get(key, allowed[0])) not in allowed:
            self.misfits[key] = f"{key} is {value!r}, not {' or '.join(map(repr, allowed))}"

    def ignore(self, why: str, *keys: str, unless: tuple[object, ...] = ()) -> None:
        """Keys that are honoured only with the values of `unless`. `name.` is a whole group."""
        for key, value in self.theirs.items():
            if key in keys or key.startswith(tuple(each for each in keys if each.endswith("."))):
                self._seen.add(key)
                if value not in (None, "", *unless):
                    self._ignored[key] = why

    def overlook(self, *keys: str) -> None:
        """Keys that change nothing here."""
        groups = tuple(each for each in keys if each.endswith("."))
        self._seen.update(key for key in self.theirs if key in keys or key.startswith(groups))

    def need_nothing_else(self, *groups: str) -> None:
        for key in self.theirs.keys() - self._seen:
            if key.startswith(groups) and self.get(key) is not None:
                self.misfits[key] = f"{key} is unknown"

    def check_fit(self) -> None:
        if self.misfits:
            raise ConfigError(
                f"{self.where}: Harken has no such network: {'; '.join(self.misfits.values())}. "
                "docs/pretrained.md lists those that it has."
            )

    def account(self) -> tuple[str, str]:
        """What was translated, and what cannot be honoured; the second may be empty."""
        done = [
            f"  {ours}={self.ours[ours]}, from {' and '.join(keys)}"
            for ours, keys in self._translated.items()
        ]
        unknown = [
            key for key in self.theirs if key not in self._seen and self.get(key) is not None
        ]
        reasons: dict[str, list[str]] = {}
        for key, why in (
            self._ignored | dict.fromkeys(unknown, "Harken has no such setting")
        ).items():
            reasons.setdefault(why, []).append(key)
        lost = [f"  {', '.join(keys)}: {why}" for why, keys in reasons.items()]
        return (
            "\n".join(
                [f"{self.where} is {self.toolkit}'s, and was translated:", *done, *self.remarks]
            ),
            "\n".join(["These keys cannot be honoured:", *lost]) if lost else "",
        )
