"""The attention decoder as a search sees it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harken.collate import collate_tokens
from harken.models.layers.attention import KeysAndValues
from harken.models.layers.decoder import Decoder, Source, teacher_forcing
from harken.search.interfaces import Candidates
from harken.search.pruning import best_tokens


def best_candidates(log_probs: Tensor, count: int) -> Candidates:
    """Prune the last axis on the device, and bring the rest to NumPy."""
    if log_probs.device.type == "cpu":
        return best_tokens(log_probs.detach().float().numpy(), count)
    best, tokens = log_probs.topk(min(count, log_probs.shape[-1]))
    return Candidates(best.cpu().numpy(), tokens.cpu().numpy())


class _State(NamedTuple):
    source: Source
    rows_each: int
    past: list[KeysAndValues] | None = None


class DecoderScorer:
    """A `harken.search.interfaces.Scorer` over the encoder's (batch, time, width) frames."""

    @torch.inference_mode()
    def __init__(self, decoder: Decoder, frames: Tensor, lengths: Tensor, end_id: int) -> None:
        self.end_id = end_id
        self._decoder = decoder
        self._source = decoder.remember(frames, lengths)
        self._device = frames.device

    def init(self, rows_each: int) -> _State:
        return _State(self._source, rows_each)

    @torch.inference_mode()
    def step(self, state: _State, tokens: np.ndarray, count: int) -> tuple[Candidates, _State]:
        last = torch.tensor(tokens, device=self._device)[:, None]
        logits, past = self._decoder(last, state.source, state.past)
        return best_candidates(logits[:, 0].log_softmax(-1), count), state._replace(past=past)

    @torch.inference_mode()
    def select(self, state: _State, rows: np.ndarray) -> _State:
        index, source = torch.tensor(rows, device=self._device), state.source
        utterances = index[:: state.rows_each] // state.rows_each
        if len(utterances) < len(source.mask):
            source = Source(_rows_of(source.blocks, utterances), source.mask[utterances])
        return _State(source, state.rows_each, state.past and _rows_of(state.past, index))

    @torch.inference_mode()
    def score(self, sequences: Sequence[Sequence[Sequence[int]]]) -> list[np.ndarray]:
        most = max(map(len, sequences))
        rows = [row for found in sequences for row in (*found, *[()] * (most - len(found)))]
        labels = collate_tokens([torch.tensor(row, dtype=torch.int64) for row in rows], -1)
        inputs, targets = teacher_forcing(labels.to(self._device), self.end_id)
        logits = self._decoder(inputs, self._source)[0]
        log_probs = logits.gather(-1, targets.clamp(min=0)[..., None])[..., 0] - logits.logsumexp(
            -1
        )
        totals = log_probs.masked_fill(targets < 0, 0).sum(-1).view(-1, most).cpu().numpy()
        return [row[: len(found)] for row, found in zip(totals, sequences, strict=True)]


def _rows_of(blocks: list[KeysAndValues], rows: Tensor) -> list[KeysAndValues]:
    return [(keys[rows], values[rows]) for keys, values in blocks]
