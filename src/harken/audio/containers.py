"""Compressed audio and the audio of videos, through PyAV, on the recording's own timeline."""

from collections.abc import Iterator
from itertools import chain, groupby
from typing import Any, BinaryIO

import av
import numpy as np

from harken.audio import headers
from harken.audio.packets import Packets, packets_with_losses
from harken.audio.recording import Blocks, check_track, damaged, not_audio, without_name
from harken.errors import UtteranceError

# FFmpeg may detect only these formats, since some others are lists of files or URLs to open.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,dts,eac3,flac,flv,ircam,loas,matroska,mov,mp3,mpeg,"
    "mpegts,mxf,ogg,rm,tta,voc,w64,wav,wv"
)
_SUFFIXES = {("mp3", "mp3"): "mp3", ("ogg", "vorbis"): "ogg", ("ogg", "opus"): "opus"}
_OPUS_RATES = 8000, 12000, 16000, 24000, 48000
_BLOCK_FRAMES = 2**16
_DECODER_ERRORS = av.FFmpegError, OSError, ValueError
_SLACK_SECONDS = {"mp3": 0.3, "mov": 1, "caf": 0.25}
# Bad packets are skipped, as in a player. Beyond these limits too many words would be lost.
_MAX_LOST_SECONDS, _MAX_LOST_SHARE = 0.5, 0.01
# A larger jump in the timestamps is taken to be a reset of the clock.
_MAX_GAP_SECONDS, _MAX_OVERLAP_SECONDS = 600, 0.2
_MIN_GAP_SECONDS = 0.015


def open_container(stream: BinaryIO, data: Any, name: str, track: int | None) -> Blocks:
    """Open audio track number `track`, counted from 0, or with None the file's default track."""
    # Before version 19, a title that is not UTF-8 would be an error.
    lenient: Any = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        stream.seek(0)
        options = {"format_whitelist": _FORMATS}
        container = av.open(without_name(stream), "r", container_options=options, **lenient)
    except _DECODER_ERRORS:
        raise not_audio(name, data) from None
    try:
        format, audio = container.format.name.split(",")[0], _choose_track(container, track, name)
        if headers.is_truncated(format, data):
            raise damaged(name, "it is cut short")
    except UtteranceError:
        container.close()
        raise
    seconds = _stated_seconds(format, audio, data)
    has_video = format != "mp3" and container.streams.video  # in an MP3 file, that is cover art
    is_alone = len(container.streams.audio) == 1 and not has_video
    suffix = _SUFFIXES.get((format, audio.codec_context.codec.canonical_name)) if is_alone else None
    rate, min_seconds = _rate(audio), (seconds or 0) - _SLACK_SECONDS.get(format, 0)
    packets = packets_with_losses(container, audio, data)
    blocks = _blocks(container, packets, rate, min_seconds, name)
    return Blocks(name, rate, audio.codec_context.channels, suffix, seconds, blocks)


def _choose_track(container: Any, number: int | None, name: str) -> Any:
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
    """Return the header's duration; None where FFmpeg only estimates it, as it may for MP3."""
    seconds = float(track.duration * track.time_base) if track.duration else None
    if format == "mp3" and seconds and (frames := headers.mp3_frames(data)):
        return min(seconds, frames * (1152 if track.rate >= 32000 else 576) / (track.rate or 1))
    return seconds if format in ("mov", "caf") else None


def _rate(track: Any) -> int:
    """Return the track's rate. For Opus FFmpeg reports 48 kHz, so the header's is used."""
    head = track.codec_context.extradata or b""
    if head.startswith(b"OpusHead") and (recorded := int.from_bytes(head[12:16], "little")):
        return next((rate for rate in _OPUS_RATES if rate >= recorded), _OPUS_RATES[-1])
    return int(track.rate)


def _blocks(
    container: Any, packets: Packets, rate: int, min_seconds: float, name: str
) -> Iterator[np.ndarray]:
    count = 0
    try:
        with container:
            start = (container.start_time or 0) / av.time_base
            for frame in _converted(_with_silence(_frames(packets, name), start), rate):
                count += frame.samples
                yield frame.to_ndarray().reshape(frame.samples, -1)
    except UtteranceError:
        raise
    except av.error.PatchWelcomeError:
        cause = "it joins recordings of different kinds, or uses a rare feature"
        raise damaged(name, cause) from None
    except _DECODER_ERRORS as error:
        raise damaged(name, error) from None
    if count / rate < min_seconds:
        raise damaged(name, f"it is cut short, at {count / rate:.2f} s")


def _frames(packets: Packets, name: str) -> Iterator[Any]:
    """Decode the packets, skipping bad ones, and raise if too much audio is lost."""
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
    if lost > max(_MAX_LOST_SECONDS, _MAX_LOST_SHARE * (kept + lost)):
        raise damaged(name, f"{lost:.2f} s of it cannot be decoded")


def _with_silence(frames: Iterator[Any], time: float) -> Iterator[Any]:
    """Insert silence where the audio starts late or has a gap, so that words keep their times."""
    min_gap = _MIN_GAP_SECONDS
    for number, frame in enumerate(frames):
        seconds = frame.samples / frame.rate
        min_gap = max(min_gap, 0.9 * seconds)  # less than a frame is jitter
        gap = 0 if frame.time is None else frame.time - time
        if min_gap < gap < _MAX_GAP_SECONDS:
            for remaining in range(round(gap * frame.rate), 0, -_BLOCK_FRAMES):
                zeros = np.zeros(
                    (frame.layout.nb_channels, min(remaining, _BLOCK_FRAMES)), np.float32
                )
                silence = av.AudioFrame.from_ndarray(zeros, "fltp", frame.layout)
                silence.rate = frame.rate
                yield silence
        is_jitter = number > 0 and -_MAX_OVERLAP_SECONDS < gap <= min_gap
        time += seconds + (0 if is_jitter else gap)
        frame.pts = None
        yield frame


def _converted(frames: Iterator[Any], rate: int) -> Iterator[Any]:
    """Convert to interleaved floats in the first frame's layout, which a broadcast may change."""
    layout = None
    runs = groupby(frames, lambda frame: (frame.format.name, frame.layout, frame.rate))
    for (_, run_layout, _), run in runs:
        layout = layout or run_layout
        converter = av.AudioResampler("flt", layout, rate, _BLOCK_FRAMES)
        for frame in chain(run, [None]):  # None flushes the converter
            yield from converter.resample(frame)
