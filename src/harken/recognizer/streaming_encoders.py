"""Running a network over the features of one utterance as they arrive."""

from typing import Any

import numpy as np

from harken.models.frame_scores import FrameScores
from harken.models.stepping import Stepping
from harken.recognizer.backend import Backend
from harken.search import DecodeOptions
from harken.search.interfaces import Encoded

_WINDOW_FRAMES = 30  # of features, between two partial results of a network without a cache
_ADAPTING_FRAMES = 600


class StreamingEncoder:
    """Each chunk goes through the encoder once, and sees the earlier ones in its caches.

    Attributes:
        taken: the features that the frames so far stand for.
    """

    def __init__(
        self, backend: Backend, stepping: Stepping, options: DecodeOptions, bins: int
    ) -> None:
        self._backend, self._stepping, self._options = backend, stepping, options
        self._state: list[Any] = [np.zeros(shape, np.float32) for shape in stepping.shapes]
        self._padding = stepping.subsampling.padding[0]  # which comes before `_held`
        self._held = np.empty((0, bins), np.float32)
        self._frames: list[np.ndarray] = []
        self.taken = 0

    def accept(self, features: np.ndarray) -> None:
        self._held = np.concatenate([self._held, features])

    def advance(self) -> Encoded | None:
        """The next chunk's frames, if its features are all there."""
        shape, chunk = self._stepping.subsampling, self._options.chunk or 1
        if self._padding + len(self._held) < (chunk - 1) * shape.factor + shape.context:
            return None
        return self._backend.encoded(self._step(chunk, 0))

    def _step(self, count: int, after: int) -> np.ndarray:
        shape, offset = self._stepping.subsampling, self.taken // self._stepping.subsampling.factor
        size, edges = (count - 1) * shape.factor + shape.context, (self._padding, after)
        own = self._held[:size]
        features, real = np.pad(own, (edges, (0, 0))), np.pad(np.ones(len(own), bool), edges)
        frames, self._state = self._backend.step(features[:size], real[:size], offset, self._state)
        if (left := self._options.left_chunks) is not None:
            keep = left * (self._options.chunk or 1)
            for at in range(self._stepping.growing):
                cache = self._state[at]
                self._state[at] = cache[..., max(0, cache.shape[-2] - keep) :, :]
        used = count * shape.factor
        self._held, self._padding = (
            self._held[max(0, used - self._padding) :],
            max(0, self._padding - used),
        )
        self.taken += used
        self._frames.append(frames)
        return frames

    def close(self, flush: bool) -> Encoded | None:
        """All of the utterance."""
        shape, chunk = self._stepping.subsampling, self._options.chunk or 1
        while flush:
            spare = self._padding + len(self._held) + shape.padding[1] - shape.context
            if flush := spare >= 0:
                self._step(min(chunk, spare // shape.factor + 1), shape.padding[1])
                flush = len(self._held) > 0
        return self._backend.encoded(np.concatenate(self._frames)) if self._frames else None


class WindowedEncoder:
    """Partial results come from windows with the network's context, the last from all of it."""

    def __init__(self, backend: Backend, factor: int, options: DecodeOptions, bins: int) -> None:
        self._backend, self._factor, self._options = backend, factor, options
        self._left, self._right = (-(-each // factor) * factor for each in backend.context)
        self._held = np.empty((0, bins), np.float32)
        self.taken = 0

    def accept(self, features: np.ndarray) -> None:
        self._held = np.concatenate([self._held, features])

    def advance(self) -> Encoded | None:
        factor, first = self._factor, max(0, self.taken - self._left)
        end = self.taken + -(-_WINDOW_FRAMES // factor) * factor
        if len(self._held) < end + self._right:
            return None
        earliest = max(0, first - _ADAPTING_FRAMES)
        (adapted,) = self._backend.adapt([self._held[earliest : end + self._right]])
        scores = self._backend.encode([adapted[first - earliest :]], self._options).ctc_log_probs()
        own, self.taken = slice((self.taken - first) // factor, (end - first) // factor), end
        return FrameScores(scores[:, own], np.array([own.stop - own.start]))

    def close(self, flush: bool) -> Encoded | None:
        own = self._held if flush else self._held[: self.taken]
        if not len(own):
            return None
        return self._backend.encode(list(self._backend.adapt([own])), self._options)
