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
from harken.corpus.readers import ReadOptions
from harken.corpus.readers.subtitles import Cue
from harken.errors import DataError
from harken.text.scripts import join_words

# Only quoted strings and free-standing numbers are data. The long form's labels are ignored.
_VALUE = re.compile(r'"((?:[^"]|"")*+)"|(?<![^\s=])(-?[\d.]+(?:[eE][-+]?\d+)?)(?!\S)|!.*')
_UTTERANCE_TIER = re.compile(r"(utterance|sentence|transcript|transcription|text|ortho)s?", re.I)
_WORD_TIER = re.compile(r"(?:(.*) - )?words?", re.I)
_OTHER_TIER = re.compile(
    r"(.*[\W_])?(phone|phoneme|token|syllable|translation|comment|note|gloss|tone|event)s?", re.I
)
_PAUSES = {"", "sil", "sp", "<sil>", "<eps>", "<p:>"}
_PAUSE_SECONDS, _MAX_SECONDS = 0.5, 20


def cues(path: Path, options: ReadOptions) -> list[Cue]:
    """The cues of the tier that has the transcript, or of each speaker's tier."""
    try:
        tiers = [tier for tier in _tiers(files.read_text(path)) if tier[1]]
    except DataError:
        raise
    except (ValueError, TypeError, StopIteration, AttributeError, OverflowError, RuntimeError):
        raise DataError(f"{path} is cut short or no TextGrid. Save it as a text file.") from None
    names = [name for name, _ in tiers]
    if chosen := options.columns.get("text"):
        tiers = [tier for tier in tiers if files.fold_name(tier[0]) == files.fold_name(chosen)]
    else:
        candidates = [tier for tier in tiers if not _OTHER_TIER.fullmatch(tier[0])]
        tiers = (
            [tier for tier in candidates if _UTTERANCE_TIER.fullmatch(tier[0])]
            or [tier for tier in candidates if _WORD_TIER.fullmatch(tier[0])]
            or candidates
        )
    result = [cue for tier in tiers for cue in _utterances(*tier, is_speaker_tier=len(tiers) > 1)]
    result.sort(key=lambda cue: cue.start)
    if not result or (len(tiers) > 1 and _overlap(result) > 0.4):
        raise DataError(
            f"{path}: it is not clear which of the tiers {names} has the words. Name it, as in "
            "`harken prepare --column text=TIER`."
        )
    return result


def _tiers(text: str) -> Iterator[tuple[str, list[Cue]]]:
    values: Iterator = (
        float(match[2]) if match[2] else match[1].replace('""', '"')
        for match in _VALUE.finditer(text)
        if not match[0].startswith("!")
    )
    _, kind, _, _, count = itertools.islice(values, 5)
    if kind != "TextGrid":
        raise ValueError
    for _ in range(int(count)):
        kind, name, _, _, size = itertools.islice(values, 5)
        intervals = []
        for number in range(1, int(size) + 1):
            *times, words = (next(values) for _ in range(3 if kind == "IntervalTier" else 2))
            if not all(map(math.isfinite, times)):
                raise ValueError
            if len(times) == 2 and words.strip() not in _PAUSES:
                start = max(times[0], 0)  # Praat's time may start before the sound does
                intervals.append(Cue(words, start, times[1], f"interval {number} of {name!r}"))
        yield name.strip(), intervals


def _utterances(name: str, intervals: list[Cue], is_speaker_tier: bool) -> list[Cue]:
    """The intervals of a tier of single words are joined up to the next pause."""
    if not (match := _WORD_TIER.fullmatch(name)):
        return [each._replace(speaker=name if is_speaker_tier else None) for each in intervals]
    joined: list[Cue] = []
    for word in intervals:
        last = joined[-1] if joined else None
        if last and word.start - last.end < _PAUSE_SECONDS and word.end - last.start < _MAX_SECONDS:
            joined[-1] = last._replace(text=join_words([last.text, word.text]), end=word.end)
        else:
            joined.append(word._replace(speaker=match[1]))
    return joined


def _overlap(cues: list[Cue]) -> float:
    """The share of the cues' time that overlaps. Speakers take turns, but translations do not."""
    latest_end = overlap = 0.0
    for cue in cues:
        overlap += max(0, min(latest_end, cue.end) - cue.start)
        latest_end = max(latest_end, cue.end)
    return overlap / (sum(cue.end - cue.start for cue in cues) or 1)
