"""Whisper's log-mel frames."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from harken.errors import UtteranceError
from harken.features.front_end import FrontEnd
from harken.features.slaney import mel_energies

_RATE, _HOP, _WINDOW = 16000, 160, 400
_TAIL_SAMPLES = 4800  # of silence, from which the model can tell that the speech has ended
_MIN_LOG, _RANGE = -10, 8  # in powers of ten


class WhisperFeatures(FrontEnd):
    sample_frequency: ClassVar[int] = _RATE
    frame_shift: ClassVar[float] = 1000 * _HOP / _RATE

    size: int = Field(80, ge=1, le=1024, description="Mel bins.")
    window_frames: int = Field(3000, ge=100, le=30_000, description="The longest input.")
    fill_window: bool = Field(True, description="Pad to the window, as Whisper was trained.")

    @property
    def max_seconds(self) -> float:
        return self.window_frames * _HOP / _RATE

    def frames(self, samples: int) -> int:
        count = (samples + _TAIL_SAMPLES) // _HOP
        return self.window_frames if self.fill_window else min(count, self.window_frames)

    def compute(self, samples: np.ndarray) -> np.ndarray:
        if len(samples) > self.window_frames * _HOP:
            limit = self.max_seconds
            detail = f"it lasts {len(samples) / _RATE:.1f} s, and Whisper takes {limit:g}. Cut it."
            raise UtteranceError("too long", detail)
        if not samples.any():  # the model would invent a word for digital silence
            return np.empty((0, self.size), np.float32)
        count = self.frames(len(samples))
        # The frames after these hold only padding.
        unpadded = min(count, (len(samples) + _WINDOW) // _HOP + 1)
        padded = np.pad(samples, (0, unpadded * _HOP - len(samples)))
        padded = np.pad(padded, _WINDOW // 2, "reflect")
        energies = mel_energies(padded, _RATE, np.hanning(_WINDOW + 1)[:-1], _HOP, self.size)
        logs = np.full((count, self.size), _MIN_LOG, np.float32)
        logs[:unpadded] = np.log10(energies[:unpadded].clip(min=10.0**_MIN_LOG))
        return (logs.clip(min=logs.max() - _RANGE) + 4) / 4

    def without_padding(self, features: np.ndarray) -> np.ndarray:
        """Drop the run of equal frames at the end."""
        differs = (features != features[-1:]).any(1)
        return features[: len(features) - differs[::-1].argmax()] if len(features) else features

    def part(self, features: np.ndarray, frames: range) -> np.ndarray:
        kept = features[frames.start : frames.stop]
        floor = max(kept.max() - _RANGE / 4, (_MIN_LOG + 4) / 4)
        padding = self.frames(len(kept) * _HOP) - len(kept)
        return np.pad(kept, ((0, padding), (0, 0)), constant_values=min(floor, kept.min()))
