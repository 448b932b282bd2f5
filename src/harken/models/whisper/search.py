"""Decoding with Whisper, in any back end: the language, the search, and its guards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from harken.models.whisper.attention_path import count_spoken_tokens, monotonic_path
from harken.models.whisper.request import ID_OFFSET, Request
from harken.search import DecodeOptions
from harken.search.cache import Cache, CachedDecoder, HasCachedDecoder, best_of_logits, log_softmax
from harken.search.fusion import FusedScorer
from harken.search.generation import GeneratedSequence, generate
from harken.search.interfaces import (
    Candidates,
    DecodingContext,
    Encoded,
    History,
    Hypothesis,
    StepScorer,
)
from harken.search.scores import (
    MAX_COMPRESSION,
    MAX_NO_SPEECH,
    MIN_LOG_PROB,
    SegmentScores,
    compression_ratio,
)
from harken.text import Tokenizer
from harken.text.scripts import is_unspaced

# Higher temperatures would escape a loop, but cutting the loop off gives likelier words.
_TEMPERATURES, _SAMPLES = (0.2, 0.4), 5
_PATIENCE_WITH_REAL_REPETITION = 4
_HOTWORD_BEAM = 4  # so that the search can recover from a phrase that it began in error
# A piece needs this probability and duration to get another language than its recording has.
_MIN_SWITCH_PROBABILITY, _MIN_SWITCH_SECONDS = 0.9, 4


class _Piece(NamedTuple):
    item: int  # its index in the batch
    frames: int  # encoder frames, without the padding
    language: str | None
    no_speech: float | None
    prefix: list[int]  # the hub ids that the decoder starts from


def whisper_search(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext
) -> list[Hypothesis]:
    """Decode a batch. A recording's pieces must come in their order."""
    config, decoder = context.request.config, cast(HasCachedDecoder, encoded).cached_decoder()
    starts = np.full((len(encoded.lengths), 1), config.prompt[0])
    logits = decoder.predict(starts, decoder.cache, 0).logits[:, 0]
    search = _GuardedSearch(decoder, options, context)
    with context.turn():
        pieces = list(_describe_pieces(logits, options, context))
        if options.previous_text:
            return _decode_in_sequence(pieces, search, context)
    return search.decode(pieces)


def _describe_pieces(
    first_logits: np.ndarray, options: DecodeOptions, context: DecodingContext
) -> Iterator[_Piece]:
    request: Request = context.request
    config = request.config
    for item, (logits, facts) in enumerate(zip(first_logits, context.pieces, strict=True)):
        language = options.language
        if config.languages and not language:
            posteriors = np.exp(log_softmax(logits[list(config.languages.values())]))
            by_code = dict(zip(config.languages, posteriors, strict=True))
            language = _choose_language(by_code, facts.seconds, facts.history)
        no_speech = request.no_speech and float(np.exp(log_softmax(logits)[request.no_speech]))
        frames = max(1, config.output_frames(facts.frames))
        yield _Piece(item, frames, language, no_speech, request.prefix(language))


def _decode_in_sequence(
    pieces: list[_Piece], search: "_GuardedSearch", context: DecodingContext
) -> list[Hypothesis]:
    """Decode each piece with the text of its recording's earlier pieces as the prompt."""
    request: Request = context.request
    histories = [facts.history for facts in context.pieces]
    previous = {id(history): history.tokens for history in histories}
    hypotheses = []
    for piece, key in zip(pieces, map(id, histories), strict=True):
        prefix = request.prefix(piece.language, previous[key])
        (hypothesis,) = search.decode([piece._replace(prefix=prefix)])
        hypotheses.append(hypothesis)
        previous[key] = (previous[key] + hypothesis.tokens)[-request.max_context_tokens :]
        if hypothesis.scores and hypothesis.scores.temperature:  # its errors might spread
            previous[key] = ()
    for history in histories:  # only at the end, since a batch that runs out of memory is redone
        history.tokens = previous[id(history)]
    return hypotheses


def _choose_language(posteriors: dict[str, float], seconds: float, history: History) -> str:
    """Return the recording's language so far, unless this piece is clearly in another."""
    for code, probability in posteriors.items():
        history.languages[code] = history.languages.get(code, 0) + seconds * probability
    best = max(posteriors, key=posteriors.__getitem__)
    is_clear = posteriors[best] >= _MIN_SWITCH_PROBABILITY and seconds >= _MIN_SWITCH_SECONDS
    return best if is_clear else max(history.languages, key=history.languages.__getitem__)


@dataclass
class _Scorer:
    """Implements `StepScorer` over our token ids."""

    decoder: CachedDecoder
    request: Request
    pieces: Sequence[_Piece]

    def __post_init__(self) -> None:
        self.end_id = self.request.tokenizer.end_id

    def init(self, beam_size: int) -> Cache:
        items = np.array([piece.item for piece in self.pieces])
        return self.decoder.cache.select(items)._replace(beam_size=beam_size)

    def step(self, state: Cache, tokens: np.ndarray, count: int) -> tuple[Candidates, Cache]:
        request = self.request
        if state.past:
            logits, state, _ = self.decoder.predict(request.hub_ids[tokens, None], state, 0)
            banned = request.banned
        else:  # an utterance's hypotheses all start alike
            inputs = np.array([piece.prefix for piece in self.pieces])
            shared = state._replace(beam_size=1)
            logits, shared, _ = self.decoder.predict(inputs, shared, inputs.shape[1] - 1)
            rows = np.arange(len(inputs)).repeat(state.beam_size)
            logits, state = logits[rows], state._replace(past=[each[rows] for each in shared.past])
            banned = request.banned_first
        logits = request.to_our_ids(logits[:, 0])
        logits[:, banned] = -np.inf
        return best_of_logits(logits, count), state

    def select(self, state: Cache, rows: np.ndarray) -> Cache:
        return state.select(rows)


