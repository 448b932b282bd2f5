"""Decoding with Whisper, in any back end: the language, the search, and its guards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from harken.models.whisper.attention_path import heard_tokens, monotonic_path
from harken.models.whisper.request import OWN_TOKENS, Request
from harken.search import DecodeOptions
from harken.search.cache import Attending, Cache, CachedDecoder, best_of_logits, log_softmax
from harken.search.fusion import FusedScorer
from harken.search.generation import Reading, generate
from harken.search.interfaces import (
    Candidates,
    DecodingContext,
    Encoded,
    History,
    Hypothesis,
    StepScorer,
)
from harken.search.scores import (
    LEAST_LOG_PROB,
    MOST_COMPRESSION,
    MOST_NO_SPEECH,
    SegmentScores,
    compression_ratio,
)
from harken.text import Tokenizer
from harken.text.scripts import is_unspaced

# Hotter samples would escape a loop, but cutting the loop off gives likelier words.
_TEMPERATURES, _SAMPLES = (0.2, 0.4), 5
_PATIENCE_WITH_REAL_REPETITION = 4
_HOTWORD_BEAM = 4  # a phrase that was begun in error must have a rival
_SURE, _SURE_SECONDS = 0.9, 4  # of a piece that is in another language than its recording


class _Piece(NamedTuple):
    item: int  # in the batch
    frames: int  # of the encoder, before the padding
    language: str | None
    no_speech: float | None
    before_text: list[int]


def whisper_search(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext
) -> list[Hypothesis]:
    """A recording's pieces must come in their order."""
    config, decoder = context.request.config, cast(Attending, encoded).cached_decoder()
    starts = np.full((len(encoded.lengths), 1), config.prompt[0])
    logits, reader = (
        decoder.predict(starts, decoder.cache, 0).logits[:, 0],
        _Reader(decoder, options, context),
    )
    with context.turn():
        pieces = list(_pieces(logits, options, context))
        if options.previous_text:
            return _one_by_one(pieces, reader, context)
    return reader.read(pieces)


def _pieces(
    first_logits: np.ndarray, options: DecodeOptions, context: DecodingContext
) -> Iterator[_Piece]:
    request: Request = context.request
    config = request.config
    for item, (logits, own) in enumerate(zip(first_logits, context.pieces, strict=True)):
        language = options.language
        if config.languages and not language:
            odds = np.exp(log_softmax(logits[list(config.languages.values())]))
            language = _language(dict(zip(config.languages, odds, strict=True)), *own[1:])
        no_speech = request.no_speech and float(np.exp(log_softmax(logits)[request.no_speech]))
        frames = max(1, config.output_frames(own.frames))
        yield _Piece(item, frames, language, no_speech, request.before_text(language))


def _one_by_one(
    pieces: list[_Piece], reader: "_Reader", context: DecodingContext
) -> list[Hypothesis]:
    """Each after the text of those before it."""
    request: Request = context.request
    histories, found = [own.history for own in context.pieces], []
    said = {id(each): each.tokens for each in histories}
    for piece, key in zip(pieces, map(id, histories), strict=True):
        before_text = request.before_text(piece.language, said[key])
        found += reader.read([piece._replace(before_text=before_text)])
        is_retried = found[-1].scores and found[-1].scores.temperature  # its fault may spread
        said[key] = () if is_retried else (said[key] + found[-1].tokens)[-request.most_earlier :]
    for history in histories:  # only now, since a batch that runs out of memory is read again
        history.tokens = said[id(history)]
    return found


def _language(odds: dict[str, float], seconds: float, history: History) -> str:
    """That of the recording so far, unless this piece is clearly in another."""
    for code, probability in odds.items():
        history.languages[code] = history.languages.get(code, 0) + seconds * probability
    own = max(odds, key=odds.__getitem__)
    is_clear = odds[own] >= _SURE and seconds >= _SURE_SECONDS
    return own if is_clear else max(history.languages, key=history.languages.__getitem__)


@dataclass
class _Scorer:
    """A `StepScorer` over our ids."""

    decoder: CachedDecoder
    request: Request
    pieces: Sequence[_Piece]

    def __post_init__(self) -> None:
        self.end_id = self.request.tokenizer.end_id

    def init(self, rows_each: int) -> Cache:
        items = np.array([piece.item for piece in self.pieces])
        return self.decoder.cache.select(items)._replace(rows_each=rows_each)

    def step(self, state: Cache, tokens: np.ndarray, count: int) -> tuple[Candidates, Cache]:
        request = self.request
        if state.past:
            logits, state, _ = self.decoder.predict(request.hub_ids[tokens, None], state, 0)
            banned = request.banned
        else:  # an utterance's hypotheses all start alike
            inputs, each = np.array([piece.before_text for piece in self.pieces]), state.rows_each
            once = state._replace(rows_each=1)
            logits, once, _ = self.decoder.predict(inputs, once, inputs.shape[1] - 1)
            rows, banned = np.arange(len(inputs)).repeat(each), request.banned_first
            logits, state = logits[rows], state._replace(past=[own[rows] for own in once.past])
        logits = request.in_our_order(logits[:, 0])
        logits[:, banned] = -np.inf
        return best_of_logits(logits, count), state

    def select(self, state: Cache, rows: np.ndarray) -> Cache:
        return state.select(rows)


