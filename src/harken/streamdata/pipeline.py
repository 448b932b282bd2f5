"""Stages: picklable functions from an iterator to an iterator."""

import functools
import hashlib
import importlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec

import numpy as np

Sample = dict[str, Any]
Stage = Callable[[Iterable[Any]], Iterator[Any]]
Options = ParamSpec("Options")


class pipelinefilter(Generic[Options]):
    """Turn `f(source, ...)` into a factory that takes the other arguments and gives a stage."""

    def __init__(self, function: Callable[Concatenate[Any, Options], Iterator[Any]]) -> None:
        self.function = function
        functools.update_wrapper(self, function)

    def __call__(self, *args: Options.args, **kwargs: Options.kwargs) -> Stage:
        return functools.partial(self._run, args, kwargs)

    def _run(self, args: Any, kwargs: Any, source: Iterable[Any]) -> Iterator[Any]:
        return self.function(source, *args, **kwargs)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator, the factory has taken the name by which pickle would find the function.
        module, name = self.function.__module__, self.function.__qualname__
        if getattr(importlib.import_module(module), name, None) is self:
            return name
        return pipelinefilter, (self.function,)


def random_stream(*parts: object) -> np.random.Generator:
    """A generator fixed by all its parts. They are hashed, since sums of seeds coincide."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))


def sample_random(sample: Sample, purpose: str) -> np.random.Generator:
    """A generator fixed by the seed, the epoch and the utterance, where the sample has them."""
    if "__seed__" not in sample:
        return np.random.default_rng()
    return random_stream(sample["__seed__"], sample["__key__"], purpose)
