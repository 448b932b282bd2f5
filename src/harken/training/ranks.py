"""Communication among a run's ranks, as torchrun starts them. One process needs none."""

import contextlib
import datetime
import inspect
import logging
import os
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from harken.errors import ConfigError, HarkenError, TrainingError
from harken.models.network import choose_device

Value = TypeVar("Value")
# A rank that dies closes its sockets, but a machine that vanishes is noticed only by a timeout.
_TIMEOUT = datetime.timedelta(minutes=30)
_LONG_TIMEOUT = datetime.timedelta(days=7)  # rank zero may be packing a large corpus
_POLL_SECONDS = 0.02


def _init_process_group(backend: str) -> None:
    store, rank, world_size = next(distributed.rendezvous("env://", timeout=_TIMEOUT))
    store = distributed.PrefixStore(_agree_on_prefix(store, rank, world_size), store)
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=world_size, timeout=_TIMEOUT
    )


def _agree_on_prefix(store: distributed.Store, rank: int, world_size: int) -> str:
    """Return a new key prefix for the store, the same on all ranks.

    torchrun keeps its store over a restart, with the dead ranks' addresses in it. So each rank
    asks under a unique key, and rank zero answers until all have confirmed.
    """
    unique = f"harken-{uuid.uuid4().hex}"
    if rank:
        store.set(f"harken-asks-{rank}", unique)
        store.add(agreed := store.get(unique).decode(), 1)
        return agreed
    deadline = time.monotonic() + _TIMEOUT.total_seconds()
    while store.add(unique, 0) < world_size - 1:
        if time.monotonic() > deadline:
            raise distributed.DistStoreError("not all ranks have come")
        for other in range(1, world_size):
            store.set(store.get(f"harken-asks-{other}").decode(), unique)
        time.sleep(_POLL_SECONDS)
    return unique


@contextlib.contextmanager
def report_lost_ranks() -> Iterator[None]:
    """Turn a failed exchange, also one of gradients in backward, into a `TrainingError`."""
    try:
        yield
    except RuntimeError as error:
        # gloo raises plain RuntimeErrors.
        is_lost = isinstance(error, getattr(distributed, "DistError", ())) or "gloo" in str(error)
        if not is_lost or int(os.environ.get("WORLD_SIZE", "1")) == 1:
            raise
        raise TrainingError(
            f"Rank {os.environ.get('RANK', '0')} has lost another, whose own output tells why. "
            "Repeat the command to resume, or let torchrun do so with --max-restarts."
        ) from error


class Ranks:
    def __init__(self, device: str | None) -> None:
        self.device = choose_device(device)
        self.local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        is_distributed = int(os.environ.get("WORLD_SIZE", "1")) > 1
        self._owns_group = is_distributed and not distributed.is_initialized()
        if self.local_world_size > 1 and self.device.index is not None:
            raise ConfigError("Each rank takes a GPU of its own. Choose with CUDA_VISIBLE_DEVICES.")
        if self.device.type == "cuda" and self.device.index is None:
            index = os.environ.get("LOCAL_RANK", torch.cuda.current_device())
            self.device = choose_device(f"cuda:{index}")
            torch.cuda.set_device(self.device)
        if self._owns_group:
            _init_process_group("nccl" if self.device.type == "cuda" else "gloo")
        is_joined = distributed.is_available() and distributed.is_initialized()
        self.rank = distributed.get_rank() if is_joined else 0
        self.world_size = distributed.get_world_size() if is_joined else 1
        self.is_rank_zero = self.rank == 0
        if self.world_size > 1:
            # Plain data goes by CPU, so that counting utterances never waits for a GPU.
            self._cpu_group = distributed.new_group(backend="gloo", timeout=_TIMEOUT)
            self._long_wait_group = distributed.new_group(backend="gloo", timeout=_LONG_TIMEOUT)
        if not self.is_rank_zero:
            logging.getLogger("harken").setLevel(logging.ERROR)

    def gather(self, value: Value, wait_long: bool = False) -> list[Value]:
        """Return every rank's value, on every rank."""
        values = [value] * self.world_size
        if self.world_size > 1:
            group = self._long_wait_group if wait_long else self._cpu_group
            distributed.all_gather_object(values, value, group)
        return values

    def sum(self, values: Mapping[str, float]) -> dict[str, float]:
        """Sum each key over the ranks, which need not have the same keys."""
        sums: dict[str, float] = {}
        for part in self.gather(dict(values)):
            sums |= {name: sums.get(name, 0) + value for name, value in part.items()}
        return sums

    def on_rank_zero(self, work: Callable[[], Value]) -> Value:
        """Run `work` on rank zero alone. Every rank gets its result, or its `HarkenError`."""
        result: Any = None
        if self.is_rank_zero:
            try:
                result = work()
            except HarkenError as error:
                result = error
        result = self.gather(result, wait_long=True)[0]
        if isinstance(result, HarkenError):
            raise result
        return result

    def broadcast_buffers(self, network: nn.Module) -> None:
        """Give all ranks rank zero's feature normalisation and batch-norm statistics."""
        for buffer in network.buffers() if self.world_size > 1 else ():
            distributed.broadcast(buffer, 0)

    def close(self) -> None:
        if self._owns_group and distributed.is_initialized():
            distributed.destroy_process_group()


class _Losses(nn.Module):
    def __init__(self, network: nn.Module, compute: Callable[[Any], dict[str, Tensor]]) -> None:
        super().__init__()
        self.network, self._compute = network, compute

    def forward(self, batch: Any) -> dict[str, Tensor]:
        if batch is not None:
            return self._compute(batch)
        # A rank without utterances still takes part in averaging the gradients.
        firsts = [each.flatten()[0] for each in self.network.parameters() if each.requires_grad]
        return {"loss": torch.stack(firsts).sum() * 0}


class DistributedLosses:
    """Computes a batch's losses so that backward averages the gradients over the ranks."""

    def __init__(
        self, ranks: Ranks, network: nn.Module, compute: Callable[[Any], dict[str, Tensor]]
    ) -> None:
        self._module: nn.Module = _Losses(network, compute)
        if ranks.world_size > 1:
            # PyTorch has renamed this option.
            is_new = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
            name = "forward_sync_buffers" if is_new else "broadcast_buffers"
            options: dict[str, Any] = {name: False}
            self._module = DistributedDataParallel(self._module, **options)
            # DDP warns about the strides of axes of size 1, which have no effect.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")

    def __call__(self, batch: Any) -> dict[str, Tensor]:
        return dict(self._module(batch))

    @contextlib.contextmanager
    def accumulating(self, is_last: bool) -> Iterator[None]:
        """Exchange gradients only for the last batch of a step."""
        skip_sync = isinstance(self._module, DistributedDataParallel) and not is_last
        with self._module.no_sync() if skip_sync else contextlib.nullcontext():  # type: ignore[operator]
            yield
