"""Mapping times among the kept samples, which lack the long pauses, back to the recording."""

from collections.abc import Sequence
from dataclasses import replace

from harken.recognizer.transcript import Segment, Transcript, Word
from harken.segment.pauses import Piece
from harken.segment.timeline import Span, Timeline
from harken.text.scripts import ends_sentence, join_words

_MIN_WORD_SECONDS, _SEGMENT_PAUSE_SECONDS = 0.02, 0.3
_BIAS_SECONDS, _MAX_MOVE_SECONDS, _MOVED_WORD_SECONDS = 0.15, 0.35, 0.08
_LONG_SECONDS = 0.5  # an overlap with speech that no error in a model's times could explain


def recording_time(piece: Piece, time: float) -> float:
    return piece.timeline.in_recording(time) if piece.timeline else time


def in_recording(transcript: Transcript, timeline: Timeline | None) -> Transcript:
    """Convert a transcript's times to the recording's, and move each word into detected speech.

    If the words have times, a segment then ends at each longer pause.
    """
    if not timeline:
        return transcript
    transcript = replace(transcript, duration=None)
    if not transcript.segments:
        return transcript
    first, last = transcript.segments[0].start, transcript.segments[-1].end
    piece = Span(timeline.in_recording(first), timeline.in_recording(last))
    if not transcript.words:
        speech = timeline.speech_within(*piece) or [piece]
        start, end = _clamp(Span(speech[0].start, speech[-1].end), piece)
        return replace(transcript, segments=(Segment(transcript.text, start, end),))
    pairs = zip(transcript.words, (None, *transcript.words), strict=False)
    spans, stretches = zip(*(_snap_to_speech(*pair, timeline) for pair in pairs), strict=True)
    words = [
        word._replace(start=start, end=end)
        for word, (start, end) in zip(
            transcript.words, _without_overlaps(spans, piece), strict=True
        )
    ]
    segments = _segments(words, [_clamp(each, piece) for each in stretches])
    scores = transcript.segment_scores * len(segments)
    return replace(transcript, words=tuple(words), segments=segments, segment_scores=scores)


def _clamp(span: Span, limits: Span) -> Span:
    return Span(*(round(min(max(time, limits.start), limits.end), 4) for time in span))


def _snap_to_speech(word: Word, before: Word | None, timeline: Timeline) -> tuple[Span, Span]:
    """Return a word's times and its stretch of speech. Models are often a little early or late."""
    # In a pause, a sentence's first word leans to the later speech, and its last to the earlier.
    is_first, is_last = before is None or ends_sentence(before.text), ends_sentence(word.text)
    bias = _BIAS_SECONDS * (is_first - is_last)

    def overlap(speech: Span) -> float:
        start, end = map(timeline.in_kept, speech)
        return min(end, word.end + bias) - max(start, word.start + bias)

    nearby = timeline.speech_around(Span(word.start, word.end))
    covered = [speech for speech in nearby if overlap(speech) > _LONG_SECONDS]
    if len(covered) > 1:  # the word spans pauses, as a telephone number may
        stretch = Span(covered[0].start, covered[-1].end)
        return _clamp(Span(*map(timeline.in_recording, word[1:3])), stretch), stretch
    stretch = max(nearby, key=overlap)
    shift = stretch.start - timeline.in_kept(stretch.start)
    start, end = word.start + shift, word.end + shift
    if max(stretch.start - end, start - stretch.end) > _MAX_MOVE_SECONDS:  # undetected speech
        start = timeline.in_recording(word.start)
        span = Span(start, start + word.end - word.start)
        return span, span
    min_length = min(end - start, _MOVED_WORD_SECONDS)
    span = Span(min(start, stretch.end - min_length), max(end, stretch.start + min_length))
    return _clamp(span, stretch), stretch


def _without_overlaps(spans: Sequence[Span], limits: Span) -> list[Span]:
    """Move the spans as little as it takes for each to have a length and for none to overlap."""
    min_length = min(_MIN_WORD_SECONDS, (limits.end - limits.start) / len(spans))
    moved, reached = [], limits.start
    for remaining, (start, end) in zip(range(len(spans), 0, -1), spans, strict=True):
        start = min(max(start, reached), limits.end - remaining * min_length)
        reached = min(max(end, start + min_length), limits.end - (remaining - 1) * min_length)
        moved.append(Span(round(start, 4), round(reached, 4)))
    return moved


def _segments(words: Sequence[Word], stretches: Sequence[Span]) -> tuple[Segment, ...]:
    segments: list[tuple[list[str], Span]] = []
    for word, stretch in zip(words, stretches, strict=True):
        start, end = min(stretch.start, word.start), max(stretch.end, word.end)
        if segments and start - segments[-1][1].end < _SEGMENT_PAUSE_SECONDS:
            texts, span = segments.pop()
            segments.append(([*texts, word.text], Span(span.start, max(end, span.end))))
        else:  # a breath or a click before the first word is left out
            start = max(start, round(word.start - _BIAS_SECONDS, 4))
            segments.append(([word.text], Span(start, end)))
    return tuple(Segment(join_words(texts), *span) for texts, span in segments)
