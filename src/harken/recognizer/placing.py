"""Putting a transcript of kept samples back on its recording's timeline."""

from collections.abc import Sequence
from dataclasses import replace

from harken.recognizer.transcript import Segment, Transcript, Word
from harken.segment.timeline import Span, Timeline
from harken.text.scripts import ends_sentence, join_words

_SHORTEST_WORD_SECONDS, _SEGMENT_PAUSE_SECONDS = 0.02, 0.3
_LEAN_SECONDS, _FARTHEST_SECONDS, _MOVED_WORD_SECONDS = 0.15, 0.35, 0.08
_LONG_SECONDS = 0.5  # of speech: more than a model's times are ever out by


def in_recording(transcript: Transcript, timeline: Timeline | None) -> Transcript:
    """From the times of the kept samples to the recording's own, with each word inside its speech.

    A segment then ends at each longer pause, if the words have times.
    """
    if not timeline:
        return transcript
    if not transcript.segments:
        return replace(transcript, duration=None)
    first, last = transcript.segments[0].start, transcript.segments[-1].end
    piece = Span(timeline.in_recording(first), timeline.in_recording(last))
    if not transcript.words:
        speech = timeline.speech_within(*piece) or [piece]
        start, end = _inside(Span(speech[0].start, speech[-1].end), piece)
        return replace(transcript, segments=(Segment(transcript.text, start, end),), duration=None)
    pairs = zip(transcript.words, (None, *transcript.words), strict=False)
    spans, stretches = zip(*(_place(*pair, timeline) for pair in pairs), strict=True)
    words = [
        word._replace(start=start, end=end)
        for word, (start, end) in zip(transcript.words, _in_order(spans, piece), strict=True)
    ]
    segments = _segments(words, [_inside(each, piece) for each in stretches])
    scores = transcript.segment_scores * len(segments)
    return replace(
        transcript, words=tuple(words), segments=segments, segment_scores=scores, duration=None
    )


def _inside(span: Span, limits: Span) -> Span:
    return Span(*(round(min(max(time, limits.start), limits.end), 4) for time in span))


def _place(word: Word, before: Word | None, timeline: Timeline) -> tuple[Span, Span]:
    """Its times, and its stretch of speech. A model's times are often a little early or late."""
    # In a pause, the first word of a sentence belongs to what follows, and the last one does not.
    is_first, is_last = before is None or ends_sentence(before.text), ends_sentence(word.text)
    lean = _LEAN_SECONDS * (is_first - is_last)

    def overlap(speech: Span) -> float:
        start, end = map(timeline.in_kept, speech)
        return min(end, word.end + lean) - max(start, word.start + lean)

    near = timeline.speech_around(Span(word.start, word.end))
    if len(several := [each for each in near if overlap(each) > _LONG_SECONDS]) > 1:
        own = Span(several[0].start, several[-1].end)  # as a telephone number may be
        return _inside(Span(*map(timeline.in_recording, word[1:3])), own), own
    own = max(near, key=overlap)
    shift = own.start - timeline.in_kept(own.start)
    start, end = word.start + shift, word.end + shift
    if max(own.start - end, start - own.end) > _FARTHEST_SECONDS:  # the detector has missed it
        start = timeline.in_recording(word.start)
        return (span := Span(start, start + word.end - word.start)), span
    least = min(end - start, _MOVED_WORD_SECONDS)
    return _inside(Span(min(start, own.end - least), max(end, own.start + least)), own), own


def _in_order(spans: Sequence[Span], limits: Span) -> list[Span]:
    """Moved as little as it takes for each to have a length, and for none to overlap."""
    least = min(_SHORTEST_WORD_SECONDS, (limits.end - limits.start) / len(spans))
    moved, reached = [], limits.start
    for left, (start, end) in zip(range(len(spans), 0, -1), spans, strict=True):
        start = min(max(start, reached), limits.end - left * least)
        reached = min(max(end, start + least), limits.end - (left - 1) * least)
        moved.append(Span(round(start, 4), round(reached, 4)))
    return moved


def _segments(words: Sequence[Word], stretches: Sequence[Span]) -> tuple[Segment, ...]:
    runs: list[tuple[list[str], Span]] = []
    for word, stretch in zip(words, stretches, strict=True):
        texts, start, end = list[str](), min(stretch.start, word.start), max(stretch.end, word.end)
        if runs and start - runs[-1][1].end < _SEGMENT_PAUSE_SECONDS:
            texts, (start, reached) = runs.pop()
            end = max(end, reached)
        else:  # a breath or a click before it is no part of it
            start = max(start, round(word.start - _LEAN_SECONDS, 4))
        runs.append(([*texts, word.text], Span(start, end)))
    return tuple(Segment(join_words(texts), *span) for texts, span in runs)
