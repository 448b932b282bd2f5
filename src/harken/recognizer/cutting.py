"""Cutting a recording into utterances, where a loose transcript and a model agree on the words."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Indel, Levenshtein

from harken.errors import UtteranceError
from harken.recognizer.transcript import Transcript, Word
from harken.recognizer.word_matching import shared_out
from harken.text.loose import WrittenWord, text_of
from harken.text.matching import Stretch, anchors, match
from harken.text.normalisation import Style
from harken.text.scripts import ends_sentence, join_words, split_words
from harken.text.spoken import are_said_alike, plain

SHORTEST_SECONDS, LONGEST_SECONDS = 0.5, 30
_SHORT_SECONDS, _LONG_SECONDS = 1.5, 20  # beyond these only if there is no good cut
_PAUSE_SECONDS, _LONG_PAUSE_SECONDS, _MARGIN_SECONDS = 0.15, 1.0, 0.3
_MOST_MISHEARD_WORDS, _LEAST_SCORE, _LEAST_CONFIDENCE = 5, 0.65, 0.8
_FEWEST_EQUAL_WORDS, _LEAST_SHARE_ANCHORED, _FEWEST_WORDS_TO_JUDGE = 3, 0.05, 20
_AFTER_A_NOTE = re.compile(r"(?<=[)\]])[.,;:!?]+$")


class Cut(NamedTuple):
    """A stretch of a recording. It is an utterance, unless there is a `reason` to drop it.

    Attributes:
        score: the share of its letters that the model heard, or without a transcript the model's
            own confidence.
    """

    start: float
    end: float
    text: str
    heard: str
    speaker: str | None
    score: float
    reason: str | None = None


class _Pair(NamedTuple):
    """Written words and those heard in their place. A `doubt` keeps them out of any utterance."""

    written: Sequence[WrittenWord]
    heard: Sequence[Word]
    wrong_letters: int = 0
    doubt: str | None = None


def cut_recording(
    written: Sequence[WrittenWord], said: Transcript, language: str, speaker: str | None = None
) -> list[Cut]:
    """All that was written or heard, in order. With nothing `written`, the model's words serve."""
    heard = [
        part
        for word in said.words or ()
        for part in shared_out(split_words(word.text), *word[1:])
        if plain(part.text)
    ]
    if not heard:
        raise UtteranceError("no speech", "the model hears no words in it. Listen to it.")
    if written:
        pairs = _pairs(written, heard, language)
    else:
        texts = (join_words([a.text, b.text])[len(a.text) :] for a, b in itertools.pairwise(heard))
        own = zip([heard[0].text, *texts], heard, strict=True)
        pairs = [_Pair([WrittenWord(text, speaker)], [word]) for text, word in own]
    cuts = list(_Cutter(pairs, said.duration or heard[-1].end, bool(written)).cuts())
    is_unlike = 2 * sum(not pair.wrong_letters for pair in pairs) <= min(len(written), len(heard))
    if written and is_unlike and all(cut.reason for cut in cuts):
        raise _mismatch(written, heard)
    return cuts


def _mismatch(written: Sequence[WrittenWord], heard: Sequence[Word]) -> UtteranceError:
    ours, theirs = text_of(written[:8]), join_words(word.text for word in heard[:8])
    return UtteranceError(
        "transcript does not match",
        f"its transcript begins {ours!r}, but the model hears {theirs!r}, and they agree almost "
        "nowhere. Check that it is of this recording and in its language.",
    )


def _pairs(written: Sequence[WrittenWord], heard: Sequence[Word], language: str) -> list[_Pair]:
    keys = [plain(word.text) for word in written], [plain(word.text) for word in heard]
    shorter = min(map(len, keys))
    is_judged = shorter >= _FEWEST_WORDS_TO_JUDGE
    if is_judged and len(anchors(*keys, 3)) < _LEAST_SHARE_ANCHORED * shorter:
        raise _mismatch(written, heard)
    pairs: list[_Pair] = []
    for ours, theirs, is_equal in _with_gaps_at_pauses(list(match(*keys)), keys, heard):
        pair = _Pair([written[at] for at in ours], [heard[at] for at in theirs])
        own = [pair] if is_equal else _explained(pair, language)
        ending = _AFTER_A_NOTE.search(pair.written[-1].text) if pair.written else None
        if ending and pairs and pairs[-1].written and not any(each.written for each in own):
            *others, last = pairs[-1].written
            pairs[-1] = pairs[-1]._replace(
                written=[*others, last._replace(text=last.text + ending[0])]
            )
        pairs += own
    return [pair for pair in pairs if pair.written or pair.heard]


