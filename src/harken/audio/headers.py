"""What a file says of its own length. FFmpeg reads one that was cut short without a word."""

import re
from typing import Any

_LAST_OGG_PAGE = 4
_START_BYTES = 1024


def is_cut_short(format: str, data: Any) -> bool:
    """`format` is FFmpeg's name for it."""
    if format == "matroska":
        return _matroska_size(data[:_START_BYTES]) > len(data)
    return format == "ogg" and not _ends_with_a_page(data)


def _matroska_size(start: bytes) -> int:
    """Where the header says that the segment ends; 0 if a live recorder left that open."""
    at = start.find(b"\x18\x53\x80\x67") + 4
    if not 4 <= at < len(start):
        return 0
    width = 9 - start[at].bit_length()
    unknown = 2 ** (7 * width) - 1
    size = int.from_bytes(start[at : at + width]) & unknown
    return 0 if size == unknown else at + width + size


def _ends_with_a_page(data: Any) -> bool:
    """A tag may follow the page that says that it is the last."""
    at = data.rfind(b"OggS\0", 0)
    if (lacing := at + 27) > len(data):
        return False
    body = lacing + data[lacing - 1]
    end = body + sum(data[lacing:body])
    return bool(end == len(data) or (end < len(data) and data[at + 5] & _LAST_OGG_PAGE))


def id3_size(data: Any) -> int:
    """Of a tag at the start; 0 if there is none."""
    size = sum(byte << 7 * place for place, byte in enumerate(data[6:10][::-1]))
    return 10 + size if data[:3] == b"ID3" else 0


def mp3_frames(data: Any) -> int:
    """The number that the first frame, after any ID3 tag, states; 0 if it states none."""
    at = id3_size(data)
    if not (found := re.search(rb"(?:Xing|Info)\0\0\0(.)(....)", data[at : at + 50], re.DOTALL)):
        return 0
    return int.from_bytes(found[2]) if found[1][0] & 1 else 0
