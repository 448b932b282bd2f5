"""Assigning a speaker to each word of a transcript."""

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
from harken.segment.speakers import cluster_speakers, likeliest_speakers, windows_of
from harken.segment.timeline import Span
from harken.text.scripts import ends_clause, ends_sentence, join_words

# What a change of speaker costs mid-clause, after a clause and after a sentence, in cosine-seconds.
_CHANGE_COST, _CLAUSE_COST, _SENTENCE_COST = 0.2, 0.1, 0.03
_PAUSE_SECONDS, _BLUR_SECONDS = 0.25, 0.25


class Part(NamedTuple):
    turn: Turn
    words: Sequence[Word]
    scores: SegmentScores


def by_channels(channels: Sequence[Transcript], levels: Levels) -> Transcript:
    """Merge the transcripts of a recording's channels into one dialogue, without echoes."""
    by_channel = [list(_segments(transcript)) for transcript in channels]
    spans = [[Span(*word[1:3]) for part in each for word in part.words] for each in by_channel]
    parts: list[Part] = []
    for channel, echoes in enumerate(levels.echoes(spans)):
        for part in by_channel[channel]:
            is_echo, echoes = np.split(echoes, [len(part.words)])
            # The verdicts are smoothed, since one on a single word is unreliable.
            scores = np.stack([~is_echo, is_echo], 1).astype(float)
            path = likeliest_speakers(scores, [5 * cost for cost in _change_costs(part.words)])
            parts += _turns(part, [None if echoed else channel for echoed in path])
    is_complete = all(transcript.is_complete for transcript in channels)
    whole = replace(channels[0], is_complete=is_complete, language=commonest_language(channels))
    return _dialogue(whole, parts)


def by_voices(
    transcript: Transcript, embed: Callable[[list[Span]], np.ndarray], count: int | None
) -> Transcript:
    """Number the speakers as they first speak. `embed` gives (windows, size) embeddings."""
    if not (segments := list(_segments(transcript))):
        return _dialogue(transcript, [])
    by_segment = [windows_of(Span(part.turn.start, part.turn.end)) for part in segments]
    windows = list(itertools.chain(*by_segment))
    max_count = min(len(windows), sum(len(part.words) for part in segments))
    embeddings = embed(windows)
    cosines = embeddings @ cluster_speakers(embeddings, windows, count and min(count, max_count)).T
    numbers: dict[int, int] = {}
    parts: list[Part] = []
    for part, spans in zip(segments, by_segment, strict=True):
        scores, cosines = np.split(cosines, [len(spans)])
        path = likeliest_speakers(
            _word_scores(part.words, spans, scores), _change_costs(part.words)
        )
        parts += _turns(part, [numbers.setdefault(voice, len(numbers)) for voice in path])
    if count and count > len(parts):
        raise DataError(
            f"{count} speakers were asked for, but it has only {len(parts)} "
            f"turn{'s' * (len(parts) > 1)} of speech. Give a lower number, or --speakers auto."
        )
    return _dialogue(transcript, parts)


def _segments(transcript: Transcript) -> Iterator[Part]:
    """Yield the segments without speakers. Without word times, each counts as one word."""
    words = transcript.words or [Word(*each, 1) for each in transcript.segments]
    starts = [word.start for word in words]
    firsts = [bisect.bisect_left(starts, each.start) for each in transcript.segments[1:]]
    edges = itertools.pairwise([0, *firsts, len(words)])
    scored = zip(transcript.segments, transcript.segment_scores, strict=True)
    for ((text, start, end), scores), (first, last) in zip(scored, edges, strict=False):
        if first < last:
            yield Part(Turn("", start, end, text), words[first:last], scores)


def _word_scores(words: Sequence[Word], windows: list[Span], cosines: np.ndarray) -> np.ndarray:
    """Turn (windows, speakers) cosines into (words, speakers) scores, by nearness and length."""
    times = np.array([word[1:3] for word in words])
    distances = np.abs(times.mean(1)[:, None] - np.mean(windows, 1))
    weights = np.exp(-(distances - distances.min(1, keepdims=True)) / _BLUR_SECONDS)
    lengths = np.maximum(np.diff(times), _BLUR_SECONDS)
    return np.asarray(lengths * (weights @ cosines) / weights.sum(1, keepdims=True))


def _change_costs(words: Sequence[Word]) -> list[float]:
    def cost(word: Word, after: Word) -> float:
        if ends_sentence(word.text):
            return _SENTENCE_COST
        is_break = ends_clause(word.text) or after.start - word.end >= _PAUSE_SECONDS
        return _CLAUSE_COST if is_break else _CHANGE_COST

    return [cost(word, after) for word, after in itertools.pairwise(words)]


def _turns(part: Part, speakers: Sequence[int | None]) -> Iterator[Part]:
    """Split a segment at each change of speaker, and leave out the words without one."""
    for speaker, run in itertools.groupby(range(len(part.words)), speakers.__getitem__):
        indices = list(run)
        words = part.words[indices[0] : indices[-1] + 1]
        start = words[0].start if indices[0] else part.turn.start
        end = words[-1].end if indices[-1] < len(part.words) - 1 else part.turn.end
        if speaker is not None:
            text = join_words(word.text for word in words)
            yield Part(Turn(f"Speaker {speaker + 1}", start, end, text), words, part.scores)


def _dialogue(whole: Transcript, parts: list[Part]) -> Transcript:
    parts = sorted(parts, key=lambda part: part.turn.start)
    turns = [part.turn for part in parts]
    labelled = [(word, part.turn.speaker) for part in parts for word in part.words]
    labelled.sort(key=lambda pair: pair[0].start)
    has_times = whole.words is not None
    return replace(
        whole,
        text=join_words(turn.text for turn in turns),
        words=tuple(word for word, _ in labelled) if has_times else None,
        word_speakers=tuple(speaker for _, speaker in labelled) if has_times else None,
        segments=tuple(Segment(turn.text, turn.start, turn.end) for turn in turns),
        segment_scores=tuple(part.scores for part in parts),
        turns=tuple(turns),
        alternatives=None,
    )
