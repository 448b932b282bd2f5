"""An export's attention decoders, each as a `CachedDecoder`."""

from collections.abc import Callable

import numpy as np

from harken.models.part_names import memory_projection
from harken.search.cache import Cache, Prediction

Run = Callable[..., list[np.ndarray]]  # runs the export's part of this name on the inputs


class OnnxDecoder:
    def __init__(self, run: Run, name: str, frames: np.ndarray, lengths: np.ndarray) -> None:
        self._run, self._name = run, name
        self.cache = Cache(run(memory_projection(name), frames, lengths))

    def predict(
        self, tokens: np.ndarray, cache: Cache, first: int, with_attention: bool = False
    ) -> Prediction:
        memory = cache.source[1:]  # its keys and values give an empty past its shapes
        past = cache.past or [each[:, :, :0].repeat(cache.beam_size, 0) for each in memory]
        tokens = tokens.reshape(-1, cache.beam_size, tokens.shape[1])
        past = [each.reshape(*tokens.shape[:2], *each.shape[1:]) for each in past]
        positions = np.arange(first, tokens.shape[2])
        outputs = self._run(self._name, tokens, positions, *cache.source, *past)
        logits, *attention = outputs[: -len(past)]
        return Prediction(logits, cache._replace(past=outputs[-len(past) :]), *attention)


class DecoderWithoutCache:
    """The decoder of a format 1 export. Its past is the tokens, which each step reads again."""

    def __init__(self, run: Run, name: str, frames: np.ndarray, lengths: np.ndarray) -> None:
        self._run, self._name = run, name
        self.cache = Cache([frames, lengths])

    def predict(
        self, tokens: np.ndarray, cache: Cache, first: int, with_attention: bool = False
    ) -> Prediction:
        prefix = np.concatenate([*cache.past, tokens], 1)
        positions = np.arange(first - tokens.shape[1], 0) + prefix.shape[1]
        inputs = prefix.reshape(-1, cache.beam_size, prefix.shape[1])
        (log_probs,) = self._run(self._name, inputs, *cache.source, positions)
        return Prediction(log_probs, cache._replace(past=[prefix]))
