"""The attention decoder behind the interface that the searches use."""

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
    beam_size: int
    past: list[KeysAndValues] | None = None


class DecoderScorer:
    """Implements `harken.search.interfaces.Scorer` over (batch, time, width) encoder frames."""

    @torch.inference_mode()
    def __init__(self, decoder: Decoder, frames: Tensor, lengths: Tensor, end_id: int) -> None:
        self.end_id = end_id
        self._decoder = decoder
        self._source = decoder.project_memory(frames, lengths)
        self._device = frames.device

    def init(self, beam_size: int) -> _State:
        return _State(self._source, beam_size)

    @torch.inference_mode()
    def step(self, state: _State, tokens: np.ndarray, count: int) -> tuple[Candidates, _State]:
        last = torch.tensor(tokens, device=self._device)[:, None]
        logits, past = self._decoder(last, state.source, state.past)
        return best_candidates(logits[:, 0].log_softmax(-1), count), state._replace(past=past)

    @torch.inference_mode()
    def select(self, state: _State, rows: np.ndarray) -> _State:
        index, source = torch.tensor(rows, device=self._device), state.source
        utterances = index[:: state.beam_size] // state.beam_size
        if len(utterances) < len(source.mask):
            source = Source(_select(source.blocks, utterances), source.mask[utterances])
        return _State(source, state.beam_size, state.past and _select(state.past, index))

    @torch.inference_mode()
    def score(self, sequences: Sequence[Sequence[Sequence[int]]]) -> list[np.ndarray]:
        """Score the hypotheses as prefix trees, so that a shared prefix is decoded once."""
        max_hypotheses = max(map(len, sequences))
        trees = [
            _prefix_tree(nbest[start : start + _TREE_HYPOTHESES], self.end_id)
            for nbest in sequences
            for start in range(0, max_hypotheses, _TREE_HYPOTHESES)
        ]
        size = max(len(nodes) for nodes, _ in trees)
        tokens = np.zeros((len(trees), size), np.int64)
        mask = np.tile(np.eye(size, dtype=bool), (len(trees), 1, 1))
        steps = []  # the row, the node, and the token after it
        for row, (nodes, paths) in enumerate(trees):
            for (parent, token), node in nodes.items():
                tokens[row, node] = token
                mask[row, node, :node] = mask[row, parent, :node]
            steps += [(row, *step) for path in paths for step in path]
        inputs, tree, index = (
            torch.as_tensor(each, device=self._device) for each in (tokens, mask, np.array(steps).T)
        )
        logits = self._decoder(inputs, self._source, tree=tree)[0]
        log_probs = logits[tuple(index)] - logits.logsumexp(-1)[tuple(index[:2])]
        ends = np.cumsum([len(path) for _, paths in trees for path in paths])
        totals = np.add.reduceat(log_probs.cpu().numpy(), np.append(0, ends[:-1]))
        return np.split(totals, np.cumsum([len(nbest) for nbest in sequences])[:-1])


def _prefix_tree(
    sequences: Sequence[Sequence[int]], end_id: int
) -> tuple[dict[tuple[int, int], int], list[list[tuple[int, int]]]]:
    """Return the nodes by (parent, token), and each sequence as (node, next token) pairs."""
    nodes, paths = {(-1, end_id): 0}, []
    for tokens in sequences:
        path = [0]
        for token in tokens:
            path.append(nodes.setdefault((path[-1], token), len(nodes)))
        paths.append(list(zip(path, [*tokens, end_id], strict=True)))
    return nodes, paths


def _select(blocks: list[KeysAndValues], rows: Tensor) -> list[KeysAndValues]:
    return [(keys[rows], values[rows]) for keys, values in blocks]
