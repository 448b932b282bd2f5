"""What `transcribe` writes for a transcript, in each format."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from harken.cli import flags

if TYPE_CHECKING:
    from harken.recognizer import SubtitleLimits, Transcript

Format = Literal["text", "json", "srt", "vtt", "ctm", "rttm"]


@dataclass(frozen=True)
class Writer:
    format: Format
    limits: "SubtitleLimits"

    def text(
        self, transcript: "Transcript", about: dict[str, str], name: str, channel: int | None
    ) -> str:
        """`about` goes into JSON, and `name` into CTM and RTTM."""
        from harken.recognizer import formats

        match self.format:
            case "json":
                plain = about | flags.given(channel=channel) | transcript.as_dict()
                return json.dumps(plain) + "\n"
            case "ctm":
                return formats.as_ctm(transcript.words or (), name, channel or 0)
            case "rttm":
                return formats.as_rttm(transcript.turns or (), name)
            case "srt":
                return formats.as_srt(transcript, self.limits)
            case "vtt":
                return formats.as_vtt(transcript, self.limits)
        return formats.as_text(transcript)
