"""Turning an encoded batch into transcripts, with a language model, graph and hotwords."""

import copy
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Self

import numpy as np

from harken.errors import ConfigError
from harken.models.description import ModelSpec
from harken.models.folder import find_model, load_spec
from harken.models.registry import find_language
from harken.recognizer.timing import timed_words
from harken.recognizer.transcript import Alternative, Transcript, Word
from harken.recognizer.tuned_weights import TunedWeights
from harken.search import DecodeOptions
from harken.search.alignment import TokenAlignment
from harken.search.fusion import SummedScorer
from harken.search.graph import DecodingGraph
from harken.search.graph_search import graph_search
from harken.search.hotwords import HotwordScorer
from harken.search.interfaces import DecodingContext, Encoded, Hypothesis, PieceInfo
from harken.search.scores import SegmentScores, compression_ratio
from harken.segment.pieces import PieceLimits
from harken.text.arpa import open_arpa
from harken.text.phrases import Hotwords, read_hotwords, usable
from harken.text.scripts import split_words

log = logging.getLogger(__name__)

_ALPHA, _BETA = 0.5, 1
_CONTEXT_OPTIONS = {"alpha", "beta", "task", "prompt", "previous_text"}  # they shape the context
_FORCED_OPTIONS = {"beam": 100, "max_active": 20_000, "lattice_beam": 0, "nbest": 1}
_MANY_FRAMES = 10**7


