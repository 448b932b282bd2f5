from types import SimpleNamespace

import numpy as np
import pytest

from harken.search import DecodeOptions
from harken.search.interfaces import NO_CONTEXT
from harken.search.tdt import tdt_greedy_search


@pytest.mark.parametrize("frame_tokens", [1, 3])
def test_a_model_that_never_advances_gives_the_limit_of_tokens_at_each_frame(frame_tokens):
    scores = np.log([0.1, 0.9, 0.9, 0.1])  # of the blank and a token; then of 0 frames and 1
    joiner = SimpleNamespace(
        init=lambda _: None,
        advance=lambda *_: None,
        log_probs=lambda _, active, times: np.tile(scores, (len(active), 1)),
    )
    encoded = SimpleNamespace(lengths=np.array([4, 2]), joiner=lambda: joiner)
    options = DecodeOptions(frame_tokens=frame_tokens)
    hypotheses = tdt_greedy_search(encoded, options, NO_CONTEXT, durations=[0, 1])
    assert [len(each.tokens) for each in hypotheses] == [4 * frame_tokens, 2 * frame_tokens]
