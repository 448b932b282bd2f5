"""Audio and spectrograms for the pages, as data URLs or as links to files."""

import base64
import functools
import io
import os
from pathlib import Path
from urllib.parse import quote

import numpy as np

from harken import audio, features

_RATE, MAX_SECONDS = 16000, 120
_QUICK_MP3 = {"b": "40k", "compression_level": "7"}  # over three times as fast as the default
_BINS, _MAX_COLUMNS, _RANGE = 64, 1000, 14  # the range is in natural logarithms: 60 dB
_COLOURS = (0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)


def _start_of(samples: np.ndarray, rate: int) -> np.ndarray:
    return audio.resample(samples[: MAX_SECONDS * rate], rate, _RATE)


class Links:
    """Makes the paths of recordings relative to a page's folder."""

    def __init__(self, folder: Path) -> None:
        start = os.path.realpath(folder)
        self._to = functools.cache(
            lambda path: Path(os.path.relpath(os.path.realpath(path), start))
        )

    def relative(self, path: Path) -> str:
        return (self._to(path.parent) / path.name).as_posix()


def link(relative: str, start: float | None, end: float | None) -> str:
    part = "" if start is None else f"#t={start:.3f}" + (f",{end:.3f}" if end else "")
    return f"./{quote(os.fsencode(relative))}{part}"


def _data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def audio_url(samples: np.ndarray, rate: int) -> str:
    """Encode (samples,) float32 as a data URL of MP3, which is small and plays in any browser."""
    import av  # slow to load

    start = np.pad(_start_of(samples, rate), (0, 1)).astype(np.float32)  # never an empty frame
    frame = av.AudioFrame.from_ndarray(start[None], "fltp", "mono")
    frame.rate = _RATE
    with av.open(stream := io.BytesIO(), "w", "mp3") as file:
        track = file.add_stream("mp3", _RATE, _QUICK_MP3, layout="mono")
        file.mux([*track.encode(frame), *track.encode()])
    return _data_url("audio/mpeg", stream.getvalue())


def spectrogram(samples: np.ndarray, rate: int) -> str:
    """Draw a mel spectrogram up to 8 kHz, as a data URL of PNG."""
    from PIL import Image  # slow to load

    padded = np.pad(_start_of(samples, rate), _RATE // 50)  # so that there is always a frame
    energies = features.fbank(padded, _RATE, num_mel_bins=_BINS)
    energies = energies[:: -(-len(energies) // _MAX_COLUMNS)].T[::-1]
    levels = (energies - max(energies.max(), _RANGE)) / _RANGE + 1
    image = Image.fromarray((255 * levels.clip(0, 1)).astype(np.uint8))
    steps = np.linspace(0, len(_COLOURS) - 1, 256)
    palette = [np.interp(steps, range(len(_COLOURS)), each) for each in zip(*_COLOURS, strict=True)]
    image.putpalette(np.array(palette, np.uint8).T.tobytes())
    image.save(stream := io.BytesIO(), "png")
    return _data_url("image/png", stream.getvalue())
