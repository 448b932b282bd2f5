"""The processes of one run, as torchrun starts them. Alone, every call here is a plain one."""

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
# A rank that dies closes its sockets, but a machine that vanishes is noticed only by waiting.
_WAIT_IN_TRAINING = datetime.timedelta(minutes=30)
_WAIT_FOR_THE_FIRST = datetime.timedelta(days=7)  # which may be packing a large corpus
_POLL_SECONDS = 0.02


def _join(backend: str) -> None:
    store, rank, total = next(distributed.rendezvous("env://", timeout=_WAIT_IN_TRAINING))
    store = distributed.PrefixStore(_fresh_name(store, rank, total), store)
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=total, timeout=_WAIT_IN_TRAINING
    )


def _fresh_name(store: distributed.Store, rank: int, total: int) -> str:
    """One on which the living ranks agree.

    torchrun keeps its store over a restart, with the dead ranks' addresses in it. So each rank
    asks under a name of its own, and the first answers until all have confirmed.
    """
    own = f"harken-{uuid.uuid4().hex}"
    if rank:
        store.set(f"harken-asks-{rank}", own)
        store.add(agreed := store.get(own).decode(), 1)
        return agreed
    deadline = time.monotonic() + _WAIT_IN_TRAINING.total_seconds()
    while store.add(own, 0) < total - 1:
        if time.monotonic() > deadline:
            raise distributed.DistStoreError("not all ranks have come")
        for other in range(1, total):
            store.set(store.get(f"harken-asks-{other}").decode(), own)
        time.sleep(_POLL_SECONDS)
    return own


@contextlib.contextmanager
def naming_lost_ranks() -> Iterator[None]:
    """Any exchange can fail, also that of gradients in the backward pass."""
    try:
        yield
    except RuntimeError as error:
        # gloo has no class of error of its own.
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
        self.on_this_machine = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        self._owns_group = (
            int(os.environ.get("WORLD_SIZE", "1")) > 1 and not distributed.is_initialized()
        )
        if self.on_this_machine > 1 and self.device.index is not None:
            raise ConfigError("Each rank takes a GPU of its own. Choose with CUDA_VISIBLE_DEVICES.")
        if self.device.type == "cuda" and self.device.index is None:
            self.device = choose_device(
                f"cuda:{os.environ.get('LOCAL_RANK', torch.cuda.current_device())}"
            )
            torch.cuda.set_device(self.device)
        if self._owns_group:
            _join("nccl" if self.device.type == "cuda" else "gloo")
        is_joined = distributed.is_available() and distributed.is_initialized()
        self.number = distributed.get_rank() if is_joined else 0
        self.total = distributed.get_world_size() if is_joined else 1
        self.is_first = self.number == 0
        if self.total > 1:
            # Plain data goes by CPU, so that counting utterances never waits for a GPU.
            self._messages = distributed.new_group(backend="gloo", timeout=_WAIT_IN_TRAINING)
            self._patient = distributed.new_group(backend="gloo", timeout=_WAIT_FOR_THE_FIRST)
        if not self.is_first:
            logging.getLogger("harken").setLevel(logging.ERROR)

    def gather(self, value: Value, patiently: bool = False) -> list[Value]:
        """Every rank's value, on every rank."""
        values = [value] * self.total
        if self.total > 1:
            group = self._patient if patiently else self._messages
            distributed.all_gather_object(values, value, group)
        return values

    def add(self, values: Mapping[str, float]) -> dict[str, float]:
        """The sums over the ranks, which need not have the same keys."""
        sums: dict[str, float] = {}
        for own in self.gather(dict(values)):
            sums |= {name: sums.get(name, 0) + value for name, value in own.items()}
        return sums

    def from_first(self, work: Callable[[], Value]) -> Value:
        """Run `work` on the first rank alone. All get its result, or its error."""
        result: Any = None
        if self.is_first:
            try:
                result = work()
            except HarkenError as error:
                result = error
        if isinstance(result := self.gather(result, patiently=True)[0], HarkenError):
            raise result
        return result

    def share_buffers(self, network: nn.Module) -> None:
        """Give all ranks the first one's normalisation and batch-norm statistics."""
        for buffer in network.buffers() if self.total > 1 else ():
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


class SharedLosses:
    """Computes a batch's losses so that backward averages the gradients over the ranks."""

    def __init__(
        self, ranks: Ranks, network: nn.Module, compute: Callable[[Any], dict[str, Tensor]]
    ) -> None:
        self._module: nn.Module = _Losses(network, compute)
        if ranks.total > 1:
            known = inspect.signature(DistributedDataParallel).parameters  # PyTorch renamed it
            name = (
                "forward_sync_buffers" if "forward_sync_buffers" in known else "broadcast_buffers"
            )
            options: dict[str, Any] = {name: False}
            self._module = DistributedDataParallel(self._module, **options)
            # It objects to the strides of axes of size 1, which mean nothing.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")

    def __call__(self, batch: Any) -> dict[str, Tensor]:
        return dict(self._module(batch))

    @contextlib.contextmanager
    def accumulating(self, is_last: bool) -> Iterator[None]:
        """Gradients are exchanged only for the last batch of a step."""
        waits = isinstance(self._module, DistributedDataParallel) and not is_last
        with self._module.no_sync() if waits else contextlib.nullcontext():  # type: ignore[operator]
            yield
