"""The base types of stages, their epoch counters, and their seeded random generators."""

import copy
import functools
import hashlib
import importlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Self

import numpy as np

from harken.streamdata.parallel import WorkerCounter, rank_info, worker_info

Sample = dict[str, Any]
Stage = Callable[[Iterable[Any]], Iterator[Any]]
Options = ParamSpec("Options")


def random_stream(*parts: object) -> np.random.Generator:
    """Return a generator seeded by a hash of `parts`. Sums of seeds would often coincide."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))


def sample_random(sample: Sample, purpose: str) -> np.random.Generator:
    """Return a generator fixed by the sample's seed and key, or an unseeded one if it has none."""
    if "__seed__" not in sample:
        return np.random.default_rng()
    return random_stream(sample["__seed__"], sample["__key__"], purpose)


class pipelinefilter(Generic[Options]):
    """Turn a generator function `f(source, ...)` into a factory of picklable stages.

    The factory takes the arguments after `source`.
    """

    def __init__(self, function: Callable[Concatenate[Any, Options], Iterator[Any]]) -> None:
        self.function = function
        functools.update_wrapper(self, function)

    def __call__(self, *args: Options.args, **kwargs: Options.kwargs) -> Stage:
        return BoundStage(self, args, kwargs)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator, the factory has taken the name by which pickle would find the function.
        module, name = self.function.__module__, self.function.__qualname__
        if getattr(importlib.import_module(module), name, None) is self:
            return name
        return pipelinefilter, (self.function,)


class BoundStage:
    def __init__(self, factory: pipelinefilter[...], args: Any, kwargs: Any) -> None:
        self.factory, self._args, self._kwargs = factory, args, kwargs

    def __call__(self, source: Iterable[Any]) -> Iterator[Any]:
        return self.factory.function(source, *self._args, **self._kwargs)

    def __repr__(self) -> str:
        return f"<stage {self.factory.function.__name__}>"


class PipelineStage:
    """The base class of stages that keep state. A subclass defines `run`."""

    def run(self, source: Iterable[Any]) -> Iterator[Any]:
        """Yield the output items for the input items of `source`."""
        raise NotImplementedError

    def __call__(self, source: Iterable[Any]) -> Iterator[Any]:
        return self.run(source)


class EpochAware:
    """A mixin that counts passes as epochs, for datasets and stages that vary by epoch."""

    def __init__(self, seed: int = 0, first_epoch: int = 0) -> None:
        self.seed = seed
        self._epochs = WorkerCounter(first_epoch)

    @property
    def next_epoch(self) -> int:
        return self._epochs.get()

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch of the next pass, also in workers that are already running."""
        self._epochs.set(epoch)

    def _next_random(self, *, same_everywhere: bool = False) -> np.random.Generator:
        """Advance the epoch and return its generator. Call it eagerly, so unread passes count."""
        process = () if same_everywhere else (rank_info().rank, worker_info().id)
        return random_stream(type(self).__name__, self.seed, self._epochs.advance(), process)

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__dict__ = {name: _copy_state(value) for name, value in vars(self).items()}
        return duplicate


def _copy_state(value: Any) -> Any:
    """Copy stages and epoch counters. The user's data and functions are shared, not copied."""
    if isinstance(value, WorkerCounter):
        return value.copy()
    if isinstance(value, StageList):
        return StageList(map(_copy_state, value))
    return copy.copy(value) if isinstance(value, EpochAware | PipelineStage) else value


class StageList(list[Any]):
    """The parts of a pipeline or a mix, which are copied with it and follow its epoch."""

    def set_epoch(self, epoch: int) -> None:
        for part in self:
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
