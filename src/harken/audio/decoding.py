"""Any supported file to its samples, refusing damage that libsndfile would let pass."""

import io
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from harken.audio.wav import wav_layout, with_true_size
from harken.errors import UtteranceError

SUFFIXES = frozenset({"wav", "flac", "ogg", "oga", "opus", "mp3", "sph", "nist", "aif", "aiff"})
LOWEST_RATE, HIGHEST_RATE = 1_000, 768_000

_BLOCK_FRAMES = 2**20
_UNKNOWN_LENGTH = 2**62
_LOSSY_SLACK_SECONDS = 0.25
_SIXTEEN_BITS_OR_FEWER = {"PCM_16", "PCM_S8", "PCM_U8", "ULAW", "ALAW"}
_SUFFIX_OF_FORMAT = {"WAV": "wav", "FLAC": "flac", "OGG": "ogg", "MP3": "mp3"}

Source = str | os.PathLike[str] | bytes


class Recording(NamedTuple):
    """Decoded audio.

    Attributes:
        samples: (frames, channels); int16 where that loses nothing, else float32.
        suffix: the usual ending of files of this format, if it is one that most programs read.
    """

    samples: np.ndarray
    rate: int
    suffix: str | None


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        reason = "missing audio" if isinstance(error, FileNotFoundError) else "unreadable audio"
        cause = getattr(error, "strerror", error)
        raise UtteranceError(reason, f"{path}: {cause}. Check the path.") from None


def decode(data: bytes, name: str) -> Recording:
    """Decode a whole file, whatever its name says it is. Errors call it `name`."""
    layout = wav_layout(data, name)
    if layout and layout.is_pcm16:
        count = layout.size // (2 * layout.channels) * layout.channels
        samples = np.frombuffer(data, "<i2", count, layout.start)
        recording = Recording(samples.reshape(-1, layout.channels), layout.rate, "wav")
    else:
        recording = _decode_with_libsndfile(with_true_size(data, layout) if layout else data, name)
    if not LOWEST_RATE <= recording.rate <= HIGHEST_RATE:
        raise _damaged(name, f"its header gives a rate of {recording.rate} Hz")
    if recording.samples.dtype.kind == "f" and not np.isfinite(recording.samples).all():
        raise _damaged(name, "some samples are NaN or infinite")
    return recording


def _damaged(name: str, cause: str) -> UtteranceError:
    return UtteranceError("damaged audio", f"{name}: {cause}. Copy or convert it again.")


class _ForwardFile(soundfile.SoundFile):
    """soundfile seeks after each read, which upsets MP3 and fails on FLAC of unknown length."""

    def seekable(self) -> bool:
        return False


def _decode_with_libsndfile(data: bytes, name: str) -> Recording:
    if data.startswith(b"NIST_1A") and b"shorten" in data[:1024]:
        raise UtteranceError(
            "unreadable audio",
            f"{name} is SPHERE compressed with Shorten. Convert it with `sph2pipe -f wav`.",
        )
    try:
        file = _ForwardFile(io.BytesIO(data))
    except soundfile.LibsndfileError:
        raise UtteranceError(
            "damaged audio",
            f"{name} is {'damaged or not' if data else 'empty, not'} WAV, FLAC, Ogg, Opus, MP3 "
            "or SPHERE audio. Copy or convert it again.",
        ) from None
    with file:
        dtype = "int16" if file.subtype in _SIXTEEN_BITS_OR_FEWER else "float32"
        # In blocks, so that a damaged length in the header cannot claim all memory.
        block = min(file.frames + 1, _BLOCK_FRAMES)
        blocks: list[np.ndarray] = []
        try:
            while not blocks or len(blocks[-1]) == block:
                blocks.append(file.read(block, dtype, always_2d=True))
        except soundfile.LibsndfileError as error:
            raise _damaged(name, f"decoding failed ({error.error_string.rstrip('.')})") from None
        samples = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        if _is_cut_short(file, data, len(samples)):
            raise _damaged(name, f"it is cut short, at {len(samples) / file.samplerate:.2f} s")
        suffix = "opus" if file.subtype == "OPUS" else _SUFFIX_OF_FORMAT.get(file.format)
        return Recording(samples, file.samplerate, suffix)


def _is_cut_short(file: soundfile.SoundFile, data: bytes, decoded: int) -> bool:
    promised = file.frames if file.frames < _UNKNOWN_LENGTH else 0
    if file.format == "NIST":
        count = re.search(rb"sample_count -i (\d+)", data[:1024])
        # Some corpora count the samples of all channels together.
        return (
            count is not None
            and int(count[1]) not in (decoded, decoded * file.channels)
            and int(count[1]) > decoded
        )
    if file.format == "MP3" and not _states_mp3_length(data):
        return False
    if file.format == "OGG" and _ends_inside_ogg_page(data):
        return True
    slack = _LOSSY_SLACK_SECONDS * file.samplerate if file.format in ("MP3", "OGG") else 0
    return decoded < promised - slack


def _states_mp3_length(data: bytes) -> bool:
    """Without a Xing or Info frame, the length that the decoder gives is only a guess."""
    start = 0
    if data.startswith(b"ID3"):
        start = 10 + sum(
            byte << shift for byte, shift in zip(data[6:10], (21, 14, 7, 0), strict=False)
        )
    return re.search(b"Xing|Info", data[start : start + 64]) is not None


def _ends_inside_ogg_page(data: bytes) -> bool:
    position = 0
    while data.startswith(b"OggS", position):
        lacing = position + 27
        if lacing > len(data):
            return True
        body = lacing + data[lacing - 1]
        position = body + sum(data[lacing:body])
    return position > len(data)
