"""Demuxing a track while measuring the damaged audio that FFmpeg skips silently."""

import math
import re
from collections.abc import Iterator
from typing import Any

import av

Packets = Iterator[tuple[Any, float]]
_MAX_HEADER_BYTES, _MAX_TRAILING_SHARE = 512, 0.01  # bytes outside packets in an intact file
_MAX_FRAME_BYTES = {"mp2": 2881, "mp3": 2881, "ac3": 3840, "aac": 8191}
_ONE_PACKET_SECONDS = 1  # one lost MPEG-TS packet loses all the frames that were sent with it
_TAG = re.compile(rb"ID3[\2-\4]\0|APETAGEX|LYRICSBEGIN")


def packets_with_losses(container: Any, track: Any, data: Any) -> Packets:
    """Yield each packet with the seconds that were lost before it. `data` is the file's bytes."""
    format, codec = container.format.name.split(",")[0], track.codec_context.codec.canonical_name
    if format in ("matroska", "ogg"):
        return _demux_pages(container, track)
    if format in ("mp3", "aac", "ac3", "wav") and codec in _MAX_FRAME_BYTES:
        return _demux_raw_frames(container, track, data, _MAX_FRAME_BYTES[codec])
    if format == "mpegts" and len(container.streams) == 1:  # other streams' bytes would fill gaps
        return _demux_mpegts(container, track)
    return ((packet, 0) for packet in container.demux(track))


def _seconds(packet: Any) -> float:
    return float(packet.duration * packet.time_base) if packet.duration else 0.0


def _demux_raw_frames(container: Any, track: Any, data: Any, max_frame_bytes: int) -> Packets:
    """Raw frames have no timestamps, so bytes that are neither frames nor tags measure the loss."""
    end, size, seconds = None, 0, 0.0
    for packet in container.demux(track):
        lost = 0.0
        if packet.pos is not None or (end and not packet.size):
            # A WAV file is read in blocks, whose frames all report the block's position.
            start = packet.pos if end is None else end
            end = max(start, packet.pos) + packet.size if packet.size else len(data)
            if (skipped := end - start - max_frame_bytes) <= 0:
                size, seconds = size + packet.size, seconds + _seconds(packet)
            elif size and not _TAG.search(data[start:end]):
                lost = skipped * seconds / size
        yield packet, lost


def _demux_mpegts(container: Any, track: Any) -> Packets:
    """A gap in time is a loss only if it takes up bytes, as a gap in the recording does not."""
    position, size, seconds, end_time = None, 0, 0.0, None
    for packet in container.demux(track):
        lost = 0.0
        if packet.pts is not None:
            time = float(packet.pts * packet.time_base)
            gap = 0 if end_time is None else time - end_time
            end_time = time + _seconds(packet)
            step = packet.pos - position if packet.pos is not None and position is not None else 0
            if gap <= _seconds(packet):
                size, seconds = size + step, seconds + _seconds(packet)
            elif size and step * seconds > gap * size / 2:
                lost = max(0, gap - _ONE_PACKET_SECONDS)
            position = position if packet.pos is None else packet.pos
        yield packet, lost


def _demux_pages(container: Any, track: Any) -> Packets:
    """In Ogg and Matroska, a gap in time is a loss only where bytes were skipped too."""
    page, size, has_skipped, ends = math.inf, 0, False, dict[int, float]()
    for packet in container.demux():
        if packet.pos is not None and packet.pos != page:  # a page's packets share one position
            has_skipped = packet.pos - page - size > _MAX_HEADER_BYTES
            page, size = packet.pos, 0
        size, gap = size + packet.size, 0.0
        if not packet.size and packet.pts is None:  # the end, which damage may have brought on
            has_skipped = container.size - page - size > _MAX_TRAILING_SHARE * container.size
            gap = (container.duration or 0) / av.time_base - max(ends.values(), default=0)
        elif packet.pts is not None:
            time = float(packet.pts * packet.time_base)
            gap = time - ends.get(packet.stream.index, time)
            ends[packet.stream.index] = time + _seconds(packet)
        if packet.stream.index == track.index:
            yield packet, max(gap, 0) if has_skipped else 0