class _Verdict(NamedTuple):
    hypothesis: Hypothesis
    mean: float
    is_cut: bool  # before a repetition that nobody said


class _Reader:
    def __init__(
        self, decoder: CachedDecoder, options: DecodeOptions, context: DecodingContext
    ) -> None:
        self._decoder, self._guards, self._text = decoder, options.guards, context.text
        self._request: Request = context.request
        self._temperature = options.temperature
        self._beam = max(options.beam, _HOTWORD_BEAM if self._request.has_hotwords else 1)

    def read(self, pieces: Sequence[_Piece]) -> list[Hypothesis]:
        """Their `before_text` must be of one length."""
        best = self._attempt(pieces, self._temperature)
        doubted = [at for at, own in enumerate(best) if self._guards and _is_doubted(own)]
        silent = [at for at in doubted if (pieces[at].no_speech or 0) > MOST_NO_SPEECH]
        doubted = [at for at in doubted if at not in silent]
        for temperature in _TEMPERATURES:
            again = self._attempt([pieces[at] for at in doubted], temperature) if doubted else []
            for at, verdict in zip(doubted, again, strict=True):
                best[at] = max(best[at], verdict, key=lambda each: each.mean)
            doubted = [at for at, own in zip(doubted, again, strict=True) if _is_doubted(own)]
        return [Hypothesis((), 0) if at in silent else own[0] for at, own in enumerate(best)]

    def _attempt(
        self, pieces: Sequence[_Piece], temperature: float, patience: float = 1
    ) -> list[_Verdict]:
        scorer: StepScorer = _Scorer(self._decoder, self._request, pieces)
        if self._text:
            scorer = FusedScorer(scorer, self._text, len(pieces))
        config = self._request.config
        room = config.most_tokens - (len(pieces[0].before_text) - len(config.prompt) - 1)
        limits = np.array([min(room, config.most_tokens, piece.frames) for piece in pieces])
        width = _SAMPLES if temperature else self._beam
        found = generate(scorer, limits, width, temperature, patience if self._guards else np.inf)
        verdicts = []
        for piece, reading in zip(pieces, found, strict=True):
            verdict = self._judged(piece, reading, temperature)
            if reading.period and not verdict.is_cut and patience == 1:  # it was really said
                (verdict,) = self._attempt([piece], temperature, _PATIENCE_WITH_REAL_REPETITION)
            verdicts.append(verdict)
        return verdicts

    def _judged(self, piece: _Piece, reading: Reading, temperature: float) -> _Verdict:
        tokens, tokenizer = reading.tokens, self._request.tokenizer
        log_probs, weights = self._forced(piece, tokens)
        kept = len(tokens)
        if self._guards and (reading.period or self._compression(tokens) > MOST_COMPRESSION):
            kept = heard_tokens(tokens, weights[:, -len(tokens) - 1 : -1], reading.period)
        if is_cut := kept < len(tokens):
            while kept and not _can_end_before(tokens[kept], tokens[:kept], tokenizer):
                kept -= 1
            log_probs, weights = self._forced(piece, tokens := tokens[:kept])
        has_ended = not (is_cut or reading.period)
        mean = float(log_probs[: max(1, kept + has_ended)].mean())
        scores = SegmentScores(mean, piece.no_speech, self._compression(tokens), float(temperature))
        path = monotonic_path(weights, np.exp(log_probs[:-1]))
        found = Hypothesis(tokens, reading.mean, path, scores=scores, language=piece.language)
        return _Verdict(found, mean, is_cut)

    def _compression(self, tokens: Sequence[int]) -> float:
        return compression_ratio(self._request.tokenizer.decode(tokens))

    def _forced(self, piece: _Piece, tokens: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """The log-probability of each token and of the end, and (heads, places, time) attention."""
        from harken.search.pruning import log_totals  # loads Numba

        request, before = self._request, piece.before_text
        inputs = np.array([[*before, *request.hub_ids[list(tokens)]]])
        cache = self._decoder.cache.select(np.array([piece.item]))
        logits, _, attention = self._decoder.predict(inputs, cache, len(before) - 1, attends=True)
        assert attention is not None
        logits = request.in_our_order(logits[0])
        logits[:, :OWN_TOKENS] = -np.inf
        chosen = logits[range(len(logits)), [*tokens, request.tokenizer.end_id]]
        own = attention[0, :, before.index(request.config.prompt[0]) :, : piece.frames]
        return chosen - log_totals(logits), np.exp(own - log_totals(own)[..., None])


def _is_doubted(verdict: _Verdict) -> bool:
    return verdict.is_cut or verdict.mean < LEAST_LOG_PROB


def _can_end_before(token: int, earlier: Sequence[int], tokenizer: Tokenizer) -> bool:
    """Not inside a word, nor inside a character's bytes."""
    last, following = tokenizer.decode(earlier[-4:])[-1:], tokenizer.spellings[token][:1]
    is_in_word = last.isalpha() and following.isalpha() and not is_unspaced(last)
    return not is_in_word and last != "\ufffd"
