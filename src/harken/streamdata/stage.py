"""Stages: picklable functions from an iterator to an iterator."""

import copy
import functools
import importlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, Self

import numpy as np

from harken.streamdata.places import WorkerCounter, this_rank, this_worker
from harken.streamdata.seeds import random_stream

Stage = Callable[[Iterable[Any]], Iterator[Any]]
Options = ParamSpec("Options")


class pipelinefilter(Generic[Options]):
    """Turn `f(source, ...)` into a factory that takes the other arguments and gives a stage."""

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
    """The base of stages that keep state. Define `run`."""

    def run(self, source: Iterable[Any]) -> Iterator[Any]:
        raise NotImplementedError

    def __call__(self, source: Iterable[Any]) -> Iterator[Any]:
        return self.run(source)


class Epochs:
    """For what differs from pass to pass. Each pass is the next epoch, unless one is set."""

    def __init__(self, seed: int = 0, first_epoch: int = 0) -> None:
        self.seed = seed
        self._epochs = WorkerCounter(first_epoch)

    @property
    def next_epoch(self) -> int:
        return self._epochs.get()

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch, also in workers that are already running."""
        self._epochs.set(epoch)

    def _next_random(self, *, same_everywhere: bool = False) -> np.random.Generator:
        """Call it before the pass yields anything: a pass that is never read counts too."""
        place = () if same_everywhere else (this_rank().number, this_worker().number)
        return random_stream(type(self).__name__, self.seed, self._epochs.advance(), place)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = {name: independent(value) for name, value in vars(self).items()}
        return twin


def independent(value: Any) -> Any:
    """A copy that counts its own epochs. Users' data and functions are shared, not copied."""
    if isinstance(value, WorkerCounter):
        return value.copy()
    if isinstance(value, Stages):
        return Stages(map(independent, value))
    return copy.copy(value) if isinstance(value, Epochs | PipelineStage) else value


class Stages(list[Any]):
    """The parts of a pipeline or a mix, which are copied and given epochs along with it."""

    def set_epoch(self, epoch: int) -> None:
        for part in self:
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
