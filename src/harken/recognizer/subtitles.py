"""Breaking a transcript into cues that are easy to read, and timing them."""

import functools
import heapq
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pydantic import Field
from rich.cells import cell_len

from harken.recognizer.transcript import Segment, Transcript, Word
from harken.settings import Settings
from harken.text.scripts import ends_clause, ends_sentence, join_words, split_at_breaks

_LONG_PAUSE_SECONDS, _PAUSE_SECONDS = 1.2, 0.3  # no cue spans a long pause
_MIN_SECONDS, _LINGER_SECONDS = 1.0, 0.25
_SQUEEZED_SECONDS, _MAX_DELAY_SECONDS = 0.3, 0.4  # where the next cue leaves too little time
_CELLS_PER_SECOND = 20  # a quick viewer's reading speed
_SHORT_WORD = 3  # letters; in most languages such a word belongs with the next one

# Penalties, all in one unit: for where a break falls, and for a cue's other flaws.
_AT_CLAUSE, _AT_PAUSE, _MID_PHRASE, _AFTER_SHORT_WORD = 1.5, 3.0, 6.0, 9.0
_PER_CUE, _TWO_SENTENCES, _LONE_WORD, _TOO_BRIEF = 1.0, 4.0, 12.0, 5.0
_EMPTINESS, _IMBALANCE, _PER_SECOND_OFF = 2.0, 12.0, 4.0

Passage = tuple[str | None, list[Word]]  # a speaker and their words


class SubtitleLimits(Settings):
    """The limits within which a transcript is broken into subtitle cues."""

    line_width: int = Field(
        42, ge=8, le=200, description="The most characters in a line. A Chinese one counts twice."
    )
    lines: int = Field(2, ge=1, le=6, description="The most lines in a cue.")
    cue_seconds: float = Field(7, ge=1, le=60, description="The longest time that a cue is shown.")


class Cue(NamedTuple):
    lines: tuple[str, ...]
    start: float
    end: float
    speaker: str | None = None

    @property
    def text(self) -> str:
        return join_words(self.lines)


def cues_of(
    transcript: Transcript, limits: SubtitleLimits | None = None, with_names: bool = False
) -> list[Cue]:
    """Return cues in order, never two at once. `with_names` writes in each new speaker's name."""
    limits = limits or SubtitleLimits()
    cues, previous = list[Cue](), None
    for speaker, words in _interleaved(_passages(transcript)):
        name = f"{speaker}:" if with_names and speaker and speaker != previous else ""
        cues += (cue._replace(speaker=speaker) for cue in _break_into_cues(words, name, limits))
        previous = speaker
    return list(_timed(cues, limits, transcript.duration or math.inf))


def _passages(transcript: Transcript) -> list[Passage]:
    """Group each speaker's words until a long pause, or a short one in which another speaks."""
    words, speakers = transcript.words, transcript.word_speakers
    if words is None:
        by_segment = [_spread(each) for each in transcript.segments]
        words = tuple(itertools.chain(*by_segment))
        pairs = zip(transcript.turns or (), by_segment, strict=False)
        speakers = tuple(turn.speaker for turn, turn_words in pairs for _ in turn_words)
    passages: list[Passage] = []
    latest: dict[str | None, list[Word]] = {}
    previous = None
    for word, speaker in zip(words, speakers or [None] * len(words), strict=True):
        passage = latest.get(speaker)
        max_pause = _LONG_PAUSE_SECONDS if speaker == previous else _PAUSE_SECONDS
        if not passage or word.start - passage[-1].end > max_pause:
            passage = []
            passages.append((speaker, passage))
        passage.append(word)
        latest[speaker], previous = passage, speaker
    return passages


def _interleaved(passages: list[Passage]) -> Iterator[Passage]:
    """Where two speak at once, split a passage at a good break soon after the other begins."""
    waiting = [(words[0].start, n, speaker, words) for n, (speaker, words) in enumerate(passages)]
    while waiting:
        _, number, speaker, words = heapq.heappop(waiting)
        due = max(waiting[0][0], words[0].start + _MIN_SECONDS) if waiting else math.inf
        costs = {
            n: _break_cost(*words[n - 1 : n + 1]) + _PER_SECOND_OFF * abs(words[n].start - due)
            for n in range(2, len(words) - 1)
            if words[-1].start > due + _MIN_SECONDS and words[n].start > due - _PAUSE_SECONDS
        }
        count = min(costs, key=costs.__getitem__, default=len(words))
        yield speaker, words[:count]
        if rest := words[count:]:
            heapq.heappush(waiting, (max(rest[0].start, due + 1e-3), number, speaker, rest))


