"""The neural language model behind the interface that the searches use."""

import copy
from typing import Any, NamedTuple, Protocol, Self, cast

import numpy as np
import torch
from torch import Tensor

from harken.errors import DataError
from harken.models.description import ModelSpec
from harken.models.network import load_network
from harken.search.interfaces import BLANK_ID
from harken.text import Tokenizer
from harken.text.scripts import is_unspaced


class _Predictor(Protocol):
    device: torch.device

    def predict(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any]: ...


class _State(NamedTuple):
    hidden: Tensor  # (layers, rows, width), and so is `cells`
    cells: Tensor
    log_probs: Tensor  # (rows, tokens)


class NeuralScorer:
    """A `TextScorer` that adds `alpha` times each token's log-probability, and `beta` per word."""

    def __init__(self, spec: ModelSpec, tokenizer: Tokenizer, device: Any) -> None:
        if spec.tokenizer.tokens != tokenizer.tokens:
            raise DataError(
                f"{spec.folder} has other tokens than the recogniser. Train it with `--init "
                "RECOGNISER`, which gives it those."
            )
        self._network = cast(_Predictor, load_network(spec, device))
        self.end_id, self._alpha, self._beta = tokenizer.end_id, 1.0, 0.0
        self._is_word = np.array([" " in each or is_unspaced(each) for each in tokenizer.spellings])

    def weighted(self, alpha: float, beta: float) -> Self:
        other = copy.copy(self)
        other._alpha, other._beta = alpha, beta
        return other

    def spelling_cost(self, phrase: str) -> float:
        return 0

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.int64, device=self._network.device)

    def _predict(self, tokens: np.ndarray, memory: tuple[Tensor, Tensor] | None) -> _State:
        logits, (hidden, cells) = self._network.predict(self._tensor(tokens)[:, None], memory)
        return _State(hidden, cells, logits[:, 0].log_softmax(-1))

    @torch.inference_mode()
    def init(self, rows: int) -> _State:
        return self._predict(np.full(rows, self.end_id), None)

    @torch.inference_mode()
    def gains(self, state: _State, tokens: np.ndarray) -> np.ndarray:
        log_probs = state.log_probs.gather(1, self._tensor(tokens)).cpu().numpy()
        return (self._alpha * log_probs + self._beta * self._is_word[tokens]) * (tokens != BLANK_ID)

    @torch.inference_mode()
    def advance(self, state: _State, rows: np.ndarray, tokens: np.ndarray) -> _State:
        index = self._tensor(rows)
        hidden, cells = state.hidden[:, index], state.cells[:, index]
        log_probs = state.log_probs[index]
        if len(emitting := np.flatnonzero(tokens != BLANK_ID)):
            index = self._tensor(emitting)
            updated = self._predict(tokens[emitting], (hidden[:, index], cells[:, index]))
            hidden[:, index], cells[:, index], log_probs[index] = updated
        return _State(hidden, cells, log_probs)
