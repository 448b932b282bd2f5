"""Compressed sound and the sound of videos, through PyAV, on the recording's own timeline."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any, BinaryIO

import av
import numpy as np

from harken.audio import headers
from harken.audio.packets import Packets, packets_with_losses
from harken.audio.recording import Blocks, check_track, damaged, nameless, not_audio
from harken.errors import UtteranceError

# FFmpeg finds the format among these alone: some of its others are lists of files or URLs to open.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,dts,eac3,flac,flv,ircam,loas,matroska,mov,mp3,mpeg,"
    "mpegts,mxf,ogg,rm,tta,voc,w64,wav,wv"
)
_SUFFIXES = {("mp3", "mp3"): "mp3", ("ogg", "vorbis"): "ogg", ("ogg", "opus"): "opus"}
_OPUS_RATES = 8000, 12000, 16000, 24000, 48000
_BLOCK_FRAMES = 2**16
_FAULTS = av.FFmpegError, OSError, ValueError
_SLACK_SECONDS = {"mp3": 0.3, "mov": 1, "caf": 0.25}
# A player passes over a bad packet. With more than this lost, too many words would be.
_MOST_LOST_SECONDS, _MOST_LOST_SHARE = 0.5, 0.01
# Beyond these, a jump in the timestamps is a clock that was set anew.
_MOST_GAP_SECONDS, _MOST_OVERLAP_SECONDS = 600, 0.2
_LEAST_GAP_SECONDS = 0.015


def open_container(stream: BinaryIO, data: Any, name: str, track: int | None) -> Blocks:
    """`track` counts audio tracks from 0. None takes the one that a player would."""
    # Before version 19, a title that is not UTF-8 would be an error.
    lenient: Any = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        stream.seek(0)
        options = {"format_whitelist": _FORMATS}
        container = av.open(nameless(stream), "r", container_options=options, **lenient)
    except _FAULTS:
        raise not_audio(name, data) from None
    try:
        format, sound = container.format.name.split(",")[0], _choose(container, track, name)
        if headers.is_cut_short(format, data):
            raise damaged(name, "it is cut short")
    except UtteranceError:
        container.close()
        raise
    seconds = _stated_seconds(format, sound, data)
    is_alone = len(container.streams.audio) == 1 and (
        format == "mp3" or not container.streams.video
    )
    suffix = _SUFFIXES.get((format, sound.codec_context.codec.canonical_name)) if is_alone else None
    rate, least = _rate(sound), (seconds or 0) - _SLACK_SECONDS.get(format, 0)
    blocks = _blocks(container, packets_with_losses(container, sound, data), rate, least, name)
    return Blocks(name, rate, sound.codec_context.channels, suffix, seconds, blocks)


def _choose(container: Any, number: int | None, name: str) -> Any:
    tracks = list(container.streams.audio)
    if not tracks:
        raise UtteranceError("unreadable audio", f"{name} has no sound. Check the file.")
    if number is None:
        track = max(tracks, key=lambda each: bool(each.disposition & av.stream.Disposition.default))
    else:
        check_track(number, len(tracks), name)
        track = tracks[number]
    if not track.codec_context:
        raise UtteranceError("unreadable audio", f"{name} has an unknown codec. Convert it.")
    return track


def _stated_seconds(format: str, track: Any, data: Any) -> float | None:
    """For other formats, and for MP3 files that were joined, FFmpeg only estimates it."""
    seconds = float(track.duration * track.time_base) if track.duration else None
    if format == "mp3" and seconds and (frames := headers.mp3_frames(data)):
        return min(seconds, frames * (1152 if track.rate >= 32000 else 576) / (track.rate or 1))
    return seconds if format in ("mov", "caf") else None


def _rate(track: Any) -> int:
    """FFmpeg gives all Opus at 48 kHz, but the header tells at which rate it was recorded."""
    head = track.codec_context.extradata or b""
    if head.startswith(b"OpusHead") and (recorded := int.from_bytes(head[12:16], "little")):
        return next((rate for rate in _OPUS_RATES if rate >= recorded), _OPUS_RATES[-1])
    return int(track.rate)


def _blocks(
    container: Any, packets: Packets, rate: int, least_seconds: float, name: str
) -> Iterator[np.ndarray]:
    count = 0
    try:
        with container:
            start = (container.start_time or 0) / av.time_base
            for each in _converted(_with_silence(_frames(packets, name), start), rate):
                count += each.samples
                yield each.to_ndarray().reshape(each.samples, -1)
    except UtteranceError:
        raise
    except av.error.PatchWelcomeError:
        raise damaged(
            name, "it joins recordings of different kinds, or uses a rare feature"
        ) from None
    except _FAULTS as error:
        raise damaged(name, error) from None
    if count / rate < least_seconds:
        raise damaged(name, f"it is cut short, at {count / rate:.2f} s")


def _frames(packets: Packets, name: str) -> Iterator[Any]:
    """Those of the packets that can be decoded."""
    kept, lost, seconds, fault = 0.0, 0.0, 0.0, None
    for packet, skipped in packets:
        lost += skipped
        try:
            frames = packet.decode()
        except av.FFmpegError as error:
            lost, fault = lost + seconds, error
            continue
        for frame in frames:
            kept += (seconds := frame.samples / frame.rate)
            yield frame
    if fault and not kept:
        raise damaged(name, fault)
    if lost > max(_MOST_LOST_SECONDS, _MOST_LOST_SHARE * (kept + lost)):
        raise damaged(name, f"{lost:.2f} s of it cannot be decoded")


def _with_silence(frames: Iterator[Any], reached: float) -> Iterator[Any]:
    """Where the sound starts late or has a gap, so that each word keeps its time."""
    least = _LEAST_GAP_SECONDS
    for number, frame in enumerate(frames):
        seconds = frame.samples / frame.rate
        least = max(least, 0.9 * seconds)  # less than a frame is jitter
        gap = 0 if frame.time is None else frame.time - reached
        if least < gap < _MOST_GAP_SECONDS:
            for left in range(round(gap * frame.rate), 0, -_BLOCK_FRAMES):
                zeros = np.zeros((frame.layout.nb_channels, min(left, _BLOCK_FRAMES)), np.float32)
                silence = av.AudioFrame.from_ndarray(zeros, "fltp", frame.layout)
                silence.rate = frame.rate
                yield silence
        is_jitter = number > 0 and -_MOST_OVERLAP_SECONDS < gap <= least
        reached += seconds + (0 if is_jitter else gap)
        frame.pts = None
        yield frame


def _converted(frames: Iterator[Any], rate: int) -> Iterator[Any]:
    """To interleaved floats with the first frame's channels, which a broadcast may change."""
    layout = None
    for (_, own, _), run in groupby(
        frames, lambda each: (each.format.name, each.layout, each.rate)
    ):
        layout = layout or own
        converter = av.AudioResampler("flt", layout, rate, _BLOCK_FRAMES)
        for frame in chain(run, [None]):  # None empties the converter
            yield from converter.resample(frame)
