"""An export's attention decoders, each as a `CachedDecoder`."""

from typing import TYPE_CHECKING

import numpy as np

from harken.models.part_names import memory_of
from harken.search.cache import Cache, Prediction

if TYPE_CHECKING:
    from harken.recognizer.onnx_backend import OnnxNetwork


class OnnxDecoder:
    def __init__(
        self, network: "OnnxNetwork", name: str, frames: np.ndarray, lengths: np.ndarray
    ) -> None:
        self._network, self._name = network, name
        self.cache = Cache(network.run(memory_of(name), frames, lengths))

    def predict(
        self, tokens: np.ndarray, cache: Cache, first: int, attends: bool = False
    ) -> Prediction:
        rows, halves = (-1, cache.rows_each), cache.source[1:]
        past = cache.past or [each[:, :, :0].repeat(cache.rows_each, 0) for each in halves]
        tokens = tokens.reshape(*rows, tokens.shape[1])
        past = [each.reshape(*tokens.shape[:2], *each.shape[1:]) for each in past]
        places = np.arange(first, tokens.shape[2])
        found = self._network.run(self._name, tokens, places, *cache.source, *past)
        logits, *attention = found[: -len(past)]
        return Prediction(logits, cache._replace(past=found[-len(past) :]), *attention)


class DecoderWithoutCache:
    """Of an export of format 1. Its past is the tokens themselves, which it reads again."""

    def __init__(
        self, network: "OnnxNetwork", name: str, frames: np.ndarray, lengths: np.ndarray
    ) -> None:
        self._network, self._name, self.cache = network, name, Cache([frames, lengths])

    def predict(
        self, tokens: np.ndarray, cache: Cache, first: int, attends: bool = False
    ) -> Prediction:
        whole = np.concatenate([*cache.past, tokens], 1)
        places = np.arange(first - tokens.shape[1], 0) + whole.shape[1]
        inputs = whole.reshape(-1, cache.rows_each, whole.shape[1])
        (log_probs,) = self._network.run(self._name, inputs, *cache.source, places)
        return Prediction(log_probs, cache._replace(past=[whole]))
