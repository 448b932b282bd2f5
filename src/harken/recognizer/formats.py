"""A transcript as subtitles, or as CTM."""

import html
import re
import textwrap
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from harken.recognizer.transcript import Segment, Transcript, Word
from harken.text.scripts import join_words

_LINE_CHARACTERS, _CUE_SECONDS, _PAUSE_SECONDS, _LINGER_SECONDS = 42, 7, 1, 0.5
_SENTENCE_ENDS = tuple(".?!。？！")


def as_field(id: str) -> str:
    """Percent-encoded where it would split a line's first field, or make the line a comment."""
    return re.sub(r"[\s\x00-\x1f\x7f]|%(?=[0-9A-F]{2})|^;(?=;)", lambda found: quote(found[0]), id)


def as_ctm(words: Sequence[Word], name: str, channel: int = 0) -> str:
    """For each word: the recording, the channel from 1, start, length, word and confidence."""
    head = f"{as_field(name)} {channel + 1}"
    return "".join(
        f"{head} {start:.2f} {end - start:.2f} {text} {confidence:.2f}\n"
        for text, start, end, confidence in words
    )


def as_srt(cues: Sequence[Segment]) -> str:
    """SRT has no escapes, so a word joiner keeps players from taking text for tags or times."""
    apart = {"<": "<\u2060", "{": "{\u2060", "-->": "--\u2060>"}
    blocks = []
    for number, (text, start, end) in enumerate(cues, 1):
        lines = _lines(text)
        for sign, harmless in apart.items():
            lines = lines.replace(sign, harmless)
        blocks.append(f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{lines}\n\n")
    return "".join(blocks)


def as_vtt(cues: Sequence[Segment]) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(_lines(text), False)}\n\n"
        for text, start, end in cues
    )


def cues_of(transcript: Transcript) -> list[Segment]:
    """Up to two lines and seven seconds each; or the segments, where words have no times."""
    if not transcript.words:
        return list(transcript.segments)
    groups = list(_groups(transcript.words))
    last = max([transcript.words[-1].end, *(each.end for each in transcript.segments)])
    limits = [*(words[0].start for words in groups[1:]), last]
    return [
        Segment(
            join_words(each.text for each in words),
            words[0].start,
            max(words[-1].end, min(words[-1].end + _LINGER_SECONDS, limit)),
        )
        for words, limit in zip(groups, limits, strict=True)
    ]


def _groups(words: Sequence[Word]) -> Iterator[list[Word]]:
    group = [words[0]]
    for word in words[1:]:
        if (
            word.start - group[-1].end > _PAUSE_SECONDS
            or word.end - group[0].start > _CUE_SECONDS
            or (group[-1].text.endswith(_SENTENCE_ENDS) and word.start - group[0].start > 1)
            or _lines(join_words(each.text for each in (*group, word))).count("\n") > 1
        ):
            yield group
            group = []
        group.append(word)
    yield group


def _lines(text: str) -> str:
    return "\n".join(textwrap.wrap(text, _LINE_CHARACTERS, break_on_hyphens=False))


def _clock(seconds: float, point: str) -> str:
    whole, thousandths = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{thousandths:03}"
