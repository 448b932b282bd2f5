"""Greedy and prefix beam search over CTC scores."""

import numpy as np

from harken.search.interfaces import BLANK_ID, Candidates, Encoded, Hypothesis
from harken.search.options import DecodeOptions


def ctc_greedy_search(encoded: Encoded, options: DecodeOptions) -> list[Hypothesis]:
    """The likeliest token of each frame, without repeats and blanks."""
    best = encoded.ctc_candidates(1)
    hypotheses = []
    for log_probs, tokens, length in zip(*best, encoded.lengths, strict=True):
        path = tokens[:length, 0]
        kept = (path != BLANK_ID) & (np.diff(path, prepend=BLANK_ID) != 0)
        hypotheses.append(Hypothesis(tuple(path[kept].tolist()), float(log_probs[:length].sum())))
    return hypotheses


def ctc_prefix_beam_search(encoded: Encoded, options: DecodeOptions) -> list[Hypothesis]:
    """The token sequence whose alignments, summed, are likeliest."""
    return [hypotheses[0] for hypotheses in ctc_best_prefixes(encoded, options.beam)]


def ctc_best_prefixes(encoded: Encoded, beam: int) -> list[list[Hypothesis]]:
    """Up to `beam` hypotheses for each utterance, best first."""
    results = []
    for log_probs, tokens, length in zip(
        *encoded.ctc_candidates(beam), encoded.lengths, strict=True
    ):
        search = PrefixSearch(beam)
        search.advance(Candidates(log_probs[:length], tokens[:length]))
        results.append(search.hypotheses())
    return results


class PrefixSearch:
    """Prefix beam search over one utterance, fed any number of frames at a time."""

    def __init__(self, beam: int) -> None:
        if beam < 1:
            raise ValueError(f"beam must be 1 or more, got {beam}.")
        # The kernel's module describes these arrays.
        self._nodes = np.array([[-1, BLANK_ID, -1, -1]], np.int64)
        self._node_count = self._live = 1
        self._prefixes = np.zeros(beam, np.int64)
        self._scores = np.zeros((beam, 2))
        self._scores[0, 1] = -np.inf

    def advance(self, frames: Candidates) -> None:
        """Take (time, count) candidates, best first, with no token twice in a frame."""
        from harken.search.ctc_kernel import advance  # only this search waits for Numba to load

        log_probs = np.require(frames.log_probs, np.float32, ["C", "W"])
        tokens = np.require(frames.tokens, np.int64, ["C", "W"])
        if log_probs.ndim != 2 or log_probs.shape != tokens.shape:
            raise ValueError(
                f"expected two (time, count) arrays: {log_probs.shape}, {tokens.shape}"
            )
        if not (log_probs < np.inf).all() or not np.isfinite(log_probs[:, :1]).all():
            raise ValueError("the scores hold NaN, or a frame in which no token is possible")
        needed = self._node_count + len(tokens) * len(self._prefixes)
        if needed > len(self._nodes):
            self._nodes = np.resize(self._nodes, (max(needed, 2 * len(self._nodes)), 4))
        self._node_count, self._live = advance(
            log_probs,
            tokens,
            self._nodes,
            self._node_count,
            self._prefixes,
            self._scores,
            self._live,
        )

    def hypotheses(self) -> list[Hypothesis]:
        """The prefixes so far, best first."""
        parents, last_tokens = self._nodes[: self._node_count, :2].T.tolist()
        totals = np.logaddexp(*self._scores[: self._live].T).tolist()
        hypotheses = []
        for node, total in zip(self._prefixes[: self._live].tolist(), totals, strict=True):
            tokens = []
            while node:
                tokens.append(last_tokens[node])
                node = parents[node]
            hypotheses.append(Hypothesis(tuple(reversed(tokens)), total))
        return hypotheses
