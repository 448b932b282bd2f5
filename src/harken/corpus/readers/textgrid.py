"""Reading Praat's TextGrid, in its long and its short text form.

praatio, which writes ours, is not used here. It drops the sign of a negative time, and takes a
short-form file that was cut off for a whole one.
"""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path

from harken import files
from harken.corpus.readers import Request
from harken.corpus.readers.subtitles import Cue
from harken.errors import DataError
from harken.text.scripts import join_words

# Only strings and numbers that stand free are data. All else in the long form is comment.
_VALUE = re.compile(r'"((?:[^"]|"")*+)"|(?<![^\s=])(-?[\d.]+(?:[eE][-+]?\d+)?)(?!\S)|!.*')
_UTTERANCES = re.compile(r"(utterance|sentence|transcript|transcription|text|ortho)s?", re.I)
_WORDS = re.compile(r"(?:(.*) - )?words?", re.I)
_NOT_SPEECH = re.compile(
    r"(.*[\W_])?(phone|phoneme|token|syllable|translation|comment|note|gloss|tone|event)s?", re.I
)
_PAUSES = {"", "sil", "sp", "<sil>", "<eps>", "<p:>"}
_PAUSE_SECONDS, _LONGEST_SECONDS = 0.5, 20


def cues(path: Path, request: Request) -> list[Cue]:
    """Of the tier of text, or of each speaker's tier."""
    try:
        tiers = [(name, own) for name, own in _tiers(files.read_text(path)) if own]
    except DataError:
        raise
    except (ValueError, TypeError, StopIteration, AttributeError, OverflowError, RuntimeError):
        raise DataError(f"{path} is cut short or no TextGrid. Save it as a text file.") from None
    names = [name for name, _ in tiers]
    if wanted := request.columns.get("text"):
        tiers = [tier for tier in tiers if files.loosely(tier[0]) == files.loosely(wanted)]
    else:
        spoken = [tier for tier in tiers if not _NOT_SPEECH.fullmatch(tier[0])]
        tiers = (
            [tier for tier in spoken if _UTTERANCES.fullmatch(tier[0])]
            or [tier for tier in spoken if _WORDS.fullmatch(tier[0])]
            or spoken
        )
    found = [cue for name, own in tiers for cue in _utterances(name, own, len(tiers) > 1)]
    found.sort(key=lambda cue: cue.start)
    if not found or (len(tiers) > 1 and _overlap(found) > 0.4):
        raise DataError(
            f"{path}: it is not clear which of the tiers {names} has the words. Name it, as in "
            "`harken prepare --column text=TIER`."
        )
    return found


def _tiers(text: str) -> Iterator[tuple[str, list[Cue]]]:
    values: Iterator = (
        float(each[2]) if each[2] else each[1].replace('""', '"')
        for each in _VALUE.finditer(text)
        if not each[0].startswith("!")
    )
    _, kind, _, _, count = itertools.islice(values, 5)
    if kind != "TextGrid":
        raise ValueError
    for _ in range(int(count)):
        kind, name, _, _, size = itertools.islice(values, 5)
        own = []
        for number in range(1, int(size) + 1):
            *times, words = (next(values) for _ in range(2 + (kind == "IntervalTier")))
            if not all(map(math.isfinite, times)):
                raise ValueError
            if len(times) == 2 and words.strip() not in _PAUSES:
                start = max(times[0], 0)  # Praat's time may start before the sound does
                own.append(Cue(words, start, times[1], f"interval {number} of {name!r}"))
        yield name.strip(), own


def _utterances(name: str, intervals: list[Cue], is_speaker: bool) -> list[Cue]:
    """Single words are joined up to the next pause."""
    if not (words := _WORDS.fullmatch(name)):
        return [each._replace(speaker=name if is_speaker else None) for each in intervals]
    joined: list[Cue] = []
    for word in intervals:
        last = joined[-1] if joined else None
        if (
            last
            and word.start - last.end < _PAUSE_SECONDS
            and word.end - last.start < _LONGEST_SECONDS
        ):
            joined[-1] = last._replace(text=join_words([last.text, word.text]), end=word.end)
        else:
            joined.append(word._replace(speaker=words[1]))
    return joined


def _overlap(cues: list[Cue]) -> float:
    """The share of their time that is covered twice. Speakers take turns; translations do not."""
    reached = twice = 0.0
    for cue in cues:
        twice, reached = twice + max(0, min(reached, cue.end) - cue.start), max(reached, cue.end)
    return twice / (sum(cue.end - cue.start for cue in cues) or 1)
