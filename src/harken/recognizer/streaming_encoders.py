"""Running a network over the features of one utterance as they arrive."""

from typing import Any

import numpy as np

from harken.models.frame_scores import FrameScores
from harken.models.streaming_state import StreamingState
from harken.recognizer.backend import Backend
from harken.search import DecodeOptions
from harken.search.interfaces import Encoded

_WINDOW_FRAMES = 30  # feature frames between partial results, for a network without a cache
_ADAPTING_FRAMES = 600  # the earlier frames from which such a network adapts to the speaker


class StreamingEncoder:
    """Encodes each chunk once, with the earlier chunks in the encoder's caches.

    Attributes:
        consumed: the number of feature frames that have been encoded.
    """

    def __init__(
        self, backend: Backend, state_spec: StreamingState, options: DecodeOptions, bins: int
    ) -> None:
        self._backend, self._state_spec, self._options = backend, state_spec, options
        self._subsampling, self._chunk = state_spec.subsampling, options.chunk or 1
        self._state: list[Any] = [np.zeros(shape, np.float32) for shape in state_spec.shapes]
        self._padding = state_spec.subsampling.padding[0]  # zero frames before `_buffer`
        self._buffer = np.empty((0, bins), np.float32)
        self._frames: list[np.ndarray] = []
        self.consumed = 0

    def accept(self, features: np.ndarray) -> None:
        self._buffer = np.concatenate([self._buffer, features])

    def advance(self) -> Encoded | None:
        """Encode the next chunk, if all its features have arrived."""
        if self._padding + len(self._buffer) < self._input_size(self._chunk):
            return None
        return self._backend.encoded(self._step(self._chunk, 0))

    def _input_size(self, output_frames: int) -> int:
        return (output_frames - 1) * self._subsampling.factor + self._subsampling.context

    def _step(self, output_frames: int, right_padding: int) -> np.ndarray:
        size, padding = self._input_size(output_frames), (self._padding, right_padding)
        features = np.pad(self._buffer[:size], (padding, (0, 0)))[:size]
        mask = np.pad(np.ones(min(size, len(self._buffer)), bool), padding)[:size]
        offset = self.consumed // self._subsampling.factor
        frames, self._state = self._backend.step(features, mask, offset, self._state)
        if self._options.left_chunks is not None:
            keep = self._options.left_chunks * self._chunk
            for index, cache in enumerate(self._state[: self._state_spec.num_caches]):
                self._state[index] = cache[..., max(0, cache.shape[-2] - keep) :, :]
        used = output_frames * self._subsampling.factor
        self._buffer = self._buffer[max(0, used - self._padding) :]
        self._padding = max(0, self._padding - used)
        self.consumed += used
        self._frames.append(frames)
        return frames

    def close(self, flush: bool) -> Encoded | None:
        """Return the whole utterance's frames. `flush` first encodes what is still buffered."""
        factor, right_padding = self._subsampling.factor, self._subsampling.padding[1]
        while flush:
            spare = self._padding + len(self._buffer) + right_padding - self._subsampling.context
            if spare >= 0:
                self._step(min(self._chunk, spare // factor + 1), right_padding)
            flush = spare >= 0 and len(self._buffer) > 0
        return self._backend.encoded(np.concatenate(self._frames)) if self._frames else None


class WindowedEncoder:
    """Encodes windows with context for partial results, and the whole utterance at its end."""

    def __init__(self, backend: Backend, factor: int, options: DecodeOptions, bins: int) -> None:
        self._backend, self._factor, self._options = backend, factor, options
        self._left, self._right = (-(-each // factor) * factor for each in backend.context)
        self._buffer = np.empty((0, bins), np.float32)
        self.consumed = 0

    def accept(self, features: np.ndarray) -> None:
        self._buffer = np.concatenate([self._buffer, features])

    def advance(self) -> Encoded | None:
        factor, first = self._factor, max(0, self.consumed - self._left)
        end = self.consumed + -(-_WINDOW_FRAMES // factor) * factor
        if len(self._buffer) < end + self._right:
            return None
        earliest = max(0, first - _ADAPTING_FRAMES)
        (adapted,) = self._backend.adapt([self._buffer[earliest : end + self._right]])
        scores = self._backend.encode([adapted[first - earliest :]], self._options).ctc_log_probs()
        new = slice((self.consumed - first) // factor, (end - first) // factor)
        self.consumed = end
        return FrameScores(scores[:, new], np.array([new.stop - new.start]))

    def close(self, flush: bool) -> Encoded | None:
        features = self._buffer if flush else self._buffer[: self.consumed]
        if not len(features):
            return None
        return self._backend.encode(list(self._backend.adapt([features])), self._options)
