"""CTC prefix scores. `JointScorer` builds and checks the arguments.

`paths[row, t]` has the log-probabilities of the first t frames spelling the row's prefix: ending
in a blank, and ending in its last token.
"""

import numpy as np
from numpy import ndarray

from harken.search.interfaces import BLANK_ID
from harken.simd import inline, kernel


@inline
def _prefix_score(emissions: ndarray, ready: ndarray) -> float:
    """Sum over the frames at which the token may start. `ready` scores the prefix before each."""
    terms = ready + emissions
    peak = terms.max()
    return peak if peak == -np.inf else peak + np.log(np.exp(terms - peak).sum())


@kernel
def extend_and_score(
    log_probs: ndarray,
    lengths: ndarray,
    utterances: ndarray,
    end_id: int,
    last_tokens: ndarray,
    tokens: ndarray,
    paths: ndarray,
    prefix_scores: ndarray,
    candidates: ndarray,
    scores: ndarray,
) -> None:
    """Append each row's token to its prefix, and fill in the `scores` of its next `candidates`.

    `log_probs` is (batch, tokens, time).
    """
    for row, token in enumerate(tokens):
        frames = lengths[utterances[row]]
        ctc, path = log_probs[utterances[row], :, :frames], paths[row, : frames + 1]
        # A repeated token needs a blank before it.
        if token != end_id:
            is_repeat = token == last_tokens[row]
            ready = path[:, 0].copy() if is_repeat else np.logaddexp(path[:, 0], path[:, 1])
            prefix_scores[row], path[0] = _prefix_score(ctc[token], ready[:-1]), -np.inf
            for time in range(frames):
                blank, inside = path[time, 0], path[time, 1]
                path[time + 1, 0] = np.logaddexp(blank, inside) + ctc[BLANK_ID, time]
                path[time + 1, 1] = np.logaddexp(inside, ready[time]) + ctc[token, time]
        either = np.logaddexp(path[:, 0], path[:, 1])
        for rank, candidate in enumerate(candidates[row]):
            if candidate in (end_id, BLANK_ID):
                scores[row, rank] = either[-1] if candidate == end_id else -np.inf
            else:
                ready = path[:, 0].copy() if candidate == token else either
                scores[row, rank] = _prefix_score(ctc[candidate], ready[:-1])
