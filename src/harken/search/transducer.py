"""Greedy and beam search for transducers, over a batch.

Every step takes each hypothesis one edge further: a blank to the next frame, or a token (Saon,
Tüske and Audhkhasi, 2020). So a frame may give several tokens, and two hypotheses with the
same tokens stand at the same frame and can be merged.
"""

import numpy as np

from harken.errors import ConfigError
from harken.search.fusion import FusedJoiner
from harken.search.interfaces import (
    BLANK_ID,
    NO_CONTEXT,
    DecodingContext,
    Encoded,
    Hypothesis,
    Joiner,
)
from harken.search.options import DecodeOptions

_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def transducer_beam_search(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext = NO_CONTEXT
) -> list[Hypothesis]:
    joiner = _joiner(encoded, context)
    return beam_search(joiner, encoded.lengths, options.beam, options.frame_tokens)


def transducer_greedy_search(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext = NO_CONTEXT
) -> list[Hypothesis]:
    return beam_search(_joiner(encoded, context), encoded.lengths, 1, options.frame_tokens)


def _joiner(encoded: Encoded, context: DecodingContext) -> Joiner:
    if joiner := encoded.joiner():
        return FusedJoiner(joiner, context.text, encoded.lengths) if context.text else joiner
    raise ConfigError("This model is no transducer. Choose another method.")


def beam_search(
    joiner: Joiner, lengths: np.ndarray, beam: int, frame_tokens: int
) -> list[Hypothesis]:
    """Decode a batch. An utterance leaves once its best hypothesis has passed the last frame.

    A frame gives at most `frame_tokens`: a predictor with a short memory could repeat one for ever.
    """
    results: dict[int, Hypothesis] = {}
    active, shape = np.arange(len(lengths)), (len(lengths), beam)
    scores = np.where(np.arange(beam) == 0, 0, np.full(shape, -np.inf))
    times, hashes = np.zeros(shape, np.int64), np.zeros(shape, np.uint64)
    emitted = np.zeros(shape, np.int64)  # tokens in the present frame
    history = np.zeros((*shape, 0), np.int64)  # each step's token or blank
    state = joiner.init(len(lengths) * beam)
    while len(active):
        ends = lengths[active, None]
        frames, at_limit = np.minimum(times, ends - 1).ravel(), emitted.ravel() >= frame_tokens
        candidates = joiner.step(state, active.repeat(beam), frames, at_limit, beam)
        log_probs, tokens = (each.reshape(len(active), beam, -1) for each in candidates)
        ended, count = (times == ends)[..., None], tokens.shape[2]
        tokens = np.where(ended, BLANK_ID, tokens)
        stay = np.where(np.arange(count) == 0, 0, -np.inf)
        totals = (scores[..., None] + np.where(ended, stay, log_probs)).reshape(len(active), -1)
        extended = (hashes[..., None] + tokens.astype(np.uint64)) * _HASH_FACTOR
        extended ^= extended >> np.uint64(32)
        hashes = np.where(tokens == BLANK_ID, hashes[..., None], extended).reshape(totals.shape)
        _merge(totals, hashes)
        utterances = np.arange(len(active))[:, None]
        best = np.argsort(-totals, axis=1, kind="stable")[:, :beam]
        parents, chosen = best // count, tokens.reshape(totals.shape)[utterances, best]
        scores, hashes = totals[utterances, best], hashes[utterances, best]
        times = np.minimum(times[utterances, parents] + (chosen == BLANK_ID), ends)
        history = np.concatenate([history[utterances, parents], chosen[..., None]], axis=2)
        emitted = (emitted[utterances, parents] + 1) * (chosen != BLANK_ID)
        done = times[:, 0] == ends[:, 0]
        for index in np.flatnonzero(done):
            sequence = tuple(token for token in history[index, 0].tolist() if token != BLANK_ID)
            results[int(active[index])] = Hypothesis(sequence, float(scores[index, 0]))
        rows = (parents + beam * utterances)[~done].ravel()
        active, scores, times, emitted, hashes, history, chosen = (
            each[~done] for each in (active, scores, times, emitted, hashes, history, chosen)
        )
        if len(active):
            state = joiner.advance(state, rows, chosen.ravel())
    return [results[index] for index in range(len(lengths))]


def _merge(totals: np.ndarray, hashes: np.ndarray) -> None:
    """Add up, in place, the scores of a row's two hypotheses that have the same tokens."""
    order = np.lexsort((-totals, hashes))
    ordered = np.take_along_axis(hashes, order, 1)
    rows, columns = np.nonzero(ordered[:, 1:] == ordered[:, :-1])
    kept, dropped = order[rows, columns], order[rows, columns + 1]
    totals[rows, kept] = np.logaddexp(totals[rows, kept], totals[rows, dropped])
    totals[rows, dropped] = -np.inf
