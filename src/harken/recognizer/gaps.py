"""Finding speech that a model has skipped, so that it can be decoded again on its own."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from harken.recognizer.transcript import Transcript, Word, shifted
from harken.search.scores import MAX_NO_SPEECH, MIN_LOG_PROB, compression_ratio
from harken.text.scripts import join_words

_BLUR_SECONDS = 0.25  # a word's sound may reach this far past its times
_MIN_SOUND_SECONDS = 0.2
_FLOOR_PERCENTILE = 10


def gaps_between(
    words: Sequence[Word], features: np.ndarray, frame_seconds: float, min_seconds: float
) -> Iterator[range]:
    """Yield the ranges of the (frames, bins) log-mel features that have sound but no word.

    `min_seconds` includes the pauses on both sides, of which a gap at a piece's edge has only one.
    """
    levels, blur = features.mean(1), round(_BLUR_SECONDS / frame_seconds)
    spans = [
        (min(round(word.start / frame_seconds), len(levels) - 1), round(word.end / frame_seconds))
        for word in words
    ]
    speech_level = np.median(np.concatenate([levels[first : last + 1] for first, last in spans]))
    is_sound = levels > (speech_level + np.percentile(levels, _FLOOR_PERCENTILE)) / 2
    edges = [-blur, *itertools.chain(*spans), len(levels) + blur]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        sound = is_sound[start + blur : max(0, end - blur)].sum() * frame_seconds
        if (end - start) * frame_seconds >= min_seconds and sound >= _MIN_SOUND_SECONDS:
            first = 0 if start < 0 else start + int(levels[start : start + blur].argmin())
            last = len(levels)
            if end <= len(levels):
                last = end - blur + int(levels[end - blur : end].argmin())
            yield range(first, last)


def retry_ranges(features: np.ndarray, frame_seconds: float, min_seconds: float) -> list[range]:
    """Choose what to retry of a piece without words: all but its quiet ends, or its halves."""
    if len(features) * frame_seconds < min_seconds:
        return []
    levels = features.mean(1)
    sound = np.flatnonzero(levels >= np.percentile(levels, [_FLOOR_PERCENTILE, 50]).mean())
    first, last = int(sound[0]), int(sound[-1]) + 1
    if (len(levels) - (last - first)) * frame_seconds >= _MIN_SOUND_SECONDS:
        return [range(first, last)]
    third = len(levels) // 3
    middle = third + int(levels[third:-third].argmin())
    return [range(middle), range(middle, len(levels))]


def is_trusted(gap: Transcript) -> bool:
    """Whether to keep a gap's words. The model has skipped them once, so any doubt counts."""
    return bool(gap.words) and all(
        (each.avg_logprob or 0) >= MIN_LOG_PROB and (each.no_speech_prob or 0) <= MAX_NO_SPEECH
        for each in gap.segment_scores
    )


def with_gap_words(piece: Transcript, gap: Transcript, start: float, end: float) -> Transcript:
    """Add the words of the gap from `start` to `end` to its piece's transcript."""
    if not gap.words:
        return piece
    old, new = piece.words, shifted(gap, start, end).words or ()
    if not old:
        return replace(gap, words=new)
    words = sorted([*old, *new], key=lambda word: word.start)
    text = join_words(word.text for word in words)
    (scores,), (gap_scores,) = piece.segment_scores, gap.segment_scores
    total = (scores.avg_logprob or 0) * len(old) + (gap_scores.avg_logprob or 0) * len(new)
    scores = scores._replace(
        avg_logprob=total / len(words),
        compression_ratio=compression_ratio(text),
        temperature=gap_scores.temperature or scores.temperature,
    )
    return replace(piece, text=text, words=tuple(words), segment_scores=(scores,))