def _spread(segment: Segment) -> list[Word]:
    """Share a segment's time among its words, in proportion to their lengths."""
    texts = split_at_breaks(segment.text)
    offsets = [0, *itertools.accumulate(len(text) + 1 for text in texts)]
    times = [segment.start + (segment.end - segment.start) * n / offsets[-1] for n in offsets]
    return [Word(text, times[n], times[n + 1], 1) for n, text in enumerate(texts)]


def _break_cost(word: Word, after: Word) -> float:
    if ends_sentence(word.text):
        return 0
    if ends_clause(word.text):
        return _AT_CLAUSE
    if (pause := after.start - word.end) >= _PAUSE_SECONDS:
        return _AT_PAUSE - min(pause, 1)
    return _AFTER_SHORT_WORD if len(word.text) <= _SHORT_WORD else _MID_PHRASE


def _break_into_cues(words: Sequence[Word], name: str, limits: SubtitleLimits) -> list[Cue]:
    """Break a passage into cues, and each cue into lines, at the lowest total penalty."""
    breaks = [*itertools.starmap(_break_cost, itertools.pairwise(words)), 0]
    if name:  # it is laid out as a word, after which no break should come
        words = [Word(name, words[0].start, words[0].start, 1), *words]
        breaks.insert(0, 2 * _LONE_WORD)

    @functools.lru_cache(4096)
    def text(first: int, last: int) -> str:
        return join_words(word.text for word in words[first:last])

    def is_lone(first: int, last: int) -> bool:
        return last - first == 1 and bool((first and breaks[first - 1]) or breaks[first])

    @functools.lru_cache(4096)
    def lines(first: int, last: int, count: int, even: float) -> tuple[float, tuple[str, ...]]:
        """Lay out `count` lines of about `even` cells. A word wider than a line stands alone."""
        best: tuple[float, tuple[str, ...]] = math.inf, ()
        for end in [last] if count == 1 else range(first + 1, last):
            if (width := cell_len(text(first, end))) > limits.line_width and end > first + 1:
                break
            cost = _IMBALANCE * abs(width - even) / limits.line_width
            rest = lines(end, last, count - 1, even) if count > 1 else (-breaks[end - 1], ())
            best = min(best, (cost + breaks[end - 1] + rest[0], (text(first, end), *rest[1])))
        return best

    room = limits.lines * (limits.line_width + 1)
    paths: list[tuple[float, int, tuple[str, ...]]] = [(0, 0, ())]
    for last in range(1, len(words) + 1):
        choices = []
        for first in reversed(range(last)):
            width, seconds = cell_len(text(first, last)), words[last - 1].end - words[first].start
            if first < last - 1 and (width > room or seconds > limits.cue_seconds):
                break
            layouts = (lines(first, last, n, width / n) for n in range(1, limits.lines + 1))
            if not (layout := next((each for each in layouts if each[1]), None)):
                break
            next_start = words[last].start if last < len(words) else math.inf
            cost = (
                _PER_CUE
                + breaks[last - 1]
                + layout[0] / 3
                + _EMPTINESS * (1 - width / room) ** 2
                + _TWO_SENTENCES * breaks[first : last - 1].count(0)
                + _LONE_WORD * is_lone(first, last)
                + _TOO_BRIEF * (next_start - words[first].start < _MIN_SECONDS)
            )
            choices.append((paths[first][0] + cost, first, layout[1]))
        paths.append(min(choices))
    cues, last = [], len(words)
    while last:
        _, first, cue_lines = paths[last]
        cues.append(Cue(cue_lines, words[first].start, words[last - 1].end))
        last = first
    return cues[::-1]


def _timed(cues: Sequence[Cue], limits: SubtitleLimits, duration: float) -> Iterator[Cue]:
    reached = 0.0
    for cue, following in zip(cues, [*(each.start for each in cues[1:]), math.inf], strict=False):
        start = max(cue.start, reached)
        wanted = max(cue.end + _LINGER_SECONDS, start + _MIN_SECONDS)
        allowed = max(
            following,
            min(start + _MIN_SECONDS, following + _MAX_DELAY_SECONDS),
            min(cue.end, start + cell_len(cue.text) / _CELLS_PER_SECOND),  # where two speak at once
        )
        latest = duration if following == math.inf else max(following, duration - _MIN_SECONDS)
        end = min(wanted, allowed, start + limits.cue_seconds, latest)
        reached = round(end if end > start + 0.01 else start + _SQUEEZED_SECONDS, 3)
        yield cue._replace(start=round(start, 3), end=reached)
