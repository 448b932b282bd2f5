"""From an encoded batch to transcripts: a search, with its language model, graph and hotwords."""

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
from harken.search.fusion import Summed
from harken.search.graph import DecodingGraph
from harken.search.graph_search import graph_search
from harken.search.hotwords import HotwordScorer
from harken.search.interfaces import DecodingContext, Encoded, Hypothesis, PieceFacts
from harken.search.scores import SegmentScores, compression_ratio
from harken.segment.pieces import PieceLimits
from harken.text.arpa import open_arpa
from harken.text.phrases import Hotwords, read_hotwords, usable
from harken.text.scripts import split_words

log = logging.getLogger(__name__)

_ALPHA, _BETA = 0.5, 1
_IN_THE_CONTEXT = {"alpha", "beta", "task", "prompt", "previous_text"}
_WHEN_FORCED = {"beam": 100, "max_active": 20_000, "lattice_beam": 0, "nbest": 1}
_LONG = 10**7  # frames


class Decoder:
    """All that it needs is read and checked when it is made.

    Args:
        given: what they leave out is as tuned for this language model, or else as the model says.
    """

    def __init__(self, spec: ModelSpec, given: DecodeOptions | None, device: Any = None) -> None:
        options = given.over(spec.decode) if given else spec.decode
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
            asked = given.model_dump(exclude_unset=True, exclude_none=True) if given else {}
            self.options = self.options.changed({key: asked.get(key, tuned[key]) for key in tuned})
            if taken := [f"{key} {tuned[key]:g}" for key in tuned if key not in asked]:
                log.info("As tuned: %s", ", ".join(taken))
        if given and not self.has_lm and (given.alpha or given.beta is not None):
            raise ConfigError("--alpha and --beta weigh a language model. Give one with --lm.")
        self._phrases = self._read(options.hotwords) if options.hotwords else {}
        self.context = self._context_for(self.options)
        frames = spec.description.output_frames
        self.subsampling = round(_LONG / (frames(2 * _LONG) - frames(_LONG)))
        repeats = self.graph.repeats if self.graph else 1
        self.frame_seconds = self.subsampling // repeats * spec.features.frame_shift / 1000

    @property
    def piece_limits(self) -> PieceLimits:
        options, description = self.options, self.spec.description
        most = self.spec.features.most_seconds
        # Readings are listed for one piece alone.
        usual_pause = description.pause_seconds if options.nbest == 1 else math.inf
        return PieceLimits(
            longest=min(options.piece_seconds, most),
            whole=min(2 * options.piece_seconds, most),
            may_overlap=description.has_word_times,
            pause=options.pause_seconds or usual_pause,
            noise=description.noise,
        )

    @property
    def gap_seconds(self) -> float | None:
        """Sound that has no words for so long is decoded again."""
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

    def _read(self, hotwords: Hotwords) -> dict[str, float]:
        return read_hotwords(hotwords, self.can_say, self.options.hotword_weight)

    def forced(self, words: Sequence[str]) -> Self:
        """For a graph: it can give only these words, and so finds their times."""
        assert self._graphs
        other = copy.copy(self)
        other.options = self.options.changed(_WHEN_FORCED)
        other.context = DecodingContext(graph=self._graphs.of_sentence(words))
        return other

    def changed(self, changes: Mapping[str, Any], hotwords: Hotwords | None = None) -> Self:
        """With these options, and with these hotwords besides its own. Nothing is read again."""
        other = copy.copy(self)
        options, codes = self.options.changed(changes), self.spec.description.language_codes
        other.options = options.changed({"language": find_language(options.language, codes)})
        if hotwords is not None or not _IN_THE_CONTEXT.isdisjoint(changes):
            other.context = self._context_for(other.options, hotwords)
        return other

    def _context_for(
        self, options: DecodeOptions, hotwords: Hotwords | None = None
    ) -> DecodingContext:
        phrases = self._phrases | (self._read(hotwords) if hotwords is not None else {})
        bonuses = {phrase: weight * len(split_words(phrase)) for phrase, weight in phrases.items()}
        favoured = [phrase for phrase in phrases if phrases[phrase] > 0]
        request = self.spec.description.request(self.spec, options, favoured)
        if self._graphs:
            known = self._graphs.graph.ids
            new = tuple(
                sorted({word for phrase in favoured for word in phrase.split()} - known.keys())
            )
            graph = self._with_words(new) if new else self._graphs.graph
            by_ids = {
                tuple(graph.ids[word] for word in phrase.split()): bonus
                for phrase, bonus in bonuses.items()
                if graph.ids.keys() >= set(phrase.split())
            }
            return DecodingContext(graph=graph, phrases=by_ids)
        scorers = []
        if self._lm:
            scorers.append(lm := self._lm.weighted(*options.weights(_ALPHA, _BETA)))
            # A listed word is no misspelling, even if the language model lacks it.
            bonuses = {
                key: bonus + lm.spelling_cost(key) * (bonus > 0) for key, bonus in bonuses.items()
            }
        if bonuses:
            scorers.append(HotwordScorer(bonuses, self.spec.tokenizer))
        text = Summed(scorers) if len(scorers) > 1 else next(iter(scorers), None)
        return DecodingContext(text, request=request)

    def decode(
        self,
        encoded: Encoded,
        timed: Sequence[bool],
        pieces: Sequence[PieceFacts] = (),
        turn: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> list[Transcript]:
        """Each utterance's words get their times if it is `timed`. A graph's always do."""
        has_times = self.spec.description.has_word_times
        context = self.context._replace(pieces=pieces, turn=turn)
        return [
            self._read_path(best)
            if self.graph
            else self._spell(
                best, encoded, item, has_times and (timed[item] or bool(self.gap_seconds))
            )
            for item, best in enumerate(self._search(encoded, self.options, context))
        ]

    def language_of(self, said: Transcript | None = None) -> str:
        """In which numbers are spelt out. A model that cannot tell is taken to be English."""
        codes = self.spec.description.language_codes
        told = (said and said.language) or self.options.language
        return told or (codes[0] if len(codes) == 1 else "en")

    def nothing(self) -> Transcript:
        """For a recording that is too short to give a frame."""
        words = () if self.spec.description.has_word_times else None
        return Transcript("", words, () if self.graph else None)

    def text_of(self, tokens: Sequence[int]) -> str:
        """A graph's tokens are its words."""
        if self.graph:
            return " ".join(self.graph.words[id] for id in tokens)
        return self.spec.tokenizer.decode(tokens)

    def _seconds(self, frames: int) -> float:
        return round(frames * self.frame_seconds, 4)

    def _spell(self, best: Hypothesis, encoded: Encoded, item: int, timed: bool) -> Transcript:
        tokens, text = best.tokens, self.text_of(best.tokens)
        if not text:
            return Transcript(text, () if timed else None)
        found, words = best.alignment or (encoded.align(item, tokens) if timed else None), None
        scores = best.scores or _scores_of(text, found)
        if timed:
            edges = np.linspace(0, encoded.lengths[item], len(tokens) + 1)
            # Where there are more tokens than frames, those are shared out.
            found = found or TokenAlignment(edges[:-1], edges[1:], np.zeros(len(tokens)), 0)
            words = timed_words(tokens, found, self.spec.tokenizer, self.frame_seconds)
        return Transcript(text, words, language=self._language(best), segment_scores=(scores,))

    def _language(self, best: Hypothesis) -> str | None:
        codes = self.spec.description.language_codes
        return best.language or self.options.language or (codes[0] if len(codes) == 1 else None)

    def _read_path(self, best: Hypothesis) -> Transcript:
        assert self.graph and best.alignment
        names, (starts, ends, confidences, _) = self.graph.words, best.alignment
        words = tuple(
            Word(names[id], self._seconds(int(start)), self._seconds(int(end)), float(confidence))
            for id, start, end, confidence in zip(
                best.tokens, starts, ends, confidences, strict=True
            )
        )
        ranking = (Alternative(self.text_of(each.tokens), each.score) for each in best.alternatives)
        text = self.text_of(best.tokens)
        scores = (_scores_of(text, best.alignment),) if text else ()
        return Transcript(text, words, tuple(ranking), best.is_complete, segment_scores=scores)


def _scores_of(text: str, found: TokenAlignment | None) -> SegmentScores:
    mean = float(np.log(np.maximum(found.probabilities, 1e-9)).mean()) if found else None
    return SegmentScores(mean, None, compression_ratio(text), None)


def _open_lm(path: Path, spec: ModelSpec, device: Any) -> Any:
    """A `TextScorer` that also has `weighted` and `spelling_cost`."""
    if path.is_dir():
        lm = load_spec(find_model(path))
        return lm.description.text_scorer(lm, spec.tokenizer, device)
    from harken.search.ngram_scorer import NgramScorer  # loads Numba

    model = open_arpa(path).recased(spec.tokenizer.can_spell)
    words = usable(model.real_words, spec.tokenizer.can_spell, str(path))
    return NgramScorer(model, spec.tokenizer, words)
