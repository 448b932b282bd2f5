"""Loading an utterance's samples, and checking them against what its corpus lists."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from harken.audio import decoding
from harken.audio.samples import pick_channel, to_mono
from harken.audio.wav import wav_layout
from harken.corpus import kaldi_commands, parquet_files, stored_features
from harken.corpus.tally import Problem
from harken.corpus.utterance import (
    Archived,
    Command,
    InParquet,
    Packed,
    Source,
    Stored,
    Streamed,
    Utterance,
)
from harken.errors import UtteranceError
from harken.kaldi import Error, streams, waves
from harken.shards import access

# How far a listed time may be from the audio's. Kaldi allows a segment the same overshoot.
TOLERANCE_SECONDS = 0.5
# Twice what the fastest speakers reach. The slack is for single words, trimmed tightly.
_MAX_CHARACTERS_PER_SECOND, _SLACK_CHARACTERS = 50, 10


class Clip(NamedTuple):
    """An utterance's audio, or its stored features.

    Attributes:
        samples: (frames, channels), int16 or float32; for features, (frames, values).
        rate: samples, or feature frames, a second.
        file: the suffix and bytes of a file in a common format that holds exactly these samples.
        cmvn: the speaker's statistics for stored features, perhaps empty; None for audio.
    """

    samples: np.ndarray
    rate: int
    file: tuple[str, bytes] | None = None
    cmvn: np.ndarray | None = None

    @property
    def feature_size(self) -> int:
        return 0 if self.cmvn is None else self.samples.shape[1]

    @property
    def duration(self) -> float:
        return len(self.samples) / self.rate

    def as_file(self) -> tuple[str, bytes]:
        """The original file where there is one, else mono FLAC."""
        if self.file:
            return self.file
        is_mono_pcm16 = self.samples.dtype.kind == "i" and self.samples.shape[1] == 1
        samples = self.samples if is_mono_pcm16 else to_mono(self.samples)
        subtype = "PCM_16" if is_mono_pcm16 else "PCM_24"
        stream = io.BytesIO()
        soundfile.write(stream, samples, self.rate, subtype, format="FLAC")
        return "flac", stream.getvalue()


class ClipLoader:
    """Keeps the last recording, so that its segments do not each decode it again."""

    def __init__(self) -> None:
        self._source: Source | None = None
        self._recording = Clip(np.empty((0, 1)), 1)

    @property
    def is_kaldi_wav(self) -> bool:
        """Whether the last recording is a 16-bit WAV file, the one kind that Kaldi reads."""
        layout = self._recording.file and wav_layout(self._recording.file[1], "the recording")
        return bool(layout and layout.is_pcm16)

    def load(self, utterance: Utterance) -> Clip | Problem:
        name = source_name(utterance.source)
        try:
            if utterance.source != self._source:
                self._recording = _open(utterance.source, name)
                self._source = utterance.source
            clip = _cut(self._recording, utterance, name)
            _check(clip, utterance, name)
        except UtteranceError as error:
            return Problem(utterance.id, error.reason, utterance.located(error.detail))
        return clip

    def load_all(
        self, items: Iterable[Utterance | Problem]
    ) -> Iterator[tuple[Utterance, Clip] | Problem]:
        for item in items:
            if isinstance(item, Problem):
                yield item
            else:
                clip = self.load(item)
                yield clip if isinstance(clip, Problem) else (item, clip)


def by_recording(items: Iterable[Utterance | Problem]) -> list[Utterance | Problem]:
    """Reorder the items so that a recording's segments are adjacent, and it is decoded once."""
    groups: dict[object, list[Utterance | Problem]] = {}
    for item in items:
        groups.setdefault(item.source if isinstance(item, Utterance) else item, []).append(item)
    return [item for group in groups.values() for item in group]


def source_name(source: Source) -> str:
    if isinstance(source, Command):
        return f"the output of `{source.line}`"
    if isinstance(source, InParquet):
        return f"{source.path} (row {source.row + 1} of row group {source.group + 1})"
    if isinstance(source, Path | Archived | Stored):
        return str(source if isinstance(source, Path) else source[0])
    return source.shard.url if isinstance(source, Packed) else source.url


def _open(source: Source, name: str) -> Clip:
    if isinstance(source, Stored):
        return _feature_clip(stored_features.fetch(source), source.frame_rate)
    if isinstance(source, Packed) and source.entry.feature_size:
        return _feature_clip(access.read_audio(*source), source.entry.sample_rate)
    if isinstance(source, Command):
        data = kaldi_commands.run(source)
    elif isinstance(source, Archived):
        try:
            with streams.open_reader(source.location) as reader:
                data = waves.read_wave_file(reader)
        except Error as error:
            raise UtteranceError("unreadable audio", str(error)) from None
    elif isinstance(source, Packed):
        data = access.read_audio(*source)
    elif isinstance(source, InParquet):
        data = parquet_files.fetch(source)
    elif isinstance(source, Streamed):
        data = source.data
    else:
        data = decoding.read_file(source)
    if data[:4] == b"fLaC":
        from harken.audio.flac_kernel import decode_checked_flac  # loads Numba

        decoded = decode_checked_flac(data)
        if decoded and decoding.LOWEST_RATE <= decoded[1] <= decoding.HIGHEST_RATE:
            return Clip(decoded[0][:, None], decoded[1], ("flac", data))
    samples, rate, suffix = decoding.decode(data, name)
    return Clip(samples, rate, (suffix, data) if suffix else None)


def _feature_clip(data: bytes, frame_rate: int) -> Clip:
    frames, statistics = stored_features.unpack(data)
    return Clip(frames, frame_rate, (stored_features.SUFFIX, data), statistics)


def _cut(recording: Clip, utterance: Utterance, name: str) -> Clip:
    samples = pick_channel(recording.samples, utterance.effective_channel, name)
    if utterance.start is not None:
        start, duration = utterance.start, utterance.duration
        end = recording.duration if duration is None else start + duration
        if start >= recording.duration or end > recording.duration + TOLERANCE_SECONDS:
            raise UtteranceError(
                "segment outside its recording",
                f"it runs from {start:.2f} to {end:.2f} s, but {name} ends at "
                f"{recording.duration:.2f} s. Correct the times.",
            )
        samples = samples[round(start * recording.rate) : round(end * recording.rate)]
    return recording if samples.shape == recording.samples.shape else Clip(samples, recording.rate)


def _check(clip: Clip, utterance: Utterance, name: str) -> None:
    if not len(clip.samples):
        raise UtteranceError("empty audio", f"{name} holds no samples for it. Record it again.")
    listed = utterance.duration
    if listed is not None and abs(listed - clip.duration) > max(TOLERANCE_SECONDS, listed / 20):
        raise UtteranceError(
            "wrong duration",
            f"{name} lasts {clip.duration:.2f} s, not the {listed:.2f} s listed. If it is whole, "
            "correct or remove the duration; for a part of it, give an offset.",
        )
    if len(utterance.text) > _MAX_CHARACTERS_PER_SECOND * clip.duration + _SLACK_CHARACTERS:
        raise UtteranceError(
            "transcript too long",
            f"nobody says {len(utterance.text):,} characters in the {clip.duration:.2f} s of "
            f"{name}. Check that they belong together.",
        )
