"""MP3 and Ogg files as parts that libsndfile reads whole.

It stops at the end of the first of several joined files, and at its guess of the length of an MP3
file that states none.
"""

import functools
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

_KILOBITS = {
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}
_RATES, _DIVISORS = (44100, 48000, 32000), {3: 1, 2: 2, 0: 4}
_MP3_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_FRAMES_THAT_PROVE_SYNC = 4
_FIRST_OGG_PAGE, _LAST_OGG_PAGE = 2, 4


class Part(NamedTuple):
    """The bytes `head`, and then the file's from `start` to `end`."""

    head: bytes
    start: int
    end: int


class PartFile:
    """What soundfile needs of a file."""

    def __init__(self, data: Any, part: Part) -> None:
        self._data, self._part, self._at = data, part, 0
        self._size = len(part.head) + part.end - part.start

    def seek(self, offset: int, whence: int = 0) -> None:
        self._at = max(0, offset + (0, self._at, self._size)[whence])

    def tell(self) -> int:
        return self._at

    def read(self, size: int) -> bytes:
        head, start, end = self._part
        first, last = (start + max(0, self._at + each - len(head)) for each in (0, size))
        found = head[self._at : self._at + size] + self._data[first : min(last, end)]
        self._at += len(found)
        return bytes(found)


def after_tag(data: Any, at: int = 0) -> int:
    """Past the ID3 tag at `at`, if there is one."""
    if data[at : at + 3] != b"ID3":
        return at
    return at + 10 + sum(byte << 7 * n for n, byte in enumerate(data[at + 6 : at + 10][::-1]))


def ogg_parts(data: Any) -> list[Part] | None:
    """None if the file ends inside a page, or goes on with something else before its last."""
    starts, at, was_first, is_last = [0], 0, True, False
    while data[at : at + 4] == b"OggS":
        if (lacing := at + 27) > len(data):
            return None
        is_first = bool(data[at + 5] & _FIRST_OGG_PAGE)
        is_last = bool(data[at + 5] & _LAST_OGG_PAGE)
        starts += [at] * (is_first and not was_first)
        body = lacing + data[lacing - 1]
        at, was_first = body + sum(data[lacing:body]), is_first
    if at > len(data) or (at < len(data) and not is_last):
        return None
    return [Part(b"", *span) for span in zip(starts, [*starts[1:], len(data)], strict=True)]


def mp3_parts(data: Any) -> list[Part]:
    """Each starts with a frame that states its length. There are none unless it is layer III."""
    runs: list[list[int]] = []  # start, end, and frames
    kind = None
    for at, size in _frames(data):
        if _stated_frames(data, at) is not None or kind != _kind(data, at):
            runs.append([at, at, 0])
        kind, runs[-1][1:] = _kind(data, at), (at + size, runs[-1][2] + 1)
    parts = []
    for start, end, count in runs:
        stated = _stated_frames(data, start)
        if stated and stated >= count - 2:
            parts.append(Part(b"", start, end))
        elif stated is None:
            parts.append(Part(_length_frame(data, start, count), start, end))
        elif count > 1:
            second = start + _frame_size(data[start : start + 3])
            parts.append(Part(_length_frame(data, start, count - 1), second, end))
    return parts


@functools.lru_cache(1024)
def _frame_size(header: bytes) -> int:
    """0 unless these are a frame's first three bytes."""
    if len(header) < 3 or not _MP3_SYNC.match(header) or header[2] >> 2 & 3 == 3:
        return 0
    version = header[1] >> 3 & 3
    rate = _RATES[header[2] >> 2 & 3] // _DIVISORS[version]
    bits = 1000 * _KILOBITS[version == 3][header[2] >> 4]
    return bits and (144 if version == 3 else 72) * bits // rate + (header[2] >> 1 & 1)


def _kind(data: Any, at: int) -> tuple[int, int, bool]:
    """The version, the rate, and whether it is mono."""
    return data[at + 1] >> 3 & 3, data[at + 2] >> 2 & 3, data[at + 3] >> 6 == 3


def _frames(data: Any) -> Iterator[tuple[int, int]]:
    """The place and size of each, past tags and rubbish."""
    at, is_in_step = 0, False
    while (at := after_tag(data, at)) < len(data):
        size = _frame_size(data[at : at + 3])
        if is_in_step := 0 < size <= len(data) - at and (is_in_step or _starts_frames(data, at)):
            yield at, size
            at += size
        elif found := _MP3_SYNC.search(data, at + 1):
            at = found.start()
        else:
            return


def _starts_frames(data: Any, at: int) -> bool:
    for _ in range(_FRAMES_THAT_PROVE_SYNC):
        if not (size := _frame_size(data[at : at + 3])):
            return False
        at += size
    return True


def _side_bytes(data: Any, at: int) -> int:
    version, _, is_mono = _kind(data, at)
    return ((17, 9), (32, 17))[version == 3][is_mono]


def _stated_frames(data: Any, at: int) -> int | None:
    """What a Xing or Info frame counts after itself; 0 if it does not. None for other frames."""
    tag = at + 4 + _side_bytes(data, at)
    if data[tag : tag + 4] not in (b"Xing", b"Info"):
        return None
    flags, count = struct.unpack(">II", data[tag + 4 : tag + 12].ljust(8, b"\0"))
    return int(count) if flags & 1 else 0


def _length_frame(data: Any, at: int, count: int) -> bytes:
    """A Xing frame of the same kind as the frame at `at`."""
    header = bytes([0xFF, data[at + 1] | 1, 0x90 | data[at + 2] & 0x0C, data[at + 3]])
    frame = header + bytes(_side_bytes(data, at)) + b"Xing" + struct.pack(">II", 1, count)
    return frame.ljust(_frame_size(header[:3]), b"\0")
