"""Cutting a recording into utterances, where a loose transcript and a model agree on the words."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Indel, Levenshtein

from harken.errors import UtteranceError
from harken.recognizer.transcript import Transcript, Word
from harken.recognizer.word_matching import spread_over
from harken.text.matching import Stretch, anchors, match
from harken.text.normalisation import Style
from harken.text.raw_transcripts import WrittenWord, text_of
from harken.text.scripts import ends_sentence, join_words, split_words
from harken.text.spoken import same_spoken_form, word_key

_MIN_SECONDS, _MAX_SECONDS = 0.5, 30
_SHORT_SECONDS, _LONG_SECONDS = 1.5, 20  # utterances go beyond these only for lack of a good cut
_PAUSE_SECONDS, _LONG_PAUSE_SECONDS, _MARGIN_SECONDS = 0.15, 1.0, 0.3
_MAX_MISRECOGNIZED_WORDS, _MIN_SCORE, _MIN_CONFIDENCE = 5, 0.65, 0.8
_MIN_EQUAL_WORDS, _MIN_ANCHOR_SHARE, _MIN_WORDS_FOR_ANCHORS = 3, 0.05, 20
_PUNCTUATION_AFTER_NOTE = re.compile(r"(?<=[)\]])[.,;:!?]+$")


class Cut(NamedTuple):
    """A stretch of a recording. It is an utterance, unless there is a `reason` to drop it.

    Attributes:
        heard: the model's hypothesis.
        score: the share of `text`'s letters that match it; with no transcript, its confidence.
    """

    start: float
    end: float
    text: str
    heard: str
    speaker: str | None
    score: float
    reason: str | None = None


class _Pair(NamedTuple):
    """Written words and the recognised words in their place. A pair with a `fault` is dropped."""

    written: Sequence[WrittenWord]
    recognized: Sequence[Word]
    wrong_letters: int = 0
    fault: str | None = None


def cut_recording(
    written: Sequence[WrittenWord], result: Transcript, language: str, speaker: str | None = None
) -> list[Cut]:
    """Return cuts that cover every word, in order. With nothing `written`, `result` is the text."""
    recognized = [
        part
        for word in result.words or ()
        for part in spread_over(split_words(word.text), word.start, word.end, word.confidence)
        if word_key(part.text)
    ]
    if not recognized:
        raise UtteranceError("no speech", "the model hears no words in it. Listen to it.")
    if written:
        pairs = _pair_words(written, recognized, language)
    else:
        pairs, previous = [], ""
        for word in recognized:
            with_space = join_words([previous, word.text])[len(previous) :]
            pairs.append(_Pair([WrittenWord(with_space, speaker)], [word]))
            previous = word.text
    cuts = list(_Cutter(pairs, result.duration or recognized[-1].end, bool(written)).cuts())
    equal_count = sum(not pair.wrong_letters for pair in pairs)
    mostly_differs = 2 * equal_count <= min(len(written), len(recognized))
    if written and mostly_differs and all(cut.reason for cut in cuts):
        raise _mismatch(written, recognized)
    return cuts


def _mismatch(written: Sequence[WrittenWord], recognized: Sequence[Word]) -> UtteranceError:
    text, hypothesis = text_of(written[:8]), join_words(word.text for word in recognized[:8])
    return UtteranceError(
        "transcript does not match",
        f"its transcript begins {text!r}, but the model hears {hypothesis!r}, and they agree "
        "almost nowhere. Check that it is of this recording and in its language.",
    )


def _pair_words(
    written: Sequence[WrittenWord], recognized: Sequence[Word], language: str
) -> list[_Pair]:
    keys = [word_key(word.text) for word in written], [word_key(word.text) for word in recognized]
    shorter = min(map(len, keys))
    if shorter >= _MIN_WORDS_FOR_ANCHORS and len(anchors(*keys, 3)) < _MIN_ANCHOR_SHARE * shorter:
        raise _mismatch(written, recognized)
    pairs: list[_Pair] = []
    for ref, hyp, is_equal in _with_gaps_at_pauses(list(match(*keys)), keys, recognized):
        pair = _Pair(written[ref.start : ref.stop], recognized[hyp.start : hyp.stop])
        parts = [pair] if is_equal else _classify_by_lines(pair, language)
        # A dropped note such as "(laughs)." leaves its punctuation to the word before it.
        ending = _PUNCTUATION_AFTER_NOTE.search(pair.written[-1].text) if pair.written else None
        if ending and pairs and pairs[-1].written and not any(part.written for part in parts):
            *earlier, last = pairs[-1].written
            last = last._replace(text=last.text + ending[0])
            pairs[-1] = pairs[-1]._replace(written=[*earlier, last])
        pairs += parts
    return [pair for pair in pairs if pair.written or pair.recognized]


def _with_gaps_at_pauses(
    stretches: list[Stretch], keys: tuple[list[str], list[str]], words: Sequence[Word]
) -> list[Stretch]:
    """Shift each passage that one side lacks towards pauses, where repeated words allow it."""

    def pause(index: int) -> float:
        return words[index].start - words[index - 1].end if 0 < index < len(words) else np.inf

    for index in [index for index, (ref, hyp, _) in enumerate(stretches) if not (ref and hyp)]:
        ref, hyp, _ = stretches[index]
        gap, texts = (ref, keys[0]) if ref else (hyp, keys[1])
        shifts = [0]
        for step in (-1, 1):
            for shift in range(step, 4 * step, step):
                is_match = 0 <= index + shift < len(stretches) and stretches[index + shift].is_equal
                offset = shift if step < 0 else shift - 1
                if not is_match or texts[gap.start + offset] != texts[gap.stop + offset]:
                    break
                shifts.append(shift)
        shift = max(shifts, key=lambda n: min(pause(hyp.start + n), pause(hyp.stop + n)))
        ref, hyp = (range(side.start + shift, side.stop + shift) for side in (ref, hyp))
        before = [(ref.start - n, hyp.start - n) for n in range(shift, 0, -1)]
        after = [(ref.stop + n, hyp.stop + n) for n in range(-shift)]
        shifted = [Stretch(range(a, a + 1), range(b, b + 1), True) for a, b in before + after]
        shifted.insert(len(before), Stretch(ref, hyp, False))
        stretches[index + min(0, shift) : index + max(0, shift) + 1] = shifted
    return stretches


def _classify_by_lines(pair: _Pair, language: str) -> list[_Pair]:
    """Classify the whole pair, or else its first or last line: the rest may be a heading."""
    written, whole = pair.written, _classify(pair, language)
    starts = [index for index, word in enumerate(written) if index and word.starts_line]
    if not (whole.fault and pair.recognized and starts):
        return [whole]
    for split in (
        (_Pair(written[: starts[0]], pair.recognized), _Pair(written[starts[0] :], [])),
        (_Pair(written[: starts[-1]], []), _Pair(written[starts[-1] :], pair.recognized)),
    ):
        parts = [_classify(part, language) for part in split]
        if not any(part.fault for part in parts if part.recognized):
            return parts
    return [whole]


def _classify(pair: _Pair, language: str) -> _Pair:
    """Tell whether differing words are another written form, a recognition error or a fault."""
    variants = [pair]
    unbracketed = [word for word in pair.written if not word.is_in_brackets]
    if len(unbracketed) < len(pair.written):  # words in brackets are more often notes than speech
        variants.insert(0, pair._replace(written=unbracketed))
    for variant in variants:
        # The normaliser would drop what is in brackets.
        texts = [re.sub(r"[()\[\]<>]", " ", word.text).strip() for word in variant.written]
        if same_spoken_form(texts, [word.text for word in pair.recognized], language):
            return variant
    compared = [_compare_letters(variant) for variant in variants]
    return compared[-1] if compared[0].fault else compared[0]


def _compare_letters(pair: _Pair) -> _Pair:
    """Count the wrong letters, and set a fault unless a recognition error could explain them."""
    ref = "".join(word_key(word.text) for word in pair.written)
    hyp = "".join(word_key(word.text) for word in pair.recognized)
    pair = pair._replace(wrong_letters=Levenshtein.distance(ref, hyp))
    if not (ref and hyp):
        return pair._replace(fault="not heard" if ref else "not in the transcript")
    letters, words = max(len(ref), len(hyp)), max(len(pair.written), len(pair.recognized))
    # Unrelated phrases share a third of their letters by chance.
    min_similarity = 1 / 3 if words == 1 else 1 / 2
    is_misrecognized = (
        words <= _MAX_MISRECOGNIZED_WORDS
        and abs(len(ref) - len(hyp)) <= max(3, letters / 3)
        and (letters <= 3 or Indel.normalized_similarity(ref, hyp) >= min_similarity)
        and not any(map(str.isdecimal, ref + hyp))
    )
    return pair if is_misrecognized else pair._replace(fault="heard differently")


def _is_layout(neighbourhood: Sequence[_Pair]) -> bool:
    """Whether the middle pair is a whole line, a line's marker, or follows its last sentence."""
    before, words, after = (pair.written for pair in neighbourhood)
    starts_line, ends_line = words[0].starts_line, bool(after) and after[0].starts_line
    follows_sentence = bool(before) and ends_sentence(before[-1].text.strip())
    is_marker = not words[-1].text[-1].isalpha()
    return (starts_line and (ends_line or is_marker)) or (ends_line and follows_sentence)


