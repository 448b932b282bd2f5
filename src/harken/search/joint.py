"""CTC prefix scores, added to an attention decoder's scores (Watanabe and others, 2017)."""

from typing import Any, NamedTuple

import numpy as np

from harken.search.fusion import top_k
from harken.search.interfaces import Candidates, StepScorer

_PRE_BEAM_RATIO = 1.5  # CTC scores this many of the decoder's candidates for each one kept


class _State(NamedTuple):
    """Each array has a row for each hypothesis. `joint_kernel` describes `paths`."""

    inner: Any
    utterances: np.ndarray
    last_tokens: np.ndarray
    paths: np.ndarray
    prefix_scores: np.ndarray


class JointScorer:
    """A `StepScorer` that adds `weight` times the prefix scores of (batch, time, tokens) CTC."""

    def __init__(
        self, decoder: StepScorer, log_probs: np.ndarray, lengths: np.ndarray, weight: float
    ) -> None:
        in_range = 0 < lengths.min() <= lengths.max() <= log_probs.shape[1]
        if not in_range or len(lengths) != len(log_probs):
            raise ValueError(f"the lengths {lengths} do not fit scores of shape {log_probs.shape}")
        self.end_id = decoder.end_id
        self._decoder, self._weight = decoder, weight
        self._log_probs = np.ascontiguousarray(log_probs.transpose(0, 2, 1), np.float32)
        self._lengths = lengths.astype(np.int64)

    def init(self, beam_size: int) -> _State:
        utterances = np.arange(len(self._lengths)).repeat(beam_size)
        paths = np.full((len(utterances), self._log_probs.shape[2] + 1, 2), -np.inf)
        paths[:, 0, 0] = 0
        paths[:, 1:, 0] = self._log_probs[utterances, 0].cumsum(1, dtype=np.float64)
        last_tokens = np.full(len(utterances), -1)
        inner = self._decoder.init(beam_size)
        return _State(inner, utterances, last_tokens, paths, np.zeros(len(paths)))

    def step(self, state: _State, tokens: np.ndarray, count: int) -> tuple[Candidates, _State]:
        from harken.search.joint_kernel import extend_and_score  # loads Numba

        pre_beam = round(_PRE_BEAM_RATIO * count) + 1
        (log_probs, candidates), inner = self._decoder.step(state.inner, tokens, pre_beam)
        highest = max(tokens.max(), candidates.max())
        if len(tokens) != len(state.paths) or highest >= self._log_probs.shape[1]:
            raise ValueError("the decoder's tokens do not fit the CTC scores")
        paths, prefix_scores = state.paths.copy(), state.prefix_scores.copy()
        scores = np.empty(candidates.shape)
        tokens = tokens.astype(np.int64)
        batch = self._log_probs, self._lengths, state.utterances, self.end_id
        prefixes = state.last_tokens, tokens, paths, prefix_scores
        extend_and_score(*batch, *prefixes, candidates, scores)
        # A prefix that no alignment fits stays impossible.
        gains = scores - np.where(np.isfinite(prefix_scores), prefix_scores, 0)[:, None]
        best = top_k(log_probs + self._weight * gains, candidates, count)
        return best, _State(inner, state.utterances, tokens, paths, prefix_scores)

    def select(self, state: _State, rows: np.ndarray) -> _State:
        return _State(self._decoder.select(state.inner, rows), *(each[rows] for each in state[1:]))
