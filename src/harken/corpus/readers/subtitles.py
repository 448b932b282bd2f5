"""Reading SRT and WebVTT as transcripts.

pysubs2 is not used, because it would put WebVTT's notes and any cue with a mistyped time into the
words of the cue before, without an error.
"""

import html
import re
from pathlib import Path
from typing import NamedTuple

from harken import files
from harken.corpus.readers import Request
from harken.errors import DataError
from harken.text.scripts import join_words

_CLOCK = r"(?:(\d{1,4}):)?(\d{1,4}):(\d{1,2}(?:[.,]\d{1,9})?)"
_TIMES = re.compile(rf"{_CLOCK}\s*-+>\s*{_CLOCK}(\s.*)?")
_LIKE_TIMES = re.compile(r"[\d:.,\s-]*-->|\d+:\d\d(:\d\d[.,]\d+\s*\S{1,3}|[\d:.,]*\s*-?>)\s*\d+:\d")
_VOICE = re.compile(r"<v(?:\.\S+)?\s+([^<>]+)>")
_WORD_TIME = re.compile(r"<\d[\d:.]+>")
_MARKUP = re.compile(r"<rt>[^<]*|</?(?:[ibucv]|font|lang|ruby|rt|span)\b[^<>]*>|\{\\[^{}]*\}", re.I)
_NOT_SPEECH = re.compile(r"\[[^\[\]]*\]|[♪♫]|^ *(?:>>|[-–—](?!\d))", re.M)
_BREAK, _FLASH_SECONDS = re.compile(r"\\N|<br ?/?>"), 0.02
_NOT_CUES = re.compile(r"(NOTE|STYLE|REGION)\b")


class Cue(NamedTuple):
    """A stretch of a recording. `place` says where in its file it is written."""

    text: str
    start: float
    end: float
    place: str
    speaker: str | None = None
    fault: str | None = None


def seconds_of(clock: str) -> float | None:
    """Of `1:02:03,5` or `2:03.5`."""
    return _seconds(*found.groups()) if (found := re.fullmatch(_CLOCK, clock)) else None


def _seconds(hours: str | None, minutes: str, seconds: str) -> float:
    return round(3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", ".")), 6)


def cues(path: Path, _: Request) -> list[Cue]:
    """Those with words. Markup and [sounds] are not words."""
    lines = files.read_text(path).split("\n")
    is_vtt = lines[0].startswith("WEBVTT")
    starts = [at for at, line in enumerate(lines) if _LIKE_TIMES.match(line.strip())]
    spans = [_span(lines[at].strip()) for at in starts]
    # Rolling captions show each line in several cues, with a flash of a cue between them.
    is_rolling = any(span and 0 < span[1] - span[0] < _FLASH_SECONDS for span in spans)
    found, shown, reached = [], list[str](), 0.0
    for at, following, span in zip(starts, [*starts[1:], len(lines)], spans, strict=False):
        own, place = (
            _body(lines[at + 1 : following], following < len(lines), is_vtt),
            f"line {at + 1}",
        )
        if not span:
            found.append(Cue("", 0, 0, place, fault="expected 00:00:01,000 --> 00:00:02,500"))
            continue
        voices = {html.unescape(name).strip() for line in own for name in _VOICE.findall(line)}
        said = _words(own)
        goes_on = len(said) > 1 or span[0] - reached < _FLASH_SECONDS
        is_repeat = is_rolling and goes_on and said[:1] == shown[-1:]
        shown, reached = said, span[1]
        if text := join_words(said[is_repeat:]):
            found.append(Cue(text, *span, place, voices.pop() if len(voices) == 1 else None))
    if not found:
        raise DataError(f"{path} has no cue with words. Give SRT or WebVTT.")
    return found


def _body(lines: list[str], has_next: bool, is_vtt: bool) -> list[str]:
    """Without the next cue's number or name, and without comments."""
    if has_next and lines:
        is_apart = len(lines) > 1 and not lines[-2].strip()
        is_label = lines[-1].strip().isdecimal() or (is_vtt and is_apart)
        lines = lines[:-1] if is_label else lines
    for at in range(1, len(lines)):
        if is_vtt and not lines[at - 1].strip() and _NOT_CUES.match(lines[at]):
            return lines[:at]
    return lines


def _span(line: str) -> tuple[float, float] | None:
    times = _TIMES.fullmatch(line)
    return (_seconds(*times.groups()[:3]), _seconds(*times.groups()[3:6])) if times else None


def _words(lines: list[str]) -> list[str]:
    """Of each line that has any."""
    plain = _MARKUP.sub("", _WORD_TIME.sub("", _BREAK.sub("\n", "\n".join(lines))))
    spoken = _NOT_SPEECH.sub(" ", html.unescape(plain)).split("\n")
    return [" ".join(words) for line in spoken if (words := line.split())]
