"""The interface through which a recogniser runs its network."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from harken.search import DecodeOptions
from harken.search.interfaces import Encoded


class Backend(Protocol):
    """A `harken.models.network.Network`, or its export in ONNX Runtime.

    Attributes:
        batch_seconds: the most audio that a batch should hold, padding included.
        pads: whether the encoder spends work on padding.
        cores: the number of cores that concurrent batches may share.
    """

    batch_seconds: float
    pads: bool
    cores: int
    precision: str

    def use_cores(self, count: int) -> None:
        """Set the number of cores that the calling thread uses."""

    @property
    def device(self) -> Any: ...

    def adapt(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]: ...

    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> Encoded: ...

    def step(
        self, features: np.ndarray, mask: np.ndarray, offset: int, state: Sequence[Any]
    ) -> tuple[np.ndarray, list[Any]]: ...

    def encoded(self, frames: np.ndarray) -> Encoded: ...

    @property
    def context(self) -> tuple[int, int]: ...