class Decoder:
    """A search with its resources, all of which are read and checked when it is made.

    Options that `chosen` leaves unset are as tuned for the language model, or else the model's.
    """

    def __init__(self, spec: ModelSpec, chosen: DecodeOptions | None, device: Any = None) -> None:
        options = chosen.over(spec.decode) if chosen else spec.decode
        method, self._search = spec.description.search(options)
        language = find_language(options.language, spec.description.language_codes)
        self.spec, self.options = spec, options.changed({"method": method, "language": language})
        self._graphs, self._lm = None, None
        if self._search is graph_search:
            self._graphs = spec.description.graphs(spec, options)
            self._with_words = functools.lru_cache(1)(self._graphs.with_words)
        elif options.nbest > 1 or options.lexicon:
            raise ConfigError(f"{method} takes no --nbest or --lexicon. Use --method graph_search.")
        elif options.lm:
            self._lm = _open_lm(Path(options.lm), spec, device)
        if self.has_lm and spec.folder and (tuned := TunedWeights(spec.folder).get(self.options)):
            explicit = chosen.model_dump(exclude_unset=True, exclude_none=True) if chosen else {}
            self.options = self.options.changed(
                {key: explicit.get(key, tuned[key]) for key in tuned}
            )
            if applied := [f"{key} {tuned[key]:g}" for key in tuned if key not in explicit]:
                log.info("As tuned: %s", ", ".join(applied))
        if chosen and not self.has_lm and (chosen.alpha or chosen.beta is not None):
            raise ConfigError("--alpha and --beta weigh a language model. Give one with --lm.")
        self._phrases = self._read_hotwords(options.hotwords) if options.hotwords else {}
        self.context = self._context_for(self.options)
        frames = spec.description.output_frames
        self.subsampling = round(_MANY_FRAMES / (frames(2 * _MANY_FRAMES) - frames(_MANY_FRAMES)))
        repeats = self.graph.repeats if self.graph else 1
        self.frame_seconds = self.subsampling // repeats * spec.features.frame_shift / 1000

    @property
    def piece_limits(self) -> PieceLimits:
        options, description = self.options, self.spec.description
        max_seconds = self.spec.features.max_seconds
        # An n-best list needs a single piece, so pauses must not cut the recording.
        usual_pause = description.pause_seconds if options.nbest == 1 else math.inf
        return PieceLimits(
            max_seconds=min(options.piece_seconds, max_seconds),
            max_uncut_seconds=min(2 * options.piece_seconds, max_seconds),
            may_overlap=description.has_word_times,
            pause=options.pause_seconds or usual_pause,
            noise=description.noise,
        )

    @property
    def gap_seconds(self) -> float | None:
        """The length of sound without any word that is decoded a second time, if any is."""
        return self.spec.description.gap_seconds(self.options) if self.options.guards else None

    @property
    def has_lm(self) -> bool:
        return bool(self._graphs or self._lm)

    @property
    def graph(self) -> DecodingGraph | None:
        return self.context.graph

    def can_say(self, phrase: str) -> bool:
        if not self._graphs:
            return self.spec.tokenizer.can_spell(phrase)
        known, can_add = self._graphs.graph.ids, self._graphs.can_add
        return all(word in known or can_add(word) for word in phrase.split())

    def _read_hotwords(self, hotwords: Hotwords) -> dict[str, float]:
        return read_hotwords(hotwords, self.can_say, self.options.hotword_weight)

    def forced(self, words: Sequence[str]) -> Self:
        """Return a graph decoder that can give only these words, and so finds their times."""
        assert self._graphs
        decoder = copy.copy(self)
        decoder.options = self.options.changed(_FORCED_OPTIONS)
        decoder.context = DecodingContext(graph=self._graphs.of_sentence(words))
        return decoder

    def changed(self, changes: Mapping[str, Any], hotwords: Hotwords | None = None) -> Self:
        """Return a copy with other options and extra hotwords. No file is read again."""
        decoder = copy.copy(self)
        options, codes = self.options.changed(changes), self.spec.description.language_codes
        decoder.options = options.changed({"language": find_language(options.language, codes)})
        if hotwords is not None or not _CONTEXT_OPTIONS.isdisjoint(changes):
            decoder.context = self._context_for(decoder.options, hotwords)
        return decoder

    def _context_for(
        self, options: DecodeOptions, hotwords: Hotwords | None = None
    ) -> DecodingContext:
        phrases = self._phrases | (self._read_hotwords(hotwords) if hotwords is not None else {})
        bonuses = {phrase: weight * len(split_words(phrase)) for phrase, weight in phrases.items()}
        favoured = [phrase for phrase in phrases if phrases[phrase] > 0]
        request = self.spec.description.request(self.spec, options, favoured)
        if self._graphs:
            words = {word for phrase in favoured for word in phrase.split()}
            new_words = tuple(sorted(words - self._graphs.graph.ids.keys()))
            graph = self._with_words(new_words) if new_words else self._graphs.graph
            by_ids = {
                tuple(graph.ids[word] for word in phrase.split()): bonus
                for phrase, bonus in bonuses.items()
                if graph.ids.keys() >= set(phrase.split())
            }
            return DecodingContext(graph=graph, phrases=by_ids)
        scorers = []
        if self._lm:
            scorers.append(lm := self._lm.weighted(*options.weights(_ALPHA, _BETA)))
            for phrase, bonus in bonuses.items():
                if bonus > 0:  # a hotword is no misspelling, even if the language model lacks it
                    bonuses[phrase] += lm.spelling_cost(phrase)
        if bonuses:
            scorers.append(HotwordScorer(bonuses, self.spec.tokenizer))
        scorer = SummedScorer(scorers) if len(scorers) > 1 else next(iter(scorers), None)
        return DecodingContext(scorer, request=request)

    def decode(
        self,
        encoded: Encoded,
        timed: Sequence[bool],
        pieces: Sequence[PieceInfo] = (),
        turn: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> list[Transcript]:
        """Search the batch. Utterances that are `timed`, and all of a graph's, get word times."""
        context = self.context._replace(pieces=pieces, turn=turn)
        hypotheses = self._search(encoded, self.options, context)
        if self.graph:
            return [self._graph_result(best) for best in hypotheses]
        has_times, finds_gaps = self.spec.description.has_word_times, bool(self.gap_seconds)
        return [
            self._detokenize(best, encoded, item, has_times and (timed[item] or finds_gaps))
            for item, best in enumerate(hypotheses)
        ]

    def known_language(self, detected: str | None = None) -> str | None:
        """Return the language that was detected, or was asked for, or is the model's only one."""
        codes = self.spec.description.language_codes
        return detected or self.options.language or (codes[0] if len(codes) == 1 else None)

    def spoken_form_language(self, detected: str | None = None) -> str:
        """Return the language in which to spell out numbers, which is English if none is known."""
        return self.known_language(detected) or "en"

    def empty_transcript(self) -> Transcript:
        """Return the transcript of a recording that is too short to give a frame."""
        words = () if self.spec.description.has_word_times else None
        return Transcript("", words, () if self.graph else None)

    def text_of(self, tokens: Sequence[int]) -> str:
        """Join token ids into text. A graph's tokens are word ids."""
        if self.graph:
            return " ".join(self.graph.words[id] for id in tokens)
        return self.spec.tokenizer.decode(tokens)

    def _seconds(self, frames: int) -> float:
        return round(int(frames) * self.frame_seconds, 4)

    def _detokenize(self, best: Hypothesis, encoded: Encoded, item: int, timed: bool) -> Transcript:
        tokens, text = best.tokens, self.text_of(best.tokens)
        if not text:
            return Transcript(text, () if timed else None)
        alignment = best.alignment or (encoded.align(item, tokens) if timed else None)
        scores = best.scores or _scores_of(text, alignment)
        words = None
        if timed:
            if not alignment:  # there are more tokens than frames, so they share those evenly
                edges = np.linspace(0, encoded.lengths[item], len(tokens) + 1)
                alignment = TokenAlignment(edges[:-1], edges[1:], np.zeros(len(tokens)), 0)
            words = timed_words(tokens, alignment, self.spec.tokenizer, self.frame_seconds)
        language = self.known_language(best.language)
        return Transcript(text, words, language=language, segment_scores=(scores,))

    def _graph_result(self, best: Hypothesis) -> Transcript:
        assert self.graph and best.alignment
        starts, ends, confidences, _ = best.alignment
        words = tuple(
            Word(self.graph.words[id], self._seconds(start), self._seconds(end), float(confidence))
            for id, start, end, confidence in zip(
                best.tokens, starts, ends, confidences, strict=True
            )
        )
        nbest = (Alternative(self.text_of(each.tokens), each.score) for each in best.alternatives)
        text = self.text_of(best.tokens)
        scores = (_scores_of(text, best.alignment),) if text else ()
        return Transcript(text, words, tuple(nbest), best.is_complete, segment_scores=scores)


def _scores_of(text: str, alignment: TokenAlignment | None) -> SegmentScores:
    mean = float(np.log(np.maximum(alignment.probabilities, 1e-9)).mean()) if alignment else None
    return SegmentScores(mean, None, compression_ratio(text), None)


def _open_lm(path: Path, spec: ModelSpec, device: Any) -> Any:
    """Open a language model as a `TextScorer` that also has `weighted` and `spelling_cost`."""
    if path.is_dir():
        lm = load_spec(find_model(path))
        return lm.description.text_scorer(lm, spec.tokenizer, device)
    from harken.search.ngram_scorer import NgramScorer  # loads Numba

    model = open_arpa(path).recased(spec.tokenizer.can_spell)
    words = usable(model.vocabulary, spec.tokenizer.can_spell, str(path))
    return NgramScorer(model, spec.tokenizer, words)
