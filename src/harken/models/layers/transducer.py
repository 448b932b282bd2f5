"""A transducer's predictor, and its joint network behind the interface that the searches use."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harken.models.layers.config import PredictorConfig
from harken.models.layers.feed_forward import Dropout
from harken.models.layers.recurrent import run_recurrent
from harken.models.layers.scorer import best_candidates
from harken.search.interfaces import BLANK_ID, Candidates

State = tuple[Tensor, ...]  # each has a row for each hypothesis


class Predictor(nn.Module):
    def __init__(self, config: PredictorConfig, tokens: int, outputs: int) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.embedding = nn.Embedding(tokens, width)
        self.dropout = Dropout(config.dropout)
        if config.kind == "lstm":
            self.lstm = nn.LSTM(width, width, config.layers, batch_first=True)
        else:
            self.mix = nn.Linear(config.context * width, width)
        self.out = nn.Linear(width, outputs)

    def forward(self, tokens: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Map (rows, length) tokens, at first the blank, to (rows, length, outputs) and a state."""
        if self.config.kind == "lstm":
            memory = state and tuple(each.transpose(0, 1).contiguous() for each in state)
            hidden, memory = run_recurrent(self.lstm, self.dropout(self.embedding(tokens)), memory)
            state = tuple(each.transpose(0, 1) for each in memory)
        else:
            context = self.config.context
            earlier = state[0] if state else tokens.new_full((len(tokens), context - 1), BLANK_ID)
            history = torch.cat([earlier, tokens], 1)
            embedded = self.dropout(self.embedding(history.unfold(1, context, 1)))
            hidden, state = self.mix(embedded.flatten(2)).relu(), (history[:, tokens.shape[1] :],)
        return self.out(self.dropout(hidden)), state


class NetworkJoiner:
    """Implements `harken.search.interfaces.Joiner`. A state is the predictor's output and state.

    Args:
        network: has a `predictor`, a `project` layer for frames, and `join` for their two outputs.
    """

    @torch.inference_mode()
    def __init__(self, network: Any, frames: Tensor) -> None:
        self._network, self._frames = network, network.project(frames)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self._frames.device)

    def _predict(self, tokens: Tensor, state: State | None) -> State:
        outputs, state = self._network.predictor(tokens[:, None], state)
        return outputs[:, 0], *state

    @torch.inference_mode()
    def init(self, rows: int) -> State:
        return self._predict(self._tensor(np.full(rows, BLANK_ID)), None)

    def _join(self, state: State, utterances: np.ndarray, times: np.ndarray) -> Tensor:
        frames = self._frames[self._tensor(utterances), self._tensor(times)]
        return self._network.join(frames, state[0])

    @torch.inference_mode()
    def log_probs(self, state: State, utterances: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self._join(state, utterances, times).cpu().numpy()

    @torch.inference_mode()
    def step(
        self,
        state: State,
        utterances: np.ndarray,
        times: np.ndarray,
        at_limit: np.ndarray,
        count: int,
    ) -> Candidates:
        log_probs = self._join(state, utterances, times)
        log_probs[self._tensor(at_limit), BLANK_ID + 1 :] = -torch.inf
        return best_candidates(log_probs, count)

    @torch.inference_mode()
    def advance(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        state = tuple(each[self._tensor(rows)] for each in state)
        emitting = self._tensor(np.flatnonzero(tokens != BLANK_ID))
        if len(emitting):
            previous = tuple(each[emitting] for each in state[1:])
            updates = self._predict(self._tensor(tokens)[emitting], previous)
            for tensor, update in zip(state, updates, strict=True):
                tensor[emitting] = update
        return state