class _Attempt(NamedTuple):
    hypothesis: Hypothesis
    mean_log_prob: float
    is_cut: bool  # whether a hallucinated repetition was cut off


class _GuardedSearch:
    def __init__(
        self, decoder: CachedDecoder, options: DecodeOptions, context: DecodingContext
    ) -> None:
        self._decoder, self._guards, self._text = decoder, options.guards, context.text
        self._request: Request = context.request
        self._temperature = options.temperature
        self._beam = max(options.beam, _HOTWORD_BEAM if self._request.has_hotwords else 1)

    def decode(self, pieces: Sequence[_Piece]) -> list[Hypothesis]:
        """Decode pieces whose prefixes have one length, and sample again for the doubtful ones."""
        best = self._search(pieces, self._temperature)
        doubtful = [i for i, attempt in enumerate(best) if self._guards and _needs_retry(attempt)]
        silent = [i for i in doubtful if (pieces[i].no_speech or 0) > MAX_NO_SPEECH]
        doubtful = [i for i in doubtful if i not in silent]
        for temperature in _TEMPERATURES:
            retries = self._search([pieces[i] for i in doubtful], temperature) if doubtful else []
            for index, retry in zip(doubtful, retries, strict=True):
                best[index] = max(best[index], retry, key=lambda attempt: attempt.mean_log_prob)
            doubtful = [i for i, x in zip(doubtful, retries, strict=True) if _needs_retry(x)]
        return [Hypothesis((), 0) if i in silent else x.hypothesis for i, x in enumerate(best)]

    def _search(
        self, pieces: Sequence[_Piece], temperature: float, patience: float = 1
    ) -> list[_Attempt]:
        scorer: StepScorer = _Scorer(self._decoder, self._request, pieces)
        if self._text:
            scorer = FusedScorer(scorer, self._text, len(pieces))
        config = self._request.config
        room = config.most_tokens - (len(pieces[0].prefix) - len(config.prompt) - 1)
        limits = np.array([min(room, config.most_tokens, piece.frames) for piece in pieces])
        width = _SAMPLES if temperature else self._beam
        results = generate(scorer, limits, width, temperature, patience if self._guards else np.inf)
        attempts = []
        for piece, result in zip(pieces, results, strict=True):
            attempt = self._assess(piece, result, temperature)
            if result.period and not attempt.is_cut and patience == 1:  # a real repetition
                (attempt,) = self._search([piece], temperature, _PATIENCE_WITH_REAL_REPETITION)
            attempts.append(attempt)
        return attempts

    def _assess(self, piece: _Piece, result: GeneratedSequence, temperature: float) -> _Attempt:
        """Cut off any loop in a search's result, and then score and align what is left."""
        tokens, tokenizer = result.tokens, self._request.tokenizer
        log_probs, weights = self._teacher_force(piece, tokens)
        kept = len(tokens)
        if self._guards and (result.period or self._compression(tokens) > MAX_COMPRESSION):
            kept = count_spoken_tokens(tokens, weights[:, -len(tokens) - 1 : -1], result.period)
        if is_cut := kept < len(tokens):
            while kept and not _can_end_before(tokens[kept], tokens[:kept], tokenizer):
                kept -= 1
            tokens = tokens[:kept]
            log_probs, weights = self._teacher_force(piece, tokens)
        num_scored = kept if is_cut or result.period else kept + 1  # with the end, if it came
        mean = float(log_probs[: max(1, num_scored)].mean())
        scores = SegmentScores(mean, piece.no_speech, self._compression(tokens), float(temperature))
        path = monotonic_path(weights, np.exp(log_probs[:-1]))
        best = Hypothesis(tokens, result.mean, path, scores=scores, language=piece.language)
        return _Attempt(best, mean, is_cut)

    def _compression(self, tokens: Sequence[int]) -> float:
        return compression_ratio(self._request.tokenizer.decode(tokens))

    def _teacher_force(self, piece: _Piece, tokens: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return log-probabilities of the tokens and end, and (heads, positions, time) weights."""
        from harken.search.pruning import log_sum_exp  # loads Numba

        request, before = self._request, piece.prefix
        inputs = np.array([[*before, *request.hub_ids[list(tokens)]]])
        cache = self._decoder.cache.select(np.array([piece.item]))
        logits, _, attention = self._decoder.predict(
            inputs, cache, len(before) - 1, with_attention=True
        )
        assert attention is not None
        logits = request.to_our_ids(logits[0])
        logits[:, :ID_OFFSET] = -np.inf
        chosen = logits[range(len(logits)), [*tokens, request.tokenizer.end_id]]
        scores = attention[0, :, before.index(request.config.prompt[0]) :, : piece.frames]
        return chosen - log_sum_exp(logits), np.exp(scores - log_sum_exp(scores)[..., None])


def _needs_retry(attempt: _Attempt) -> bool:
    return attempt.is_cut or attempt.mean_log_prob < MIN_LOG_PROB


def _can_end_before(token: int, earlier: Sequence[int], tokenizer: Tokenizer) -> bool:
    """Whether a cut before `token` falls neither inside a word nor inside a character's bytes."""
    last, following = tokenizer.decode(earlier[-4:])[-1:], tokenizer.spellings[token][:1]
    is_in_word = last.isalpha() and following.isalpha() and not is_unspaced(last)
    return not is_in_word and last != "\ufffd"