class _Cutter:
    """Chooses the boundaries at which to cut. Boundary n lies before pair n."""

    def __init__(self, pairs: list[_Pair], duration: float, has_transcript: bool) -> None:
        self._pairs, self._duration, self._has_transcript = pairs, duration, has_transcript
        ends = [pair.recognized[-1].end if pair.recognized else -np.inf for pair in pairs]
        starts = [pair.recognized[0].start if pair.recognized else np.inf for pair in pairs]
        self._previous_end = np.maximum.accumulate([-np.inf, *ends])
        self._next_start = np.minimum.accumulate([np.inf, *starts[::-1]])[::-1]
        self._pauses = self._next_start - self._previous_end
        for index, pair in enumerate(pairs[1:-1], 1):
            # What seems a pause within a sentence may hold a short word that the model missed.
            is_missed = not pair.recognized and len(pair.written) <= 2
            is_short = self._pauses[index] < _LONG_PAUSE_SECONDS
            if is_missed and is_short and not _is_layout(pairs[index - 1 : index + 2]):
                self._pauses[index : index + 2] = 0
        text = text_of(word for pair in pairs for word in pair.written)
        has_sentences = any(map(ends_sentence, text.split()[:-1]))
        self._is_punctuated = has_sentences and Style.of([text]).has_punctuation

    def cuts(self) -> Iterator[Cut]:
        reached = 0
        for run in self._clean_runs():
            for span in self._split(run):
                if span.start > reached:
                    yield self._dropped(range(reached, span.start))
                yield self._checked(self._cut(span))
                reached = span.stop
        if reached < len(self._pairs):
            yield self._dropped(range(reached, len(self._pairs)))

    def _clean_runs(self) -> Iterator[range]:
        """Yield the runs of pairs without a fault, trimmed to begin and end at pauses."""
        pairs = self._pairs
        for is_clean, group in itertools.groupby(range(len(pairs)), lambda n: not pairs[n].fault):
            run = list(group)
            pauses = [n for n in (*run, run[-1] + 1) if self._pauses[n] >= _PAUSE_SECONDS]
            equal_count = sum(not pairs[n].wrong_letters for n in run)
            agrees_by_chance = equal_count < _MIN_EQUAL_WORDS and len(run) < len(pairs)
            if is_clean and not agrees_by_chance and len(pauses) > 1:
                yield range(pauses[0], pauses[-1])

    def _split(self, run: range) -> Iterator[range]:
        start, speaker = run.start, None
        for index in run:
            words = self._pairs[index].written
            is_turn = bool(words) and speaker is not None and words[0].speaker != speaker
            is_sentence = index > start and self._ends_sentence(self._pairs[index - 1])
            is_long_enough = self._previous_end[index] - self._next_start[start] >= _SHORT_SECONDS
            min_pause = _PAUSE_SECONDS if is_sentence and is_long_enough else _LONG_PAUSE_SECONDS
            if index > start and (is_turn or self._pauses[index] >= min_pause):
                yield from self._split_if_long(range(start, index))
                start = index
            speaker = words[-1].speaker if words else speaker
        yield from self._split_if_long(range(start, run.stop))

    def _ends_sentence(self, pair: _Pair) -> bool:
        words = pair.written if self._is_punctuated else pair.recognized
        return bool(words) and ends_sentence(words[-1].text.strip())

    def _split_if_long(self, span: range) -> Iterator[range]:
        """Split a long span at its longest pauses, preferring those near the middle."""
        spans = [span]
        while spans:
            span = spans.pop()
            start, end = self._times(span)
            inner = np.arange(span.start + 1, span.stop)
            if end - start > _LONG_SECONDS and len(inner):
                to_edge = np.minimum(self._next_start[inner] - start, end - self._next_start[inner])
                best = inner[((self._pauses[inner] + 0.01) * to_edge**0.5).argmax()]
                if end - start > _MAX_SECONDS or self._pauses[best] >= _PAUSE_SECONDS:
                    spans += [range(best, span.stop), range(span.start, best)]
                    continue
            yield span

    def _times(self, span: range) -> tuple[float, float]:
        def with_margin(time: float, neighbour: float) -> float:
            time = np.clip(time, 0, self._duration)
            margin = np.clip((neighbour - time) / 2, -_MARGIN_SECONDS, _MARGIN_SECONDS)
            return round(float(np.clip(time + margin, 0, self._duration)), 3)

        start = with_margin(self._next_start[span.start], self._previous_end[span.start])
        end = with_margin(self._previous_end[span.stop], self._next_start[span.stop])
        return min(start, end), max(start, end)

    def _cut(self, span: range) -> Cut:
        pairs = self._pairs[span.start : span.stop]
        written = [word for pair in pairs for word in pair.written]
        recognized = [word for pair in pairs for word in pair.recognized]
        letters = sum(len(word_key(word.text)) for word in written)
        score = 1 - sum(pair.wrong_letters for pair in pairs) / max(1, letters)
        if not self._has_transcript:
            score = float(np.mean([word.confidence for word in recognized]))
        text, hypothesis = text_of(written), join_words(word.text for word in recognized)
        speaker = written[0].speaker if written else None
        return Cut(*self._times(span), text, hypothesis, speaker, round(max(0, score), 3))

    def _checked(self, cut: Cut) -> Cut:
        checks = {
            "not in the transcript": not cut.text,
            "too short": cut.end - cut.start < _MIN_SECONDS + 1e-6,
            "too long": cut.end - cut.start > _MAX_SECONDS,
            "low score": cut.score < (_MIN_SCORE if self._has_transcript else _MIN_CONFIDENCE),
        }
        return cut._replace(reason=next((name for name, fails in checks.items() if fails), None))

    def _dropped(self, span: range) -> Cut:
        pairs = self._pairs[span.start : span.stop]
        worst = max(pairs, key=lambda pair: (bool(pair.fault), pair.wrong_letters))
        return self._cut(span)._replace(reason=worst.fault or "heard differently")
