from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from harken.models.ctc_searches import CTC_SEARCHES
from harken.models.hub import HubDescription
from harken.search.interfaces import Search
from harken.settings import Settings

_LEAST_VARIANCE = 1e-7


class Samples(Settings):
    """Each sample is a frame of one value."""

    size: ClassVar[int] = 1

    sample_frequency: int = Field(16000, ge=1000, le=384_000, description="In hertz.")
    standardize: bool = Field(True, description="Give each utterance mean 0 and variance 1.")

    @property
    def frame_shift(self) -> float:
        return 1000 / self.sample_frequency

    def frames(self, samples: int) -> int:
        return samples

    def compute(self, samples: np.ndarray) -> np.ndarray:
        if self.standardize and len(samples):
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + _LEAST_VARIANCE)
        return np.array(samples, np.float32)[:, None]


class Wav2Vec2Description(HubDescription):
    network: ClassVar[str] = "harken.models.wav2vec2.network:Wav2Vec2Network"
    searches: ClassVar[Mapping[str, Search]] = CTC_SEARCHES
    features: ClassVar[Any] = Samples
    model_types: ClassVar[tuple[str, ...]] = (
        *("wav2vec2", "hubert", "wavlm", "data2vec-audio"),
        *("unispeech", "unispeech-sat", "wav2vec2-conformer"),
    )
    finetuning: ClassVar[Mapping[str, Any]] = {
        "augment.frequency_masks": 0,
        "augment.time_mask_frames": 1600,
        "train.learning_rate": 1e-4,
        "train.freeze": 0.5,
    }

    convolutions: tuple[tuple[PositiveInt, PositiveInt], ...] = Field(
        (), description="The kernel and the stride of each layer that takes the samples."
    )
    masks_padding: bool = Field(False, description="Whether it was trained with padding masked.")

    def output_frames(self, frames: Any) -> Any:
        for kernel, stride in self.convolutions:
            frames = (frames - kernel) // stride + 1
        return frames
