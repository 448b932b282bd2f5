"""An encoded batch that holds only a score for each frame and output."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harken.search import alignment
from harken.search.alignment import TokenAlignment
from harken.search.interfaces import Candidates


@dataclass
class FrameScores:
    """Implements `harken.search.interfaces.Encoded` in NumPy."""

    scores: np.ndarray  # (batch, time, outputs)
    lengths: np.ndarray
    has_ctc = True

    def ctc_log_probs(self) -> np.ndarray:
        return self.scores

    def ctc_candidates(self, count: int) -> Candidates:
        from harken.search.pruning import best_tokens  # loads Numba

        return best_tokens(self.scores, count)

    def align(self, item: int, tokens: Sequence[int]) -> TokenAlignment | None:
        return alignment.align(self.scores[item, : self.lengths[item]], tokens)

    def scorer(self, reverse: bool = False) -> None:
        return None

    def joiner(self) -> None:
        return None