def _with_gaps_at_pauses(
    stretches: list[Stretch], keys: tuple[list[str], list[str]], heard: Sequence[Word]
) -> list[Stretch]:
    """A passage that one side lacks can be moved, if it begins or ends as its neighbours do."""

    def pause(at: int) -> float:
        return heard[at].start - heard[at - 1].end if 0 < at < len(heard) else np.inf

    for at in [at for at, own in enumerate(stretches) if not (own.written and own.heard)]:
        gap, side = stretches[at], int(not stretches[at].written)
        own, words, shifts = gap[:2][side], keys[side], [0]
        for step in (-1, 1):
            for shift in range(step, 4 * step, step):
                is_beside = 0 <= at + shift < len(stretches) and stretches[at + shift].is_equal
                offset = shift - (step > 0)
                if not is_beside or words[own.start + offset] != words[own.stop + offset]:
                    break
                shifts.append(shift)
        shift = max(
            shifts, key=lambda n: min(pause(gap.heard.start + n), pause(gap.heard.stop + n))
        )
        ours, theirs = (range(each.start + shift, each.stop + shift) for each in gap[:2])
        before = [(ours.start - n, theirs.start - n) for n in range(shift, 0, -1)]
        after = [(ours.stop + n, theirs.stop + n) for n in range(-shift)]
        equal = [Stretch(range(a, a + 1), range(b, b + 1), True) for a, b in before + after]
        equal.insert(len(before), Stretch(ours, theirs, False))
        stretches[at + min(0, shift) : at + max(0, shift) + 1] = equal
    return stretches


def _explained(pair: _Pair, language: str) -> list[_Pair]:
    """A heading may be followed by a name that was misheard, so each end's line is tried alone."""
    written, whole = pair.written, _judged(pair, language)
    starts = [at for at, word in enumerate(written) if at and word.starts_line]
    if not (whole.doubt and pair.heard and starts):
        return [whole]
    for first, second in (
        (_Pair(written[: starts[0]], pair.heard), _Pair(written[starts[0] :], [])),
        (_Pair(written[: starts[-1]], []), _Pair(written[starts[-1] :], pair.heard)),
    ):
        parts = [_judged(each, language) for each in (first, second)]
        if not any(each.doubt for each in parts if each.heard):
            return parts
    return [whole]


def _judged(pair: _Pair, language: str) -> _Pair:
    """Words that differ are a way of writing, a mishearing, or a fault in the transcript."""
    heard = [word.text for word in pair.heard]
    spoken = [word for word in pair.written if not word.is_in_brackets]
    ways = [pair._replace(written=own) for own in (spoken, pair.written)]
    for way in ways:
        # The normaliser would drop what is in brackets.
        texts = [re.sub(r"[()\[\]<>]", " ", word.text).strip() for word in way.written]
        if are_said_alike(texts, heard, language):
            return way
    without_notes, whole = map(_with_any_doubt, ways)
    return whole if without_notes.doubt else without_notes


def _with_any_doubt(pair: _Pair) -> _Pair:
    spoken, heard = pair.written, pair.heard
    ours, theirs = ("".join(plain(word.text) for word in own) for own in (spoken, heard))
    pair = pair._replace(wrong_letters=Levenshtein.distance(ours, theirs))
    if not (ours and theirs):
        return pair._replace(doubt="not heard" if ours else "not in the transcript")
    longer = max(len(ours), len(theirs))
    # Unrelated phrases share a third of their letters by chance.
    least_likeness = 1 / 3 if len(spoken) == len(heard) == 1 else 1 / 2
    is_misheard = (
        max(len(spoken), len(heard)) <= _MOST_MISHEARD_WORDS
        and abs(len(ours) - len(theirs)) <= max(3, longer / 3)
        and (longer <= 3 or Indel.normalized_similarity(ours, theirs) >= least_likeness)
        and not any(map(str.isdecimal, ours + theirs))
    )
    return pair if is_misheard else pair._replace(doubt="heard differently")


def _is_layout(three: Sequence[_Pair]) -> bool:
    """Whether the middle one is a line, a marker before one, or left after its last sentence."""
    before, own, after = (pair.written for pair in three)
    starts, ends = (bool(each) and each[0].starts_line for each in (own, after))
    follows_sentence = bool(before) and ends_sentence(before[-1].text.strip())
    is_marker = not own[-1].text[-1].isalpha()
    return (starts and (ends or is_marker)) or (ends and follows_sentence)


