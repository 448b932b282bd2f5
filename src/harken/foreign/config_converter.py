"""Converting another toolkit's configuration to ours, with a report on every key."""

from collections.abc import Callable, Mapping
from typing import Any

from more_itertools import map_reduce

from harken import settings
from harken.errors import ConfigError

# Reasons for ignoring keys, which several toolkits share.
WHY_DERIVED = "tokens and statistics are made from the training set"
WHY_BATCHING = "each epoch is shuffled, and batched by duration"
WHY_FILTERS = "only what cannot be learnt is skipped"
MAX_SECONDS = 300  # the upper bound of `data.max_seconds`


class ConfigConverter:
    """Tracks one foreign configuration's keys as they are converted, ignored or refused.

    Attributes:
        theirs, ours: the foreign values and the converted ones, by dotted key.
        unsupported: messages for the keys that call for a network or features which we lack.
    """

    def __init__(self, toolkit: str, values: Mapping[str, Any], where: object) -> None:
        self.toolkit, self.where = toolkit, str(where)
        self.theirs = {key: item for key, item in settings.flatten(values).items() if item != {}}
        self.ours: dict[str, Any] = {}
        self.unsupported: dict[str, str] = {}
        self.remarks: list[str] = []
        self._sources: dict[str, list[str]] = {}
        self._ignored: dict[str, str] = {}
        self._seen: set[str] = set()

    def get(self, key: str, default: Any = None, kind: Callable[[Any], Any] | None = None) -> Any:
        """Return their value, or `default` if it is empty, and mark the key as honoured."""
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
        """Copy their `key`, or else their `default`, to `ours`. None keeps our default."""
        if (value := self.get(key, default, kind)) is not None:
            self.put(ours, value, key)
        return value

    def put(self, ours: str, value: object, *keys: str) -> None:
        self.ours[ours] = value
        self._seen.update(keys)
        if present := [key for key in keys if key in self.theirs]:
            self._sources[ours] = present

    def require(self, key: str, *allowed: object) -> None:
        """Record the key as unsupported unless it is absent or has an `allowed` value."""
        if (value := self.get(key, allowed[0])) not in allowed:
            self.unsupported[key] = f"{key} is {value!r}, not {' or '.join(map(repr, allowed))}"

    def ignore(self, why: str, *keys: str, unless: tuple[object, ...] = ()) -> None:
        """Report these keys as not honoured, unless they have one of the values in `unless`."""
        for key in self._matching(keys):
            self._seen.add(key)
            if self.theirs[key] not in (None, "", *unless):
                self._ignored[key] = why

    def accept(self, *keys: str) -> None:
        """Accept keys that have no effect here, without reporting them."""
        self._seen.update(self._matching(keys))

    def _matching(self, keys: tuple[str, ...]) -> list[str]:
        """Return those of the keys that are present. `name.` stands for a whole group."""
        groups = tuple(key for key in keys if key.endswith("."))
        return [key for key in self.theirs if key in keys or key.startswith(groups)]

    def reject_unknown(self, *groups: str) -> None:
        for key in self.theirs.keys() - self._seen:
            if key.startswith(groups) and self.get(key) is not None:
                self.unsupported[key] = f"{key} is unknown"

    def check_supported(self) -> None:
        if self.unsupported:
            raise ConfigError(
                f"{self.where}: Harken has no such network: "
                f"{'; '.join(self.unsupported.values())}. docs/migrating.md lists those it has."
            )

    def report(self) -> tuple[str, str]:
        """Return a report of the converted keys, and one of any that cannot be honoured."""
        converted = [f"{self.where} is {self.toolkit}'s, and was converted:"]
        for ours, keys in self._sources.items():
            converted.append(f"  {ours}={self.ours[ours]}, from {' and '.join(keys)}")
        reasons = self._ignored.copy()
        for key in self.theirs:
            if key not in self._seen and self.get(key) is not None:
                reasons[key] = "Harken has no such setting"
        by_reason = map_reduce(reasons, reasons.__getitem__, reducefunc=", ".join)
        ignored = [f"  {keys}: {why}" for why, keys in by_reason.items()]
        warning = "\n".join(["These keys cannot be honoured:", *ignored]) if ignored else ""
        return "\n".join(converted + self.remarks), warning
