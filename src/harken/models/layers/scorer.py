"""The attention decoder as a search sees it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from harken.models.layers.attention import KeysAndValues
from harken.models.layers.decoder import Decoder, Source
from harken.search.interfaces import Candidates
from harken.search.pruning import best_tokens

_TREE_HYPOTHESES = 10  # attention over a tree costs the square of its size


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
        self._source = decoder.project_memory(frames, lengths)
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
            source = Source(rows_of(source.blocks, utterances), source.mask[utterances])
        return _State(source, state.rows_each, state.past and rows_of(state.past, index))

    @torch.inference_mode()
    def score(self, sequences: Sequence[Sequence[Sequence[int]]]) -> list[np.ndarray]:
        """The hypotheses of a list start alike, so each prefix goes through the decoder once."""
        most = max(map(len, sequences))
        trees = [
            _tree_of(found[at : at + _TREE_HYPOTHESES], self.end_id)
            for found in sequences
            for at in range(0, most, _TREE_HYPOTHESES)
        ]
        size = max(len(nodes) for nodes, _ in trees)
        tokens, sees = (
            np.zeros((len(trees), size), np.int64),
            np.zeros((len(trees), size, size), bool),
        )
        sees[:, range(size), range(size)] = True
        steps = []  # the row, the node, and the token after it
        for row, (nodes, paths) in enumerate(trees):
            for (parent, token), node in nodes.items():
                tokens[row, node] = token
                sees[row, node, :node] = sees[row, parent, :node]
            steps += [(row, *step) for path in paths for step in path]
        inputs, tree, places = (
            torch.as_tensor(each, device=self._device) for each in (tokens, sees, np.array(steps).T)
        )
        logits = self._decoder(inputs, self._source, tree=tree)[0]
        log_probs = logits[tuple(places)] - logits.logsumexp(-1)[tuple(places[:2])]
        ends = np.cumsum([len(path) for _, paths in trees for path in paths])
        totals = np.add.reduceat(log_probs.cpu().numpy(), np.append(0, ends[:-1]))
        return np.split(totals, np.cumsum([len(found) for found in sequences])[:-1])


def _tree_of(
    sequences: Sequence[Sequence[int]], end_id: int
) -> tuple[dict[tuple[int, int], int], list[list[tuple[int, int]]]]:
    """Each node by its parent and its token; and each sequence's nodes, with their next tokens."""
    nodes, paths = {(-1, end_id): 0}, []
    for tokens in sequences:
        own = [0]
        for token in tokens:
            own.append(nodes.setdefault((own[-1], token), len(nodes)))
        paths.append(list(zip(own, [*tokens, end_id], strict=True)))
    return nodes, paths


def rows_of(blocks: list[KeysAndValues], rows: Tensor) -> list[KeysAndValues]:
    return [(keys[rows], values[rows]) for keys, values in blocks]
