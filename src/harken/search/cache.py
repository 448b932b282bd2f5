"""An attention decoder's keys and values between its steps, in PyTorch or in ONNX Runtime."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from harken.search.interfaces import Candidates


class Cache(NamedTuple):
    """A decoder's key-value cache. The arrays are tensors or NumPy arrays, as the back end likes.

    Attributes:
        source: the mask of the encoder's frames, and each block's keys and values of them. They
            have a row for each utterance, which its `beam_size` hypotheses share.
        past: each block's keys and values of the tokens so far, with a row for each hypothesis.
    """

    source: Sequence[Any]
    beam_size: int = 1
    past: Sequence[Any] = ()

    def select(self, rows: np.ndarray) -> Self:
        """The cache with only these rows, under the rules of `StepScorer.select`."""
        utterances, source = rows[:: self.beam_size] // self.beam_size, self.source
        if len(utterances) < len(source[0]):
            source = [each[utterances] for each in source]
        elif self.beam_size == 1:
            return self
        return self._replace(source=source, past=[each[rows] for each in self.past])


class Prediction(NamedTuple):
    """The result of `CachedDecoder.predict`.

    Attributes:
        logits: (rows, positions from `first` on, outputs), for the token after each position.
        attention: (utterances, heads, length, time) logits of the alignment heads, if the model
            names any and they were asked for.
    """

    logits: np.ndarray
    cache: Cache
    attention: np.ndarray | None = None


class CachedDecoder(Protocol):
    @property
    def cache(self) -> Cache:
        """The batch's cache before any token."""

    def predict(
        self, tokens: np.ndarray, cache: Cache, first: int, with_attention: bool = False
    ) -> Prediction:
        """Append (rows, length) tokens, and predict at the positions from `first` on."""


class HasCachedDecoder(Protocol):
    """An `Encoded` whose search drives its decoder directly."""

    def cached_decoder(self) -> CachedDecoder: ...


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


class CachedScorer:
    """A `Scorer` over a decoder whose outputs are the model's tokens."""

    def __init__(self, decoder: CachedDecoder, end_id: int) -> None:
        self._decoder, self.end_id = decoder, end_id

    def init(self, beam_size: int) -> Cache:
        return self._decoder.cache._replace(beam_size=beam_size)

    def step(self, state: Cache, tokens: np.ndarray, count: int) -> tuple[Candidates, Cache]:
        logits, state, _ = self._decoder.predict(tokens[:, None], state, 0)
        return best_of_logits(logits[:, 0], count), state

    def select(self, state: Cache, rows: np.ndarray) -> Cache:
        return state.select(rows)

    def score(self, sequences: Sequence[Sequence[Sequence[int]]]) -> list[np.ndarray]:
        count = max(map(len, sequences))
        length = 1 + max(len(sequence) for nbest in sequences for sequence in nbest)
        tokens = np.full((len(sequences), count, length + 1), self.end_id)
        mask = np.zeros((len(sequences), count, length), bool)
        for item, nbest in enumerate(sequences):
            for row, sequence in enumerate(nbest):
                tokens[item, row, 1 : len(sequence) + 1] = sequence
                mask[item, row, : len(sequence) + 1] = True
        inputs = tokens[..., :-1].reshape(-1, length)
        logits = self._decoder.predict(inputs, self.init(count), 0).logits
        log_probs = log_softmax(logits).reshape(*mask.shape, -1)
        totals = (np.take_along_axis(log_probs, tokens[..., 1:, None], 3)[..., 0] * mask).sum(2)
        return [row[: len(nbest)] for row, nbest in zip(totals, sequences, strict=True)]


def best_of_logits(logits: np.ndarray, count: int) -> Candidates:
    from harken.search.pruning import best_tokens, log_sum_exp  # loads Numba

    best, tokens = best_tokens(logits, count)
    return Candidates(best - log_sum_exp(logits)[..., None], tokens)
