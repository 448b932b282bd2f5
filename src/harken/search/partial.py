"""The best words so far of an utterance whose frames are still arriving."""

import numpy as np

from harken.search.ctc import PrefixSearch
from harken.search.graph import PAUSE
from harken.search.interfaces import BLANK_ID, Candidates, DecodingContext, Encoded
from harken.search.options import DecodeOptions


def _trailing_silence(so_far: int, is_spoken: np.ndarray) -> int:
    return int(is_spoken[::-1].argmax()) if is_spoken.any() else so_far + len(is_spoken)


class CtcPartial:
    """Partial results from the CTC head, whichever search gives the final result.

    `silent_frames` counts the frames since the last token.
    """

    def __init__(self, options: DecodeOptions, context: DecodingContext) -> None:
        self._beam, self._text = options.beam, context.text

    def reset(self) -> None:
        self._search = PrefixSearch(self._beam, self._text)
        self.tokens: tuple[int, ...] = ()
        self.silent_frames = 0

    def advance(self, encoded: Encoded) -> None:
        frames = Candidates(*(each[0] for each in encoded.ctc_candidates(self._beam)))
        self._search.advance(frames)
        self.tokens = self._search.hypotheses()[0].tokens
        self.silent_frames = _trailing_silence(self.silent_frames, frames.tokens[:, 0] != BLANK_ID)


class GraphPartial:
    """Partial results from a graph. Its `tokens` are the graph's words."""

    def __init__(self, options: DecodeOptions, context: DecodingContext) -> None:
        from harken.search.graph_decoder import GraphDecoder  # loads Numba

        assert context.graph
        self._decoder = GraphDecoder(context.graph, options.changed({"lattice_beam": 0}))

    def reset(self) -> None:
        self._decoder.reset()
        self.tokens: tuple[int, ...] = ()
        self.silent_frames = 0

    def advance(self, encoded: Encoded) -> None:
        self._decoder.advance(encoded.ctc_log_probs()[0])
        lattice = self._decoder.lattice(has_ended=False)
        links = next(lattice.paths()).links
        labels = lattice.labels[links]
        self.tokens = tuple(lattice.words_of(links))
        roles = self._decoder.graph.roles[labels[labels != 0]]
        self.silent_frames = _trailing_silence(0, roles != PAUSE)
