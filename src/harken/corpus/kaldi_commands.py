"""The commands in `wav.scp`. Plain conversions are parsed, and others run only on request."""

import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from harken.corpus.utterance import Command
from harken.errors import UtteranceError

_FILE = r"""(?P<file>"[^"$`]+"|'[^']+'|[^-\s|;&<>$`'"][^\s|;&<>$`'"]*)"""
_SOX_TYPE = r"(?:(?:-t \.?(?:wav|flac|sph|mp3|ogg)|-V\d?|-q) )*"
# A change of rate or sample type is left out: Harken makes its own, to suit the model.
_SOX_OUTPUT = r"(?:(?:-t \.?wav|-r \d+k?|-c 1|-b \d+|-e signed(?:-integer)?) )*"
_SOX_EFFECTS = r"(?: rate \d+k?| channels 1)*"
_FLAC_FLAG = r"(?:-[cds]+|--stdout|--decode|--silent)"
_FFMPEG_QUIET = r"(?:(?:-v \S+|-loglevel \S+|-nostdin|-hide_banner|-y) )*"
_FFMPEG_OUTPUT = r"(?:(?:-f wav|-ar \d+|-ab \S+|-ac 1|-(?:acodec|c:a) pcm_s16le) )*"
_CONVERSIONS = [
    re.compile(r"(?:[\w./-]*/)?" + pattern)
    for pattern in (
        rf"cat {_FILE}",
        rf"flac (?:{_FLAC_FLAG} )+{_FILE}(?: {_FLAC_FLAG})*",
        rf"sph2pipe (?:(?:-f (?:wav|rif)|-p|-c (?P<channel>[12])) )*{_FILE}",
        rf"sox {_SOX_TYPE}{_FILE} {_SOX_OUTPUT}-(?: remix (?P<channel>[1-9]\d*))?{_SOX_EFFECTS}",
        rf"ffmpeg {_FFMPEG_QUIET}-i {_FILE} {_FFMPEG_QUIET}{_FFMPEG_OUTPUT}(?:-|pipe:1)",
    )
]


def parse_conversion(line: str) -> tuple[str, int | None] | None:
    """The file and channel that a command merely converts, or None if it does more."""
    words = re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", line)
    for conversion in _CONVERSIONS:
        if match := conversion.fullmatch(" ".join(words)):
            channel = match.groupdict().get("channel")
            return match["file"].strip("\"'"), int(channel) - 1 if channel else None
    return None


def mixes_channels(line: str) -> bool:
    """Whether a line of `wav.scp` asks sox or ffmpeg for mono."""
    return bool(re.search(r"\b(sox\s.*\s(-c|channels)|ffmpeg\s.*\s-ac)\s+1\b.*\|", line))


def run(command: Command) -> bytes:
    result = subprocess.run(command.line, shell=True, capture_output=True, stdin=subprocess.DEVNULL)
    if result.returncode:
        stderr = " ".join(result.stderr.decode(errors="replace").split())[-300:]
        raise UtteranceError(
            "command failed",
            f"`{command.line}` ended with status {result.returncode}: {stderr}. Try it in a shell.",
        )
    return result.stdout


def source_of(
    line: str, find: Callable[[str], Path], allow_commands: bool, where: str
) -> tuple[Path | Command, int | None]:
    """A command's source and channel: itself if it may run, or else the file that it converts."""
    if allow_commands:
        return Command(line), None
    if parsed := parse_conversion(line):
        return find(parsed[0]), parsed[1]
    raise UtteranceError(
        "command not allowed",
        f"{where} is the command `{line}`. If you trust it, pass --allow-commands.",
    )