class _Cutter:
    """Boundary number n lies before pair n."""

    def __init__(self, pairs: list[_Pair], duration: float, has_transcript: bool) -> None:
        self._pairs, self._duration, self._has_transcript = pairs, duration, has_transcript
        ends = [pair.heard[-1].end if pair.heard else -np.inf for pair in pairs]
        starts = [pair.heard[0].start if pair.heard else np.inf for pair in pairs]
        self._before = np.maximum.accumulate([-np.inf, *ends])
        self._after = np.minimum.accumulate([np.inf, *starts[::-1]])[::-1]
        self._pauses = self._after - self._before
        for at, pair in enumerate(pairs[1:-1], 1):
            # Within a sentence, the model may have missed a short word, and then the pause is none.
            is_short = (
                not pair.heard and len(pair.written) <= 2 and self._pauses[at] < _LONG_PAUSE_SECONDS
            )
            if is_short and not _is_layout(pairs[at - 1 : at + 2]):
                self._pauses[at : at + 2] = 0
        whole = text_of(word for pair in pairs for word in pair.written)
        self._is_punctuated = Style.of([whole]).has_punctuation and any(
            map(ends_sentence, whole.split()[:-1])
        )

    def cuts(self) -> Iterator[Cut]:
        reached = 0
        for run in self._runs():
            for span in self._split(run):
                if span.start > reached:
                    yield self._doubtful(range(reached, span.start))
                yield self._checked(self._cut(span))
                reached = span.stop
        if reached < len(self._pairs):
            yield self._doubtful(range(reached, len(self._pairs)))

    def _runs(self) -> Iterator[range]:
        """Of pairs without doubt, trimmed to pauses. A few words may agree by chance."""
        places = range(len(self._pairs))
        for is_doubtful, run in itertools.groupby(places, lambda at: bool(self._pairs[at].doubt)):
            own = list(run)
            pauses = [at for at in (*own, own[-1] + 1) if self._pauses[at] >= _PAUSE_SECONDS]
            equal = sum(not self._pairs[at].wrong_letters for at in own)
            is_chance = equal < _FEWEST_EQUAL_WORDS and len(own) < len(places)
            if not is_doubtful and not is_chance and len(pauses) > 1:
                yield range(pauses[0], pauses[-1])

    def _split(self, run: range) -> Iterator[range]:
        start, speaker = run.start, None
        for at in run:
            own = self._pairs[at].written
            is_turn = bool(own) and speaker is not None and own[0].speaker != speaker
            is_sentence = at > start and self._ends_sentence(self._pairs[at - 1])
            is_long_enough = self._before[at] - self._after[start] >= _SHORT_SECONDS
            least = _PAUSE_SECONDS if is_sentence and is_long_enough else _LONG_PAUSE_SECONDS
            if at > start and (is_turn or self._pauses[at] >= least):
                yield from self._shortened(range(start, at))
                start = at
            speaker = own[-1].speaker if own else speaker
        yield from self._shortened(range(start, run.stop))

    def _ends_sentence(self, pair: _Pair) -> bool:
        words = pair.written if self._is_punctuated else pair.heard
        return bool(words) and ends_sentence(words[-1].text.strip())

    def _shortened(self, span: range) -> Iterator[range]:
        """At its longest pauses, and of two alike at the one nearer the middle."""
        spans = [span]
        while spans:
            span = spans.pop()
            start, end = self._times(span)
            inner = np.arange(span.start + 1, span.stop)
            if end - start > _LONG_SECONDS and len(inner):
                nearness = np.minimum(self._after[inner] - start, end - self._after[inner])
                at = inner[((self._pauses[inner] + 0.01) * nearness**0.5).argmax()]
                if end - start > LONGEST_SECONDS or self._pauses[at] >= _PAUSE_SECONDS:
                    spans += range(at, span.stop), range(span.start, at)
                    continue
            yield span

    def _times(self, span: range) -> tuple[float, float]:
        def edge(word: float, other: float) -> float:
            word = np.clip(word, 0, self._duration)
            margin = np.clip((other - word) / 2, -_MARGIN_SECONDS, _MARGIN_SECONDS)
            return round(float(np.clip(word + margin, 0, self._duration)), 3)

        first, last = span.start, span.stop
        start = edge(self._after[first], self._before[first])
        end = edge(self._before[last], self._after[last])
        return min(start, end), max(start, end)

    def _cut(self, span: range) -> Cut:
        pairs = self._pairs[span.start : span.stop]
        written = [word for pair in pairs for word in pair.written]
        heard = [word for pair in pairs for word in pair.heard]
        letters = sum(len(plain(word.text)) for word in written)
        score = 1 - sum(pair.wrong_letters for pair in pairs) / max(1, letters)
        if not self._has_transcript:
            score = float(np.mean([word.confidence for word in heard]))
        speaker, found = written[0].speaker if written else None, (word.text for word in heard)
        return Cut(
            *self._times(span),
            text_of(written),
            join_words(found),
            speaker,
            round(max(0, score), 3),
        )

    def _checked(self, cut: Cut) -> Cut:
        least = _LEAST_SCORE if self._has_transcript else _LEAST_CONFIDENCE
        faults = {
            "not in the transcript": not cut.text,
            "too short": cut.end - cut.start < SHORTEST_SECONDS + 1e-6,
            "too long": cut.end - cut.start > LONGEST_SECONDS,
            "low score": cut.score < least,
        }
        return cut._replace(reason=next((each for each in faults if faults[each]), None))

    def _doubtful(self, span: range) -> Cut:
        pairs = self._pairs[span.start : span.stop]
        worst = max(pairs, key=lambda pair: (bool(pair.doubt), pair.wrong_letters))
        return self._cut(span)._replace(reason=worst.doubt or "heard differently")
