import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from harken.errors import UtteranceError
from harken.models import hub
from harken.search.attention import attention
from harken.search.interfaces import Search
from harken.settings import Settings

OWN_TOKENS = 2  # the blank and the unknown token come before the hub's own
_RATE, _HOP = 16000, 160
_TAIL_SAMPLES = 4800  # of silence, by which it knows that the speech has ended


@functools.cache
def _extractor(bins: int) -> Any:
    return hub.transformers().WhisperFeatureExtractor(bins)


class WhisperFeatures(Settings):
    """Whisper's own log-mel frames, as `transformers` computes them."""

    sample_frequency: ClassVar[int] = _RATE
    frame_shift: ClassVar[float] = 1000 * _HOP / _RATE

    size: int = Field(80, ge=1, le=1024, description="Mel bins.")
    window_frames: int = Field(3000, ge=100, le=30_000, description="The most that it takes.")
    fill_window: bool = Field(True, description="Pad every clip to that, as Whisper was trained.")

    @property
    def most_seconds(self) -> float:
        return self.window_frames * _HOP / _RATE

    def frames(self, samples: int) -> int:
        own = (samples + _TAIL_SAMPLES) // _HOP
        return self.window_frames if self.fill_window else min(own, self.window_frames)

    def compute(self, samples: np.ndarray) -> np.ndarray:
        if len(samples) > self.window_frames * _HOP:
            limit = self.most_seconds
            detail = f"it lasts {len(samples) / _RATE:.1f} s, and Whisper takes {limit:g}. Cut it."
            raise UtteranceError("too long", detail)
        if not samples.any():  # for which it would invent a word
            return np.empty((0, self.size), np.float32)
        length = self.frames(len(samples)) * _HOP
        found = _extractor(self.size)(samples, sampling_rate=_RATE, max_length=length)
        return np.ascontiguousarray(found["input_features"][0].T)


class WhisperDescription(hub.HubDescription):
    """Its ids of tokens are the hub's."""

    network: ClassVar[str] = "harken.models.whisper.network:WhisperNetwork"
    searches: ClassVar[Mapping[str, Search]] = {"attention": attention}
    features: ClassVar[Any] = WhisperFeatures
    model_types: ClassVar[tuple[str, ...]] = ("whisper",)
    finetuning: ClassVar[Mapping[str, Any]] = {
        "features.fill_window": False,
        "data.max_seconds": 30,
        "train.learning_rate": 1e-4,
    }

    prompt: tuple[NonNegativeInt, ...] = Field(
        (0,), min_length=1, description="The tokens before the text; a language's comes second."
    )
    languages: dict[str, NonNegativeInt] = Field({}, description="The token of each.")
    suppressed: tuple[NonNegativeInt, ...] = Field((), description="Tokens that it never gives.")
    suppressed_first: tuple[NonNegativeInt, ...] = Field((), description="Nor these, at first.")
    alignment_heads: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = Field(
        (), description="The layer and the head of each cross-attention that follows the speech."
    )
    most_tokens: PositiveInt = Field(444, description="Of a transcript.")

    @property
    def language_codes(self) -> Sequence[str]:
        return list(self.languages) or ["en"]

    def output_frames(self, frames: Any) -> Any:
        return (frames + 1) // 2

    def frames_needed(self, labels: Sequence[int]) -> int:
        if len(labels) >= self.most_tokens:
            detail = f"it has {len(labels)} tokens, and Whisper takes {self.most_tokens - 1}."
            raise UtteranceError("transcript too long", f"{detail} Cut it into segments.")
        return 1
