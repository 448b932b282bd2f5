"""Parsing WAV headers, since libsndfile accepts truncated files silently."""

import struct
from typing import NamedTuple

from harken.errors import UtteranceError

# Programs that write to a pipe cannot know the length, and put 0 or about 2 or 4 GiB.
_MIN_PLACEHOLDER = 0x7FFF0000
_PCM, _EXTENSIBLE = 1, 0xFFFE
_PLAIN = _PCM, 3, 6, 7, 0x38  # with floats, A-law, mu-law and NMS ADPCM


class WavLayout(NamedTuple):
    is_pcm16: bool
    is_plain: bool
    channels: int
    rate: int
    start: int
    size: int


def is_placeholder(size: int) -> bool:
    return size == 0 or size >= _MIN_PLACEHOLDER


def wav_layout(data: bytes, name: str) -> WavLayout | None:
    """Locate the samples, or return None if this is not a well-formed RIFF WAV file."""
    if data[:4] != b"RIFF" or data[8:12] != b"WAVE":
        return None
    position, description = 12, None
    while position + 8 <= len(data):
        kind, size = struct.unpack_from("<4sI", data, position)
        position += 8
        present = len(data) - position
        if kind == b"fmt " and 16 <= size <= present:
            encoding, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", data, position)
            if encoding == _EXTENSIBLE and size >= 26:
                (encoding,) = struct.unpack_from("<H", data, position + 24)
            is_pcm16 = encoding == _PCM and bits == 16 and channels > 0
            description = is_pcm16, encoding in _PLAIN, channels, rate
        elif kind == b"data" and description:
            only_tags_follow = data[position : position + 4] in (b"LIST", b"id3 ")
            if (size == 0 and not only_tags_follow) or size >= max(present, _MIN_PLACEHOLDER):
                size = present
            # Some recorders count the header as data.
            if size > present + position:
                raise UtteranceError(
                    "damaged audio",
                    f"{name} is cut short: its header promises {size:,} bytes of samples and "
                    f"{present:,} are there. Copy or convert it again.",
                )
            return WavLayout(*description, position, min(size, present))
        position += size + size % 2
    return None


def with_true_size(data: bytes, layout: WavLayout) -> bytes:
    """Return the file with the true size of its samples in place of any placeholder."""
    size = struct.pack("<I", min(layout.size, 0xFFFFFFFF))
    if data[layout.start - 4 : layout.start] == size:
        return data
    return data[: layout.start - 4] + size + data[layout.start :]
