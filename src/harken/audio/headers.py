"""Reading a file's length from its headers, since FFmpeg accepts truncated files silently."""

import re
from typing import Any

_LAST_OGG_PAGE = 4
_START_BYTES = 1024


def is_truncated(format: str, data: Any) -> bool:
    """Whether a Matroska or Ogg file ends early. `format` is FFmpeg's name for the container."""
    if format == "matroska":
        return _matroska_size(data[:_START_BYTES]) > len(data)
    return format == "ogg" and not _ends_with_a_page(data)


def _matroska_size(start: bytes) -> int:
    """Return where the header says that the segment ends, or 0 if a live recorder left it open."""
    offset = start.find(b"\x18\x53\x80\x67") + 4
    if not 4 <= offset < len(start):
        return 0
    width = 9 - start[offset].bit_length()
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(start[offset : offset + width]) & unknown
    return 0 if size == unknown else offset + width + size


def _ends_with_a_page(data: Any) -> bool:
    """Whether the last Ogg page is whole. Only a page flagged as the last may have a tag after."""
    page = data.rfind(b"OggS\0", 0)
    if (lacing := page + 27) > len(data):
        return False
    body = lacing + data[lacing - 1]
    end = body + sum(data[lacing:body])
    return bool(end == len(data) or (end < len(data) and data[page + 5] & _LAST_OGG_PAGE))


def id3_size(data: Any) -> int:
    """Return the size of an ID3 tag at the start, or 0 if there is none."""
    size = sum(byte << 7 * digit for digit, byte in enumerate(data[6:10][::-1]))
    return 10 + size if data[:3] == b"ID3" else 0


def mp3_frames(data: Any) -> int:
    """Return the frame count in an MP3 file's Xing header, or 0 if it states none."""
    start = id3_size(data)
    header = re.search(rb"(?:Xing|Info)\0\0\0(.)(....)", data[start : start + 50], re.DOTALL)
    return int.from_bytes(header[2]) if header and header[1][0] & 1 else 0
