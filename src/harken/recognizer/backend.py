"""What a recogniser asks of whatever runs its network."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from harken.search import DecodeOptions
from harken.search.interfaces import Encoded


class Backend(Protocol):
    """A `harken.models.network.Network`, or the same in ONNX Runtime.

    Attributes:
        batch_seconds: of the audio in a batch, with its padding.
        pads: whether its encoder works on that padding.
        cores: how many its batches may share out among them.
    """

    batch_seconds: float
    pads: bool
    cores: int
    precision: str

    def use_cores(self, count: int) -> None:
        """From now on, in the calling thread."""

    @property
    def device(self) -> Any: ...

    def adapt(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]: ...

    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> Encoded: ...

    def step(
        self, features: np.ndarray, real: np.ndarray, offset: int, state: Sequence[Any]
    ) -> tuple[np.ndarray, list[Any]]: ...

    def encoded(self, frames: np.ndarray) -> Encoded: ...

    @property
    def context(self) -> tuple[int, int]: ...
