from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.losses import ctc_loss, piecewise_transducer_loss
from harken.losses.transducer import joint_logits
from harken.models.ctc_network import CtcNetwork
from harken.models.folder import ModelSpec
from harken.models.layers.encoder import Encoder
from harken.models.layers.feed_forward import Dropout
from harken.models.layers.recurrent import run_recurrent
from harken.models.layers.scorer import best_candidates
from harken.models.transducer.description import PredictorConfig, TransducerDescription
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
        """(rows, length) tokens, at first the blank, to (rows, length, outputs) and a state."""
        if self.config.kind == "lstm":
            memory = state and tuple(each.transpose(0, 1).contiguous() for each in state)
            hidden, memory = run_recurrent(self.lstm, self.dropout(self.embedding(tokens)), memory)
            state = tuple(each.transpose(0, 1) for each in memory)
        else:
            context = self.config.context
            earlier = state[0] if state else tokens.new_full((len(tokens), context - 1), BLANK_ID)
            seen = torch.cat([earlier, tokens], 1)
            embedded = self.dropout(self.embedding(seen.unfold(1, context, 1)))
            hidden, state = self.mix(embedded.flatten(2)).relu(), (seen[:, tokens.shape[1] :],)
        return self.out(self.dropout(hidden)), state


class TransducerNetwork(CtcNetwork):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.config = config = cast(TransducerDescription, spec.description)
        tokens = len(spec.tokenizer)
        self.encoder = Encoder(config.encoder, spec.features.size)
        self.ctc = nn.Linear(config.encoder.width, tokens)
        self.project = nn.Linear(config.encoder.width, config.joint_width)
        self.predictor = Predictor(config.predictor, tokens, config.joint_width)
        self.out = nn.Linear(config.joint_width, tokens)

    def output_layers(self) -> list[nn.Module]:
        return [*super().output_layers(), self.out]

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Any, label_lengths: Any
    ) -> dict[str, Tensor]:
        frames, lengths = self.encoder(feats, feat_lengths)
        ctc = ctc_loss(self.ctc_logits(frames), lengths, labels, label_lengths)
        predictions, _ = self.predictor(functional.pad(labels.clamp(min=0), (1, 0), value=BLANK_ID))
        transducer = piecewise_transducer_loss(
            self.project(frames), predictions, self.out, labels, lengths, label_lengths, "sum"
        )
        loss = transducer.lerp(ctc, self.config.ctc_weight)
        return {"loss": loss, "ctc": ctc, "transducer": transducer}

    def joiner(self, frames: Tensor) -> "NetworkJoiner":
        return NetworkJoiner(self, frames)


class NetworkJoiner:
    """A `harken.search.interfaces.Joiner`. A state is the predictor's output and state."""

    @torch.inference_mode()
    def __init__(self, network: TransducerNetwork, frames: Tensor) -> None:
        self._network, self._frames = network, network.project(frames)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.tensor(values, device=self._frames.device)

    def _predict(self, tokens: Tensor, state: State | None) -> State:
        outputs, state = self._network.predictor(tokens[:, None], state)
        return outputs[:, 0], *state

    @torch.inference_mode()
    def init(self, rows: int) -> State:
        return self._predict(self._tensor(np.full(rows, BLANK_ID)), None)

    @torch.inference_mode()
    def step(
        self,
        state: State,
        utterances: np.ndarray,
        times: np.ndarray,
        is_full: np.ndarray,
        count: int,
    ) -> Candidates:
        frames = self._frames[self._tensor(utterances), self._tensor(times)]
        out = self._network.out
        log_probs = joint_logits(frames, state[0], out.weight, out.bias).log_softmax(-1)
        log_probs[self._tensor(is_full), BLANK_ID + 1 :] = -torch.inf
        return best_candidates(log_probs, count)

    @torch.inference_mode()
    def advance(self, state: State, rows: np.ndarray, tokens: np.ndarray) -> State:
        state = tuple(each[self._tensor(rows)] for each in state)
        if len(spoken := self._tensor(np.flatnonzero(tokens != BLANK_ID))):
            earlier = tuple(each[spoken] for each in state[1:])
            for whole, part in zip(
                state, self._predict(self._tensor(tokens)[spoken], earlier), strict=True
            ):
                whole[spoken] = part
        return state
