"""Speech that a model has skipped: the sound between its words, which it is given again alone."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from harken.recognizer.transcript import Transcript, Word, placed
from harken.search.scores import LEAST_LOG_PROB, MOST_NO_SPEECH, compression_ratio
from harken.text.scripts import join_words

_BLUR_SECONDS = 0.25  # a word's sound may reach so far past its times
_LEAST_SOUND_SECONDS = 0.2
_FLOOR_PERCENTILE = 10


def gaps_between(
    words: Sequence[Word], features: np.ndarray, frame_seconds: float, shortest: float
) -> Iterator[range]:
    """The frames of each stretch of (frames, bins) log-mel features that has sound but no word.

    `shortest` is in seconds. It counts the pause on either side, of which a piece's end has one.
    """
    levels, blur = features.mean(1), round(_BLUR_SECONDS / frame_seconds)
    spans = [
        (min(round(word.start / frame_seconds), len(levels) - 1), round(word.end / frame_seconds))
        for word in words
    ]
    usual = np.median(np.concatenate([levels[first : last + 1] for first, last in spans]))
    is_sound = levels > (usual + np.percentile(levels, _FLOOR_PERCENTILE)) / 2
    edges = [-blur, *itertools.chain(*spans), len(levels) + blur]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        sound = is_sound[start + blur : max(0, end - blur)].sum() * frame_seconds
        if (end - start) * frame_seconds >= shortest and sound >= _LEAST_SOUND_SECONDS:
            first = 0 if start < 0 else start + int(levels[start : start + blur].argmin())
            last = (
                end - blur + int(levels[end - blur : end].argmin()) if end <= len(levels) else end
            )
            yield range(first, min(last, len(levels)))


def second_try(features: np.ndarray, frame_seconds: float, shortest: float) -> list[range]:
    """For a piece without any word: its sound without the quiet ends, or else its two halves."""
    if len(features) * frame_seconds < shortest:
        return []
    levels = features.mean(1)
    sound = np.flatnonzero(levels >= np.percentile(levels, [_FLOOR_PERCENTILE, 50]).mean())
    first, last = int(sound[0]), int(sound[-1]) + 1
    if (len(levels) - (last - first)) * frame_seconds >= _LEAST_SOUND_SECONDS:
        return [range(first, last)]
    third = len(levels) // 3
    middle = third + int(levels[third:-third].argmin())
    return [range(middle), range(middle, len(levels))]


def is_trusted(fill: Transcript) -> bool:
    """The model has passed over this sound once, so any doubt rules its words out."""
    return bool(fill.words) and all(
        (own.avg_logprob or 0) >= LEAST_LOG_PROB and (own.no_speech_prob or 0) <= MOST_NO_SPEECH
        for own in fill.segment_scores
    )


def with_fill(said: Transcript, fill: Transcript, start: float, end: float) -> Transcript:
    """A piece's transcript, with the words that were heard between these times of it."""
    if not fill.words:
        return said
    old, new = said.words, placed(fill, start, end).words or ()
    if not old:
        return replace(fill, words=new)
    words = sorted([*old, *new], key=lambda word: word.start)
    text = join_words(word.text for word in words)
    (own,), (other,) = said.segment_scores, fill.segment_scores
    total = (own.avg_logprob or 0) * len(old) + (other.avg_logprob or 0) * len(new)
    scores = own._replace(
        avg_logprob=total / len(words),
        compression_ratio=compression_ratio(text),
        temperature=other.temperature or own.temperature,
    )
    return replace(said, text=text, words=tuple(words), segment_scores=(scores,))
