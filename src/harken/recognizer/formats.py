"""A transcript as text, subtitles, CTM or RTTM."""

import html
import itertools
import re
from collections.abc import Sequence
from urllib.parse import quote

from harken.recognizer.subtitles import Cue, SubtitleLimits, cues_of
from harken.recognizer.transcript import Transcript, Turn, Word
from harken.text.scripts import is_right_to_left, join_words

__all__ = ["as_srt", "as_text", "as_vtt"]


def as_text(transcript: Transcript) -> str:
    """Format a transcript as one line, or with speakers as a named line for each change."""
    runs = itertools.groupby(transcript.turns or (), lambda turn: turn.speaker)
    lines = [f"{speaker}: {join_words(turn.text for turn in turns)}" for speaker, turns in runs]
    return "\n".join(lines or [transcript.text]) + "\n"


def as_field(id: str) -> str:
    """Percent-encode what would split a line's first field, or make the line a comment."""
    return re.sub(r"[\s\x00-\x1f\x7f]|%(?=[0-9A-F]{2})|^;(?=;)", lambda match: quote(match[0]), id)


def as_ctm(words: Sequence[Word], name: str, channel: int = 0) -> str:
    """Format each word as its recording, channel from 1, start, length, text and confidence."""
    head = f"{as_field(name)} {channel + 1}"
    return "".join(
        f"{head} {start:.2f} {end - start:.2f} {text} {confidence:.2f}\n"
        for text, start, end, confidence in words
    )


def as_rttm(turns: Sequence[Turn], name: str) -> str:
    return "".join(
        f"SPEAKER {as_field(name)} 1 {start:.3f} {end - start:.3f} <NA> <NA> "
        f"{'_'.join(speaker.split())} <NA> <NA>\n"
        for speaker, start, end, _ in turns
    )


# pysubs2 is not used for SRT and WebVTT, because it reads a backslash in the user's text (`\n`,
# `\h`) as markup, and its times stop at 100 hours.
def as_srt(transcript: Transcript, limits: SubtitleLimits | None = None) -> str:
    """Format a transcript as SRT subtitles. Each new speaker's name begins their text."""
    # SRT has no escapes, so a word joiner keeps players from taking text for tags or times.
    escapes = {"<": "<\u2060", "{": "{\u2060", "-->": "--\u2060>"}
    blocks = []
    for number, cue in enumerate(cues_of(transcript, limits, with_names=True), 1):
        lines = "\n".join(map(_with_direction_marks, cue.lines))
        for sign, escaped in escapes.items():
            lines = lines.replace(sign, escaped)
        blocks.append(f"{number}\n{_times(cue, ',')}\n{lines}\n\n")
    return "".join(blocks)


def as_vtt(transcript: Transcript, limits: SubtitleLimits | None = None) -> str:
    """Format a transcript as WebVTT subtitles. Speakers are named in voice tags."""
    blocks = ["WEBVTT\n\n"]
    for cue in cues_of(transcript, limits):
        voice = f"<v {html.escape(cue.speaker, False)}>" if cue.speaker else ""
        lines = html.escape("\n".join(map(_with_direction_marks, cue.lines)), False)
        blocks.append(f"{_times(cue, '.')}\n{voice}{lines}\n\n")
    return "".join(blocks)


def _with_direction_marks(line: str) -> str:
    """Without the marks, many players put the full stop of Arabic or Hebrew at the wrong end."""
    return f"\u200f{line}\u200f" if is_right_to_left(line) else line


def _times(cue: Cue, point: str) -> str:
    return f"{_clock(cue.start, point)} --> {_clock(cue.end, point)}"


def _clock(seconds: float, point: str) -> str:
    whole, thousandths = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{thousandths:03}"
