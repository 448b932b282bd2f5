"""A track's packets, and the sound between them that FFmpeg passes over without a word."""

import math
import re
from collections.abc import Iterator
from typing import Any

import av

Packets = Iterator[tuple[Any, float]]
_MOST_HEADER_BYTES, _MOST_TRAILING_SHARE = 512, 0.01  # of what holds no sound in a sound file
_MOST_FRAME_BYTES = {"mp2": 2881, "mp3": 2881, "ac3": 3840, "aac": 8191}
_ONE_PACKET_SECONDS = 1  # of a broadcast: all the frames that were sent with it go too
_TAG = re.compile(rb"ID3[\2-\4]\0|APETAGEX|LYRICSBEGIN")


def packets_with_losses(container: Any, track: Any, data: Any) -> Packets:
    """Each with the seconds that were lost before it. `data` is the file's bytes."""
    format, codec = container.format.name.split(",")[0], track.codec_context.codec.canonical_name
    if format in ("matroska", "ogg"):
        return _of_pages(container, track)
    if format in ("mp3", "aac", "ac3", "wav") and codec in _MOST_FRAME_BYTES:
        return _of_bare_frames(container, track, data, _MOST_FRAME_BYTES[codec])
    if format == "mpegts" and len(container.streams) == 1:  # or others might fill a gap with bytes
        return _of_a_broadcast(container, track)
    return ((packet, 0) for packet in container.demux(track))


def _seconds(packet: Any) -> float:
    return float(packet.duration * packet.time_base) if packet.duration else 0.0


def _of_bare_frames(container: Any, track: Any, data: Any, most: int) -> Packets:
    """They have no times, so the bytes that are neither frames nor tags tell how much is lost."""
    reached, size, seconds = None, 0, 0.0
    for packet in container.demux(track):
        lost = 0.0
        if packet.pos is not None or (reached and not packet.size):
            # A WAV file is read in blocks, whose frames all have the block's place.
            start = packet.pos if reached is None else reached
            reached = max(start, packet.pos) + packet.size if packet.size else len(data)
            if (rubbish := reached - start - most) <= 0:
                size, seconds = size + packet.size, seconds + _seconds(packet)
            elif size and not _TAG.search(data[start:reached]):
                lost = rubbish * seconds / size
        yield packet, lost


def _of_a_broadcast(container: Any, track: Any) -> Packets:
    """A recorded gap takes no bytes, and a damaged stretch as many as its sound did."""
    place, bytes_, seconds, reached = None, 0, 0.0, None
    for packet in container.demux(track):
        lost = 0.0
        if packet.pts is not None:
            time = float(packet.pts * packet.time_base)
            gap, reached = time - (time if reached is None else reached), time + _seconds(packet)
            step = packet.pos - place if packet.pos is not None and place is not None else 0
            if gap > _seconds(packet):
                lost = max(0, gap - _ONE_PACKET_SECONDS) * bool(
                    bytes_ and step * seconds > gap * bytes_ / 2
                )
            else:
                bytes_, seconds = bytes_ + step, seconds + _seconds(packet)
            place = place if packet.pos is None else packet.pos
        yield packet, lost


def _of_pages(container: Any, track: Any) -> Packets:
    """A loss is a gap in time where bytes were skipped too. A recorded gap has none."""
    place, size, has_skipped, ends = math.inf, 0, False, dict[int, float]()
    for packet in container.demux():
        if packet.pos is not None and packet.pos != place:  # a page's packets share one place
            has_skipped = packet.pos - place - size > _MOST_HEADER_BYTES
            place, size = packet.pos, 0
        size, gap = size + packet.size, 0.0
        if not packet.size and packet.pts is None:  # the end: early, if nothing follows the rubbish
            has_skipped = container.size - place - size > _MOST_TRAILING_SHARE * container.size
            gap = (container.duration or 0) / av.time_base - max(ends.values(), default=0)
        elif packet.pts is not None:
            time = float(packet.pts * packet.time_base)
            gap = time - ends.get(packet.stream.index, time)
            ends[packet.stream.index] = time + float((packet.duration or 0) * packet.time_base)
        if packet.stream.index == track.index:
            yield packet, max(gap, 0) * has_skipped
