"""Typed settings: read from YAML, changed by KEY=VALUE, checked once."""

import contextlib
import difflib
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from harken import files
from harken.errors import ConfigError

_MAX_DEPTH, _MAX_VALUES, _MAX_CHARACTERS = 20, 100_000, 1_000_000


class Settings(BaseModel):
    """A frozen group of settings in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_bool_as_number(cls, value: object, field: ValidationInfo) -> object:
        annotation = cls.model_fields[field.field_name or ""].annotation
        if isinstance(value, bool) and annotation is not bool:
            raise ValueError(f"it takes no true or false, but is {value}")
        return value

    @classmethod
    def parse(cls, values: object, where: str, prefix: str = "") -> Self:
        """Validate `values`. Errors name `where` they came from, and put `prefix` before keys."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            known = [prefix + key for key in dotted_keys(cls)]
            faults = dict.fromkeys(_describe(fault, known, prefix) for fault in error.errors())
            raise ConfigError(f"{where}: {' '.join(faults)}") from None

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Return a validated copy with new values for the dotted keys."""
        return self.parse(merge(self.model_dump(), unflatten(changes)), "settings")


def dotted_keys(settings: type[BaseModel]) -> Iterator[str]:
    """Yield every key of a group and of the groups inside it."""
    for name, field in settings.model_fields.items():
        yield name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from (f"{name}.{key}" for key in dotted_keys(kind))


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known word, or else lists the choices."""
    known = list(known)
    leaves = {key.rpartition(".")[2]: key for key in reversed(known)}
    leaf = word.rpartition(".")[2].lower()
    close = (
        difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.85)
        or [leaves[name] for name in difflib.get_close_matches(leaf, leaves, n=1, cutoff=0.75)]
        or difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.75)
    )
    if close:
        return f"Did you mean {close[0]!r}?"
    siblings = [key for key in known if key.rpartition(".")[0] == word.rpartition(".")[0]]
    return f"Choose from: {', '.join(siblings or known)}."


def _describe(fault: Mapping[str, Any], known: list[str], prefix: str) -> str:
    key = prefix + ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "extra_forbidden":
        value = fault["input"]
        while isinstance(value, dict) and value:
            name, value = next(iter(value.items()))
            key += f".{name}"
        return f"unknown key {key!r}. {suggestion(key, known)}"
    if fault["type"] == "value_error":
        return f"{key.rstrip('.')}: {fault['ctx']['error']}.".removeprefix(": ")
    if fault["type"] == "missing":
        return f"{key} is missing."
    if fault["type"] == "model_type":
        return f"{key} is a group of keys, not a value. Write the keys below it."
    return f"{key} is {fault['input']!r}, but {fault['msg'].replace('Input', 'it', 1)}."


def unflatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `{"a.b": value}` into `{a: {b: value}}`."""
    nested: dict[str, Any] = {}
    for key, value in values.items():
        head, _, rest = str(key).partition(".")
        nested = merge(nested, {head: unflatten({rest: value}) if rest else value})
    return nested


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn `{a: {b: value}}` into `{"a.b": value}`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        is_group = isinstance(value, Mapping) and value
        flat |= flatten(value, f"{prefix}{key}.") if is_group else {f"{prefix}{key}": value}
    return flat


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `changes` laid over it, group by group.

    mergedeep works in place, so it would change both of two groups that a YAML alias shares.
    """
    merged = dict(base)
    for key, value in changes.items():
        both_groups = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_groups else value
    return merged


def parse_override(override: str) -> dict[str, Any]:
    """Turn `train.epochs=3` into `{train: {epochs: 3}}`."""
    key, equals, value = override.partition("=")
    if not equals or not key.strip():
        raise ConfigError(f"{override!r} is not a setting. Write KEY=VALUE, as in train.epochs=3.")
    return unflatten({key.strip(): _load_yaml(value, repr(override))})


def parse_flat_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Parse KEY=VALUE options whose keys may have dashes for underscores, as Kaldi's do."""
    pairs = (pair for override in overrides for pair in parse_override(override).items())
    return {key.replace("-", "_"): value for key, value in pairs}


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file of keys and values."""
    values = _load_yaml(files.read_text(path, _MAX_CHARACTERS), str(path))
    if not isinstance(values, dict):
        raise ConfigError(f"{path}: expected lines of `key: value`. See docs/training.md.")
    return unflatten(values)


def write_yaml(path: Path, values: Mapping[str, Any]) -> None:
    files.write_text(path, yaml.safe_dump(dict(values), sort_keys=False, allow_unicode=True))


class _UniqueKeyLoader(yaml.SafeLoader):
    """Refuses a repeated key, which PyYAML would let replace the first silently."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"the key {key.value!r} appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _load_yaml(text: str, where: str) -> Any:
    try:
        values = yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{where}{line}: {error.problem}. Correct the YAML.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{where}: not YAML ({str(error).splitlines()[0]}).") from None
    # Aliases can make a few lines endless, or enormous.
    pending = [(values, 0)]
    for _ in range(_MAX_VALUES):
        if not pending:
            return values
        value, depth = pending.pop()
        if depth > _MAX_DEPTH:
            break
        if isinstance(value, dict | list):
            inner = value.values() if isinstance(value, dict) else value
            pending += [(each, depth + 1) for each in inner]
    limits = f"{_MAX_DEPTH} deep or {_MAX_VALUES:,} values"
    raise ConfigError(f"{where}: over {limits}. Check its aliases.")


def number_from_environment(name: str, default: float) -> float:
    text = os.environ.get(name) or str(default)
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < float("inf"):
            return float(text)
    raise ConfigError(f"{name} is {text!r}. Set it to a number, such as {default:g}.")
