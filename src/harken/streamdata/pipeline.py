"""`DataPipeline`, which joins a source and its stages into one dataset."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from torch.utils.data import IterableDataset, get_worker_info

from harken.errors import ConfigError
from harken.streamdata import cycling, parallel
from harken.streamdata.shard_lists import check_splitting
from harken.streamdata.stage import EpochAware, PipelineStage, StageList


class DataPipeline(EpochAware, IterableDataset[Any]):
    """An iterable dataset of a source (an iterable, or a function that returns one) and stages.

    Each pass is the next epoch, in persistent and in new workers alike. With several ranks or
    workers it refuses to read every shard in each, so add `split_by_node` and `split_by_worker`.
    """

    def __init__(self, *stages: Any) -> None:
        super().__init__()
        self.pipeline = StageList()
        self._length: int | None = None
        self._progress: tuple[int, int] | None = None  # the current epoch, and items yielded
        self._skip = 0
        self.append_list(stages)

    def append(self, stage: Any) -> None:
        """Add a stage in place. A list of stages is flattened, and None is skipped."""
        # As the first entry, a list that holds no stage is the data itself.
        if isinstance(stage, list) and (self.pipeline or not stage or any(map(_is_stage, stage))):
            self.append_list(stage)
        elif stage is not None:
            if self.pipeline and not callable(stage):
                raise ConfigError(f"{stage!r} is not a stage: only the first may be an iterable.")
            self.pipeline.append(stage)

    def append_list(self, stages: Iterable[Any]) -> None:
        """Add each of `stages` in place."""
        for stage in stages:
            self.append(stage)

    def stage(self, index: int) -> Any:
        """Return the stage at `index`, where 0 is the source."""
        return self.pipeline[index]

    def compose(self, *stages: Any) -> Self:
        """Return an independent copy with `stages` added."""
        duplicate = copy.copy(self)
        duplicate.append_list(stages)
        return duplicate

    def with_length(self, n: int) -> Self:
        """Declare `n` as the `len` without changing the items, and return this pipeline."""
        self._length = n
        return self

    def with_epoch(self, nsamples: int = -1, nbatches: int = -1) -> Self:
        """Make each pass that many items over all workers, continuing where the last stopped."""
        length = max(nsamples, nbatches)
        if length >= 0:
            self.pipeline = StageList([cycling.with_epoch(DataPipeline(*self.pipeline), length)])
            self._length = length
        return self

    def repeat(self, nepochs: int = -1, nbatches: int = -1) -> Self:
        """Make each pass cycle through the data, up to the first limit given, or for ever."""
        epochs, items = (limit if limit >= 0 else None for limit in (nepochs, nbatches))
        self.pipeline = StageList([cycling.Repeated(DataPipeline(*self.pipeline), epochs, items)])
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
        """Set the epoch of the next pass, also in workers that are already running."""
        if epoch != self.next_epoch:
            self._skip = 0
        super().set_epoch(epoch)
        self.pipeline.set_epoch(epoch)
        self._progress = None

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() and hasattr(self, "_parent_rank"):
            parallel.inherit_rank(self._parent_rank)
        check_splitting(self.pipeline)
        epoch, skip, self._skip = self._epochs.advance(), self._skip, 0
        first, *rest = self.pipeline or StageList([()])
        items = iter(first if isinstance(first, Iterable) else first())
        for stage in rest:
            items = iter(stage(items))
        self._progress = epoch, skip
        return self._track_progress(itertools.islice(items, skip, None), epoch, skip)

    def _track_progress(self, items: Iterator[Any], epoch: int, skipped: int) -> Iterator[Any]:
        for count, item in enumerate(items, skipped + 1):
            self._progress = epoch, count
            yield item
        self._progress = None

    def state_dict(self) -> dict[str, int]:
        """Return the epoch and position in this process. With workers, ask the `WebLoader`."""
        epoch, position = self._progress or (self.next_epoch, self._skip)
        return {"epoch": epoch, "position": position}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass replay the saved epoch, and skip the items already yielded."""
        self.set_epoch(state["epoch"])
        self._skip = state["position"]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_parent_rank": parallel.rank_info()}


def _is_stage(value: object) -> bool:
    return value is None or callable(value) or isinstance(value, PipelineStage | IterableDataset)
