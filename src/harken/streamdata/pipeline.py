"""A source and its stages as one dataset."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from torch.utils.data import IterableDataset, get_worker_info

from harken.errors import ConfigError
from harken.streamdata import cycling, places
from harken.streamdata.shard_lists import check_splitting
from harken.streamdata.stage import Epochs, PipelineStage, Stages


class DataPipeline(Epochs, IterableDataset[Any]):
    """The first stage is an iterable, or a function that gives one. Lists of stages are flattened.

    Each pass is the next epoch. `state_dict` resumes a pass by replaying it, and counts what this
    process hands out: with workers, take it from the `WebLoader`.
    """

    def __init__(self, *stages: Any) -> None:
        super().__init__()
        self.pipeline = Stages()
        self._length: int | None = None
        self._handed_out: tuple[int, int] | None = None  # the epoch under way, and its items
        self._skip = 0
        self.append_list(stages)

    def append(self, stage: Any) -> None:
        is_data = (
            isinstance(stage, list)
            and stage
            and not self.pipeline
            and not any(map(_is_stage, stage))
        )
        if isinstance(stage, list) and not is_data:
            self.append_list(stage)
        elif stage is not None:
            if self.pipeline and not callable(stage):
                raise ConfigError(f"{stage!r} is not a stage: only the first may be an iterable.")
            self.pipeline.append(stage)

    def append_list(self, stages: Iterable[Any]) -> None:
        for stage in stages:
            self.append(stage)

    def stage(self, index: int) -> Any:
        return self.pipeline[index]

    def compose(self, *stages: Any) -> Self:
        """An independent copy with more stages."""
        twin = copy.copy(self)
        twin.append_list(stages)
        return twin

    def with_length(self, n: int) -> Self:
        """Declare a `len`, and change nothing else."""
        self._length = n
        return self

    def with_epoch(self, nsamples: int = -1, nbatches: int = -1) -> Self:
        """Make each pass exactly so many items, going on where the last one stopped."""
        length = max(nsamples, nbatches)
        if length >= 0:
            self.pipeline = Stages([cycling.with_epoch(DataPipeline(*self.pipeline), length)])
            self._length = length
        return self

    def repeat(self, nepochs: int = -1, nbatches: int = -1) -> Self:
        """Make each pass go round the data, to the first limit that is given, or for ever."""
        epochs, items = (limit if limit >= 0 else None for limit in (nepochs, nbatches))
        self.pipeline = Stages([cycling.Repeated(DataPipeline(*self.pipeline), epochs, items)])
        self._length = None
        return self

    @property
    def endless(self) -> bool:
        return bool(getattr(self.pipeline[0], "endless", False))

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("This pipeline has no length. Declare one with with_length.")
        return self._length

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.next_epoch:
            self._skip = 0
        super().set_epoch(epoch)
        self.pipeline.set_epoch(epoch)
        self._handed_out = None

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() and hasattr(self, "_parents_rank"):
            places.inherit_rank(self._parents_rank)
        check_splitting(self.pipeline)
        epoch, skip, self._skip = self._epochs.advance(), self._skip, 0
        first, *rest = self.pipeline or Stages([()])
        items = iter(first if isinstance(first, Iterable) else first())
        for stage in rest:
            items = iter(stage(items))
        self._handed_out = epoch, skip
        return self._count(itertools.islice(items, skip, None), epoch, skip)

    def _count(self, items: Iterator[Any], epoch: int, skipped: int) -> Iterator[Any]:
        for count, item in enumerate(items, skipped + 1):
            self._handed_out = epoch, count
            yield item
        self._handed_out = None

    def state_dict(self) -> dict[str, int]:
        epoch, position = self._handed_out or (self.next_epoch, self._skip)
        return {"epoch": epoch, "position": position}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.set_epoch(state["epoch"])
        self._skip = state["position"]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parents_rank": places.this_rank()}


def _is_stage(value: object) -> bool:
    return value is None or callable(value) or isinstance(value, PipelineStage | IterableDataset)
