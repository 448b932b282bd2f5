"""Greedy and prefix beam search over CTC scores."""

import numpy as np

from harken.errors import ConfigError
from harken.search.alignment import TokenAlignment
from harken.search.interfaces import (
    BLANK_ID,
    NO_CONTEXT,
    Candidates,
    DecodingContext,
    Encoded,
    Hypothesis,
    TextScorer,
)
from harken.search.options import DecodeOptions


def ctc_greedy_search(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext = NO_CONTEXT
) -> list[Hypothesis]:
    """Decode each utterance by the likeliest token of each frame, without repeats and blanks.

    It cannot use a language model or hotwords. Each hypothesis has its tokens' frames.
    """
    if context.text:
        raise ConfigError(
            "A greedy search cannot use a language model or hotwords. Choose a beam search."
        )
    best = encoded.ctc_candidates(1)
    hypotheses = []
    for log_probs, tokens, length in zip(*best, encoded.lengths, strict=True):
        path, scores = tokens[:length, 0], log_probs[:length, 0]
        starts = np.flatnonzero(np.diff(path, prepend=-1))  # of each run of one token
        ends, peaks = np.append(starts[1:], length), np.maximum.reduceat(scores, starts)
        kept, score = path[starts] != BLANK_ID, float(scores.sum())
        alignment = TokenAlignment(starts[kept], ends[kept], np.exp(peaks[kept]), score)
        hypotheses.append(Hypothesis(tuple(path[starts[kept]].tolist()), score, alignment))
    return hypotheses


def ctc_search(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext = NO_CONTEXT
) -> list[Hypothesis]:
    """Greedy search; or prefix beam search if there is a language model or hotwords to use."""
    search = ctc_prefix_beam_search if context.text else ctc_greedy_search
    return search(encoded, options, context)


def ctc_prefix_beam_search(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext = NO_CONTEXT
) -> list[Hypothesis]:
    """Find each utterance's likeliest token sequence, summing over its CTC alignments.

    It keeps `options.beam` prefixes, and adds the scores of `context`'s language model or hotwords.
    """
    return [hypotheses[0] for hypotheses in ctc_best_prefixes(encoded, options.beam, context.text)]


def ctc_best_prefixes(
    encoded: Encoded, beam: int, text: TextScorer | None = None
) -> list[list[Hypothesis]]:
    """Up to `beam` hypotheses for each utterance, best first."""
    candidates = encoded.ctc_candidates(beam)
    results = []
    for log_probs, tokens, length in zip(*candidates, encoded.lengths, strict=True):
        search = PrefixSearch(beam, text)
        search.advance(Candidates(log_probs[:length], tokens[:length]))
        results.append(search.hypotheses())
    return results


class PrefixSearch:
    """Prefix beam search over one utterance, fed any number of frames at a time."""

    def __init__(self, beam: int, text: TextScorer | None = None) -> None:
        if beam < 1:
            raise ValueError(f"beam must be 1 or more, got {beam}.")
        # The kernel's module describes these arrays.
        self._nodes = np.array([[-1, BLANK_ID, -1, -1]], np.int64)
        self._node_count = self._live = 1
        self._prefixes = np.zeros(beam, np.int64)
        self._scores = np.zeros((beam, 2))
        self._scores[0, 1] = -np.inf
        self._choices = np.zeros((beam, 2), np.int64)
        self._text, self._text_state = text, text and text.init(1)

    def advance(self, frames: Candidates) -> None:
        """Take (time, count) candidates, best first, with no token twice in a frame."""
        log_probs = np.require(frames.log_probs, np.float32, ["C", "W"])
        tokens = np.require(frames.tokens, np.int64, ["C", "W"])
        if log_probs.ndim != 2 or log_probs.shape != tokens.shape:
            shapes = f"{log_probs.shape}, {tokens.shape}"
            raise ValueError(f"expected two (time, count) arrays: {shapes}")
        if not (log_probs < np.inf).all() or not np.isfinite(log_probs[:, :1]).all():
            raise ValueError("the scores hold NaN, or a frame in which no token is possible")
        needed = self._node_count + len(tokens) * len(self._prefixes)
        if needed > len(self._nodes):
            self._nodes = np.resize(self._nodes, (max(needed, 2 * len(self._nodes)), 4))
        if not (text := self._text):
            self._run_kernel(log_probs, tokens, np.zeros((len(self._prefixes), tokens.shape[1])))
            return
        for time in range(len(tokens)):
            frame = slice(time, time + 1)
            gains = text.gains(self._text_state, tokens[frame].repeat(self._live, 0))
            if gains.shape != (self._live, tokens.shape[1]) or not np.isfinite(gains).all():
                raise ValueError("the text's gains must be finite, one for each token")
            self._run_kernel(
                log_probs[frame], tokens[frame], np.ascontiguousarray(gains, np.float64)
            )
            self._text_state = text.advance(self._text_state, *self._choices[: self._live].T)

    def _run_kernel(self, log_probs: np.ndarray, tokens: np.ndarray, gains: np.ndarray) -> None:
        from harken.search import ctc_kernel  # only this search waits for Numba to load

        beam = self._prefixes, self._scores, self._live, self._choices
        self._node_count, self._live = ctc_kernel.advance(
            log_probs, tokens, gains, self._nodes, self._node_count, *beam
        )

    def hypotheses(self) -> list[Hypothesis]:
        """The prefixes so far, best first, scored as if the text ended here."""
        parents, last_tokens = self._nodes[: self._node_count, :2].T.tolist()
        totals = np.logaddexp(*self._scores[: self._live].T)
        if text := self._text:
            totals += text.gains(self._text_state, np.full((self._live, 1), text.end_id))[:, 0]
        hypotheses = []
        for node, total in zip(self._prefixes[: self._live].tolist(), totals.tolist(), strict=True):
            tokens = []
            while node:
                tokens.append(last_tokens[node])
                node = parents[node]
            hypotheses.append(Hypothesis(tuple(reversed(tokens)), total))
        return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)
