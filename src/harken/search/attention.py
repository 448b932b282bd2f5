"""Searches that use an attention decoder."""

import numpy as np

from harken.errors import ConfigError
from harken.search.ctc import ctc_best_prefixes
from harken.search.fusion import FusedScorer, text_scores
from harken.search.interfaces import (
    NO_CONTEXT,
    DecodingContext,
    Encoded,
    Hypothesis,
    Scorer,
    StepScorer,
)
from harken.search.joint import JointScorer
from harken.search.options import DecodeOptions


def attention(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext = NO_CONTEXT
) -> list[Hypothesis]:
    """Beam search with the left-to-right decoder alone."""
    scorer = _fused(_forward_scorer(encoded), encoded, context)
    return beam_search(scorer, encoded.lengths, options.beam)


def joint_ctc_attention(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext = NO_CONTEXT
) -> list[Hypothesis]:
    """One-pass beam search by the decoder's score plus `ctc_weight` times CTC's prefix score."""
    scorer = _fused(_with_ctc(encoded, options), encoded, context)
    return beam_search(scorer, encoded.lengths + 1, options.beam, options.word_reward)


def fullsentence(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext = NO_CONTEXT
) -> list[Hypothesis]:
    """Beam search for translation, limited by `maxlenratio`. It uses CTC if the model has it."""
    limits = np.ceil(options.maxlenratio * encoded.lengths).astype(np.int64)
    scorer = _fused(_with_ctc(encoded, options), encoded, context)
    return beam_search(scorer, limits, options.beam, options.word_reward)


def _fused(scorer: StepScorer, encoded: Encoded, context: DecodingContext) -> StepScorer:
    return FusedScorer(scorer, context.text, len(encoded.lengths)) if context.text else scorer


def _with_ctc(encoded: Encoded, options: DecodeOptions) -> StepScorer:
    decoder = _forward_scorer(encoded)
    if not (options.ctc_weight and encoded.has_ctc):
        return decoder
    return JointScorer(decoder, encoded.ctc_log_probs(), encoded.lengths, options.ctc_weight)


def attention_rescoring(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext = NO_CONTEXT
) -> list[Hypothesis]:
    """The best of CTC's hypotheses by the decoders' scores plus `ctc_weight` times CTC's."""
    nbests = ctc_best_prefixes(encoded, options.beam, context.text)
    sequences = [[hypothesis.tokens for hypothesis in nbest] for nbest in nbests]
    scores = _forward_scorer(encoded).score(sequences)
    share = options.reverse_weight
    if share and (backward := encoded.scorer(reverse=True)):
        reverse = backward.score([[tokens[::-1] for tokens in nbest] for nbest in sequences])
        scores = [(1 - share) * a + share * b for a, b in zip(scores, reverse, strict=True)]
    winners = []
    for nbest, decoder_scores in zip(nbests, scores, strict=True):
        lm_scores = text_scores(context.text, [h.tokens for h in nbest]) if context.text else 0
        ctc_scores = np.array([h.score for h in nbest]) - lm_scores
        totals = decoder_scores + options.ctc_weight * ctc_scores + lm_scores
        winners.append(Hypothesis(nbest[totals.argmax()].tokens, float(totals.max())))
    return winners


def _forward_scorer(encoded: Encoded) -> Scorer:
    if scorer := encoded.scorer():
        return scorer
    raise ConfigError("This model has no attention decoder. Choose a CTC method.")


def beam_search(
    scorer: StepScorer, max_lengths: np.ndarray, beam: int, reward: float = 0
) -> list[Hypothesis]:
    """The likeliest sequence for each utterance, of at most `max_lengths[utterance]` tokens.

    Each token earns `reward`. An utterance leaves the batch once its best hypothesis has ended and
    no other could pass it.
    """
    end = scorer.end_id
    results: dict[int, Hypothesis] = {}
    active = np.arange(len(max_lengths))
    scores = np.full((len(active), beam), -np.inf)
    scores[:, 0] = 0
    history = np.full((len(active) * beam, 1), end)  # (rows, start token + tokens so far)
    state = scorer.init(beam)
    while len(active):
        (log_probs, tokens), state = scorer.step(state, history[:, -1], beam)
        length = history.shape[1]
        ended = (history[:, -1:] == end) & (length > 1)
        stay = np.where(np.arange(tokens.shape[1]) == 0, 0, -np.inf)
        totals = scores.reshape(-1, 1) + np.where(ended, stay, log_probs + reward * (tokens != end))
        totals = totals.reshape(len(active), -1)
        best = np.argsort(-totals, axis=1, kind="stable")[:, :beam]
        scores = np.take_along_axis(totals, best, axis=1)
        rows = best // tokens.shape[1] + beam * np.arange(len(active))[:, None]
        chosen = np.where(ended, end, tokens)[rows, best % tokens.shape[1]]
        extended = np.concatenate([history[rows], chosen[..., None]], axis=2)
        room = max_lengths[active] - length
        bounds = np.where(chosen == end, -np.inf, scores).max(axis=1) + max(reward, 0) * room
        done = ((chosen[:, 0] == end) & (scores[:, 0] >= bounds)) | (room <= 0)
        for index in np.flatnonzero(done):
            sequence = tuple(token for token in extended[index, 0].tolist() if token != end)
            results[int(active[index])] = Hypothesis(sequence, float(scores[index, 0]))
        active, scores = active[~done], scores[~done]
        history = extended[~done].reshape(-1, length + 1)
        if len(active):
            state = scorer.select(state, rows[~done].ravel())
    return [results[index] for index in range(len(max_lengths))]
