"""Giving each word of a transcript its speaker."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harken.errors import DataError
from harken.recognizer.transcript import Segment, Transcript, Turn, Word, commonest_language
from harken.search.scores import SegmentScores
from harken.segment.echo import Levels
from harken.segment.speakers import find_voices, likeliest_speakers, windows_of
from harken.segment.timeline import Span
from harken.text.scripts import ends_clause, ends_sentence, join_words

# In cosines times seconds: of a change of speaker inside a segment, by what comes before it.
_CHANGE_COST, _CLAUSE_COST, _SENTENCE_COST = 0.2, 0.1, 0.03
_PAUSE_SECONDS, _BLUR_SECONDS = 0.25, 0.25


class Part(NamedTuple):
    turn: Turn
    words: Sequence[Word]
    scores: SegmentScores


def by_channels(channels: Sequence[Transcript], levels: Levels) -> Transcript:
    """One dialogue from the transcripts of a recording's channels, without their echoes."""
    spoken = [list(_segments(each)) for each in channels]
    spans = [[Span(*word[1:3]) for part in own for word in part.words] for own in spoken]
    parts: list[Part] = []
    for number, (own, echoes) in enumerate(zip(spoken, levels.echoes(spans), strict=True)):
        for part in own:
            is_echo, echoes = np.split(echoes, [len(part.words)])
            # One word alone is not trusted, whether it seems an echo or not.
            scores = np.stack([~is_echo, is_echo], 1).astype(float)
            path = likeliest_speakers(scores, [5 * cost for cost in _change_costs(part.words)])
            parts += _turns(part, [None if each else number for each in path])
    is_complete = all(each.is_complete for each in channels)
    whole = replace(channels[0], is_complete=is_complete, language=commonest_language(channels))
    return _dialogue(whole, parts)


def by_voices(
    transcript: Transcript, embed: Callable[[list[Span]], np.ndarray], count: int | None
) -> Transcript:
    """`embed` gives (windows, size) of the recording. Speakers are numbered as they first speak."""
    if not (spoken := list(_segments(transcript))):
        return _dialogue(transcript, [])
    by_segment = [windows_of(Span(part.turn.start, part.turn.end)) for part in spoken]
    windows = list(itertools.chain(*by_segment))
    most = min(len(windows), sum(len(part.words) for part in spoken))
    embeddings = embed(windows)
    cosines = embeddings @ find_voices(embeddings, windows, count and min(count, most)).T
    numbers: dict[int, int] = {}
    parts: list[Part] = []
    for part, own in zip(spoken, by_segment, strict=True):
        scores, cosines = np.split(cosines, [len(own)])
        path = likeliest_speakers(_word_scores(part.words, own, scores), _change_costs(part.words))
        parts += _turns(part, [numbers.setdefault(each, len(numbers)) for each in path])
    if count and count > len(parts):
        raise DataError(
            f"{count} speakers were asked for, but it has only {len(parts)} "
            f"turn{'s' * (len(parts) > 1)} of speech. Give a lower number, or --speakers auto."
        )
    return _dialogue(transcript, parts)


def _segments(transcript: Transcript) -> Iterator[Part]:
    """As yet without speakers. Where those have no times, a segment is one word."""
    words = transcript.words or [Word(*each, 1) for each in transcript.segments]
    starts = [word.start for word in words]
    firsts = [bisect.bisect_left(starts, each.start) for each in transcript.segments[1:]]
    edges = itertools.pairwise([0, *firsts, len(words)])
    scored = zip(transcript.segments, transcript.segment_scores, strict=True)
    for ((text, start, end), scores), (first, last) in zip(scored, edges, strict=False):
        if first < last:
            yield Part(Turn("", start, end, text), words[first:last], scores)


def _word_scores(words: Sequence[Word], windows: list[Span], cosines: np.ndarray) -> np.ndarray:
    """(windows, speakers) to (words, speakers): mostly by the nearest window, times the length."""
    times = np.array([word[1:3] for word in words])
    distances = np.abs(times.mean(1)[:, None] - np.mean(windows, 1))
    weights = np.exp(-(distances - distances.min(1, keepdims=True)) / _BLUR_SECONDS)
    lengths = np.maximum(np.diff(times), _BLUR_SECONDS)
    return np.asarray(lengths * (weights @ cosines) / weights.sum(1, keepdims=True))


def _change_costs(words: Sequence[Word]) -> list[float]:
    return [
        _SENTENCE_COST
        if ends_sentence(word.text)
        else _CLAUSE_COST
        if ends_clause(word.text) or after.start - word.end >= _PAUSE_SECONDS
        else _CHANGE_COST
        for word, after in itertools.pairwise(words)
    ]


def _turns(part: Part, speakers: Sequence[int | None]) -> Iterator[Part]:
    """Words without a speaker are left out."""
    whole, words, scores = part
    for speaker, run in itertools.groupby(range(len(words)), speakers.__getitem__):
        places = list(run)
        own = words[places[0] : places[-1] + 1]
        start = own[0].start if places[0] else whole.start
        end = own[-1].end if places[-1] < len(words) - 1 else whole.end
        if speaker is not None:
            text = join_words(word.text for word in own)
            yield Part(Turn(f"Speaker {speaker + 1}", start, end, text), own, scores)


def _dialogue(whole: Transcript, parts: list[Part]) -> Transcript:
    parts = sorted(parts, key=lambda part: part.turn.start)
    turns = [part.turn for part in parts]
    said = sorted(
        ((word, turn.speaker) for turn, words, _ in parts for word in words),
        key=lambda pair: pair[0].start,
    )
    has_times = whole.words is not None
    return replace(
        whole,
        text=join_words(turn.text for turn in turns),
        words=tuple(word for word, _ in said) if has_times else None,
        word_speakers=tuple(speaker for _, speaker in said) if has_times else None,
        segments=tuple(Segment(turn.text, turn.start, turn.end) for turn in turns),
        segment_scores=tuple(part.scores for part in parts),
        turns=tuple(turns),
        alternatives=None,
    )
