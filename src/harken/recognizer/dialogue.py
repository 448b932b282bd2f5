"""Giving each word of a transcript its speaker."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from harken.errors import DataError
from harken.recognizer.transcript import Segment, Transcript, Turn, Word
from harken.segment.echo import Levels
from harken.segment.speakers import find_voices, likeliest_speakers, windows_of
from harken.segment.timeline import Span
from harken.text.scripts import ends_clause, ends_sentence, join_words

# In cosines times seconds: of a change of speaker inside a segment, by what comes before it.
_CHANGE_COST, _CLAUSE_COST, _SENTENCE_COST = 0.2, 0.1, 0.03
_PAUSE_SECONDS, _BLUR_SECONDS = 0.25, 0.25

Part = tuple[Turn, Sequence[Word]]


def by_channels(channels: Sequence[Transcript], levels: Levels) -> Transcript:
    """One dialogue from the transcripts of a recording's channels, without their echoes."""
    spoken = [list(_segments(each)) for each in channels]
    spans = [[Span(*word[1:3]) for _, words in own for word in words] for own in spoken]
    parts: list[Part] = []
    for number, (own, echoes) in enumerate(zip(spoken, levels.echoes(spans), strict=True)):
        for segment, words in own:
            is_echo, echoes = np.split(echoes, [len(words)])
            # One word alone is not trusted, whether it seems an echo or not.
            scores = np.stack([~is_echo, is_echo], 1).astype(float)
            path = likeliest_speakers(scores, [5 * cost for cost in _change_costs(words)])
            parts += _turns(segment, words, [None if each else number for each in path])
    whole = replace(channels[0], is_complete=all(each.is_complete for each in channels))
    return _dialogue(whole, parts)


def by_voices(
    transcript: Transcript, embed: Callable[[list[Span]], np.ndarray], count: int | None
) -> Transcript:
    """`embed` gives (windows, size) of the recording. Speakers are numbered as they first speak."""
    if not (spoken := list(_segments(transcript))):
        return _dialogue(transcript, [])
    by_segment = [windows_of(Span(segment.start, segment.end)) for segment, _ in spoken]
    windows = list(itertools.chain(*by_segment))
    most = min(len(windows), sum(len(words) for _, words in spoken))
    embeddings = embed(windows)
    cosines = embeddings @ find_voices(embeddings, windows, count and min(count, most)).T
    numbers: dict[int, int] = {}
    parts: list[Part] = []
    for (segment, words), own in zip(spoken, by_segment, strict=True):
        scores, cosines = np.split(cosines, [len(own)])
        path = likeliest_speakers(_word_scores(words, own, scores), _change_costs(words))
        parts += _turns(segment, words, [numbers.setdefault(each, len(numbers)) for each in path])
    if count and count > len(parts):
        raise DataError(
            f"{count} speakers were asked for, but it has only {len(parts)} "
            f"turn{'s' * (len(parts) > 1)} of speech. Give a lower number, or --speakers auto."
        )
    return _dialogue(transcript, parts)


def _segments(transcript: Transcript) -> Iterator[tuple[Segment, Sequence[Word]]]:
    """Each with its words. Where those have no times, a segment is one word."""
    words = transcript.words or [Word(*each, 1) for each in transcript.segments]
    starts = [word.start for word in words]
    firsts = [bisect.bisect_left(starts, each.start) for each in transcript.segments[1:]]
    edges = itertools.pairwise([0, *firsts, len(words)])
    for segment, (first, last) in zip(transcript.segments, edges, strict=False):
        if first < last:
            yield segment, words[first:last]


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


def _turns(
    segment: Segment, words: Sequence[Word], speakers: Sequence[int | None]
) -> Iterator[Part]:
    """Words without a speaker are left out."""
    for speaker, run in itertools.groupby(range(len(words)), speakers.__getitem__):
        places = list(run)
        own = words[places[0] : places[-1] + 1]
        start = own[0].start if places[0] else segment.start
        end = own[-1].end if places[-1] < len(words) - 1 else segment.end
        if speaker is not None:
            yield Turn(f"Speaker {speaker + 1}", start, end, join_words(w.text for w in own)), own


def _dialogue(whole: Transcript, parts: list[Part]) -> Transcript:
    turns = sorted((turn for turn, _ in parts), key=lambda turn: turn.start)
    said = sorted(
        ((word, turn.speaker) for turn, words in parts for word in words),
        key=lambda pair: pair[0].start,
    )
    has_times = whole.words is not None
    return replace(
        whole,
        text=join_words(turn.text for turn in turns),
        words=tuple(word for word, _ in said) if has_times else None,
        word_speakers=tuple(speaker for _, speaker in said) if has_times else None,
        segments=tuple(Segment(turn.text, turn.start, turn.end) for turn in turns),
        turns=tuple(turns),
        alternatives=None,
    )
