"""Stages that change, pick and rename the fields of samples."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from harken.errors import DataError
from harken.streamdata.handlers import Handler, apply_to_each, reraise_exception
from harken.streamdata.stage import Sample, pipelinefilter

Function = Callable[[Any], Any]
Keys = str | Sequence[str]
# These keys identify a sample, so `map` copies them to the sample that its function returns.
_IDENTITY_KEYS = ("__key__", "__seed__")


def _alternatives(keys: Keys) -> Sequence[str]:
    return keys.split(";") if isinstance(keys, str) else keys


def _missing_key_error(sample: Mapping[str, Any], wanted: object) -> DataError:
    name = f"Sample {sample['__key__']!r}" if "__key__" in sample else "A sample"
    origin = f" of {sample['__url__']}" if "__url__" in sample else ""
    return DataError(f"{name}{origin} has no {wanted!r}, only {list(sample)}.")


def getfirst(
    a: Mapping[str, Any], keys: Keys, default: Any = None, missing_is_error: bool = True
) -> Any:
    """Return the value in `a` of the first of `keys` that it has: `"wav;flac"`, or a list."""
    for key in _alternatives(keys):
        if key in a:
            return a[key]
    if missing_is_error:
        raise _missing_key_error(a, keys)
    return default


def transform_with(
    sample: Sequence[Any], transformers: Sequence[Function | None] | None
) -> list[Any]:
    """Apply each function to the value at its position. None leaves that value unchanged."""
    values = list(sample)
    if len(transformers or ()) > len(values):
        raise DataError(f"There are more functions than the sample's {len(values)} values.")
    for position, function in enumerate(transformers or ()):
        if function is not None:
            values[position] = function(values[position])
    return values


@pipelinefilter
def map(source: Iterable[Any], f: Function, handler: Handler = reraise_exception) -> Iterator[Any]:
    """Apply `f` to each sample. A result of None drops it, and `__key__` carries over."""

    def transform(sample: Any) -> Any:
        result = f(sample)
        if isinstance(sample, dict) and isinstance(result, dict):
            return {key: sample[key] for key in _IDENTITY_KEYS if key in sample} | result
        return result

    return apply_to_each(source, transform, handler)


@pipelinefilter
def map_dict(
    source: Iterable[Sample], handler: Handler = reraise_exception, **functions: Function | None
) -> Iterator[Sample]:
    """Apply each function to the field that its keyword names."""

    def transform(sample: Sample) -> Sample:
        return sample | {
            key: f(getfirst(sample, [key])) for key, f in functions.items() if f is not None
        }

    return apply_to_each(source, transform, handler)


@pipelinefilter
def map_tuple(
    source: Iterable[Sequence[Any]],
    *functions: Function | None,
    handler: Handler = reraise_exception,
) -> Iterator[tuple[Any, ...]]:
    """Apply each function to the value at its position in a tuple. None skips a position."""
    return apply_to_each(
        source, lambda row: tuple(transform_with(row, functions[: len(row)])), handler
    )


@pipelinefilter
def to_tuple(
    source: Iterable[Sample],
    *keys: Keys,
    handler: Handler = reraise_exception,
    missing_is_error: bool = True,
    none_is_error: bool | None = None,
) -> Iterator[tuple[Any, ...]]:
    """Turn each sample into a tuple, by `getfirst` for each key. `"a b;c"` gives two keys."""
    wanted = keys[0].split() if len(keys) == 1 and isinstance(keys[0], str) else keys
    refuse_none = missing_is_error if none_is_error is None else none_is_error

    def transform(sample: Sample) -> tuple[Any, ...]:
        row = tuple(getfirst(sample, key, None, missing_is_error) for key in wanted)
        for key, value in zip(wanted, row, strict=True):
            if value is None and refuse_none:
                raise _missing_key_error(sample, f"value for {key}")
        return row

    return apply_to_each(source, transform, handler)


@pipelinefilter
def rename(
    source: Iterable[Sample],
    handler: Handler = reraise_exception,
    keep: bool = True,
    **new_from_old: Keys,
) -> Iterator[Sample]:
    """Rename fields, as in `rename(audio="wav;flac")`. With `keep`, the other fields stay."""
    mentioned = {key for keys in new_from_old.values() for key in _alternatives(keys)}

    def transform(sample: Sample) -> Sample:
        rest = {key: value for key, value in sample.items() if keep and key not in mentioned}
        return rest | {new: getfirst(sample, old) for new, old in new_from_old.items()}

    return apply_to_each(source, transform, handler)


@pipelinefilter
def rename_keys(
    source: Iterable[Sample],
    *pairs: tuple[str, str],
    keep_unselected: bool = False,
    must_match: bool = True,
    duplicate_is_error: bool = True,
    **new_from_glob: str,
) -> Iterator[Sample]:
    """Rename fields by (new name, glob) rules on lower-cased base names. Later rules win."""
    rules = [*pairs, *new_from_glob.items()][::-1]
    for sample in source:
        renamed, unused = {}, {glob for _, glob in rules}
        for key, value in sample.items():
            base = key.rpartition("/")[2].lower()
            matches = [rule for rule in rules if fnmatchcase(base, rule[1])]
            unused -= {glob for _, glob in matches}
            if matches or keep_unselected:
                name = matches[0][0] if matches else key
                if name in renamed and duplicate_is_error:
                    raise DataError(f"Several of {list(sample)} would be named {name!r}.")
                renamed[name] = value
        if unused and must_match:
            raise _missing_key_error(sample, sorted(unused))
        yield renamed


@pipelinefilter
def extract_keys(
    source: Iterable[Sample],
    *patterns: Keys,
    duplicate_is_error: bool = True,
    ignore_missing: bool = False,
) -> Iterator[tuple[Any, ...]]:
    """Turn each sample into a tuple by globs such as `*.wav;*.flac`, matched on `.` + key."""
    for sample in source:
        row = []
        for pattern in patterns:
            globs = _alternatives(pattern)
            keys = [key for key in sample if any(fnmatchcase(f".{key}", glob) for glob in globs)]
            if len(keys) > 1 and duplicate_is_error:
                raise DataError(f"{pattern!r} matches several keys: {keys}.")
            if not keys and not ignore_missing:
                raise _missing_key_error(sample, pattern)
            if keys:
                row.append(sample[keys[0]])
        yield tuple(row)


@pipelinefilter
def associate(
    source: Iterable[Sample], associator: Callable[[str], Mapping[str, Any]] | Mapping[str, Any]
) -> Iterator[Sample]:
    """Add the fields that a function or a mapping has for the sample's `__key__`."""
    for sample in source:
        key = sample["__key__"]
        yield sample | dict(associator(key) if callable(associator) else associator.get(key, {}))
