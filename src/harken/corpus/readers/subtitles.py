"""Reading SRT and WebVTT as transcripts.

pysubs2 is not used, because it would put WebVTT's notes and any cue with a mistyped time into the
words of the cue before, without an error.
"""

import html
import re
from pathlib import Path
from typing import NamedTuple

from harken import files
from harken.corpus.readers import ReadOptions
from harken.errors import DataError
from harken.text.scripts import join_words

_TIME = r"(?:(\d{1,4}):)?(\d{1,4}):(\d{1,2}(?:[.,]\d{1,9})?)"
_TIMES = re.compile(rf"{_TIME}\s*-+>\s*{_TIME}(\s.*)?")
_LIKE_TIMES = re.compile(r"[\d:.,\s-]*-->|\d+:\d\d(:\d\d[.,]\d+\s*\S{1,3}|[\d:.,]*\s*-?>)\s*\d+:\d")
_VOICE = re.compile(r"<v(?:\.\S+)?\s+([^<>]+)>")
_WORD_TIME = re.compile(r"<\d[\d:.]+>")
_MARKUP = re.compile(r"<rt>[^<]*|</?(?:[ibucv]|font|lang|ruby|rt|span)\b[^<>]*>|\{\\[^{}]*\}", re.I)
_NOT_SPEECH = re.compile(r"\[[^\[\]]*\]|[♪♫]|^ *(?:>>|[-–—](?!\d))", re.M)
_LINE_BREAK = re.compile(r"\\N|<br ?/?>")
_NOT_CUES = re.compile(r"(NOTE|STYLE|REGION)\b")
_FLASH_SECONDS = 0.02


class Cue(NamedTuple):
    """A timed transcript. `place` is where its file has it, and `fault` why it is unusable."""

    text: str
    start: float
    end: float
    place: str
    speaker: str | None = None
    fault: str | None = None


def parse_time(text: str) -> float | None:
    """The seconds of a time such as `1:02:03,5` or `2:03.5`; None for any other text."""
    return _seconds(*match.groups()) if (match := re.fullmatch(_TIME, text)) else None


def _seconds(hours: str | None, minutes: str, seconds: str) -> float:
    return round(3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", ".")), 6)


def cues(path: Path, _: ReadOptions) -> list[Cue]:
    """The file's cues that have words. Markup and [sounds] do not count as words."""
    lines = files.read_text(path).split("\n")
    is_vtt = lines[0].startswith("WEBVTT")
    starts = [index for index, line in enumerate(lines) if _LIKE_TIMES.match(line.strip())]
    spans = [_span(lines[index].strip()) for index in starts]
    # Rolling captions show each line in several cues, with a very short cue between them.
    is_rolling = any(span and 0 < span[1] - span[0] < _FLASH_SECONDS for span in spans)
    result, previous_texts, previous_end = [], list[str](), 0.0
    for start, stop, span in zip(starts, [*starts[1:], len(lines)], spans, strict=False):
        place = f"line {start + 1}"
        if not span:
            result.append(Cue("", 0, 0, place, fault="expected 00:00:01,000 --> 00:00:02,500"))
            continue
        body = _body(lines[start + 1 : stop], stop < len(lines), is_vtt)
        voices = {html.unescape(name).strip() for line in body for name in _VOICE.findall(line)}
        texts = _spoken_lines(body)
        continues = len(texts) > 1 or span[0] - previous_end < _FLASH_SECONDS
        repeats_a_line = is_rolling and continues and texts[:1] == previous_texts[-1:]
        previous_texts, previous_end = texts, span[1]
        if text := join_words(texts[1:] if repeats_a_line else texts):
            result.append(Cue(text, *span, place, voices.pop() if len(voices) == 1 else None))
    if not result:
        raise DataError(f"{path} has no cue with words. Give SRT or WebVTT.")
    return result


def _body(lines: list[str], has_next: bool, is_vtt: bool) -> list[str]:
    """A cue's lines, without the next cue's number or name and without WebVTT's comments."""
    if has_next and lines:
        follows_blank = len(lines) > 1 and not lines[-2].strip()
        if lines[-1].strip().isdecimal() or (is_vtt and follows_blank):
            lines = lines[:-1]
    for index in range(1, len(lines)):
        if is_vtt and not lines[index - 1].strip() and _NOT_CUES.match(lines[index]):
            return lines[:index]
    return lines


def _span(line: str) -> tuple[float, float] | None:
    times = _TIMES.fullmatch(line)
    return (_seconds(*times.groups()[:3]), _seconds(*times.groups()[3:6])) if times else None


def _spoken_lines(lines: list[str]) -> list[str]:
    """The lines without markup and [sounds]. One that is then empty is left out."""
    plain = _MARKUP.sub("", _WORD_TIME.sub("", _LINE_BREAK.sub("\n", "\n".join(lines))))
    spoken = _NOT_SPEECH.sub(" ", html.unescape(plain)).split("\n")
    return [" ".join(words) for line in spoken if (words := line.split())]
