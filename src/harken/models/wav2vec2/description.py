import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from harken.errors import DataError
from harken.features.front_end import FrontEnd
from harken.foreign import hub
from harken.foreign.model import ForeignModel, ForeignWeights
from harken.models.description import CTC_SEARCHES, ModelSpec
from harken.models.hub import CONFIG, HubDescription
from harken.models.wav2vec2.vocabulary import token_rows
from harken.search import DecodeOptions
from harken.search.interfaces import Search
from harken.text import Tokenizer

_MIN_VARIANCE = 1e-7


class Samples(FrontEnd):
    """The raw waveform as features: each sample is a frame of one value."""

    size: ClassVar[int] = 1

    sample_frequency: int = Field(16000, ge=1000, le=384_000, description="The sample rate.")
    standardize: bool = Field(True, description="Give each utterance mean 0 and variance 1.")

    @property
    def frame_shift(self) -> float:
        return 1000 / self.sample_frequency

    def frames(self, samples: int) -> int:
        return samples

    def compute(self, samples: np.ndarray) -> np.ndarray:
        if self.standardize and len(samples):
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + _MIN_VARIANCE)
        return np.array(samples, np.float32)[:, None]


class Wav2Vec2Description(HubDescription):
    network: ClassVar[str] = "harken.models.wav2vec2.network:Wav2Vec2Network"
    searches: ClassVar[Mapping[str, Search]] = CTC_SEARCHES
    features: ClassVar[Any] = Samples
    hub_types: ClassVar[tuple[str, ...]] = (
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
        (), description="The kernel size and stride of each layer of the feature extractor."
    )
    masks_padding: bool = Field(False, description="Whether to mask padding during training.")

    def output_frames(self, frames: Any) -> Any:
        for kernel, stride in self.convolutions:
            frames = (frames - kernel) // stride + 1
        return frames

    @classmethod
    def check_hub_config(cls, config: Mapping[str, Any], name: object) -> None:
        if "ForCTC" not in str(config.get("architectures")):
            raise DataError(f"{name} has no CTC head. Take a model that was tuned for recognition.")
        if config.get("add_adapter") or config.get("adapter_attn_dim"):
            raise DataError(f"{name} has adapters, which Harken cannot run. Take a model without.")

    @classmethod
    def read(cls, source: ForeignModel) -> ModelSpec | None:
        if not (config := source.hub_config(cls.hub_types)):
            return None
        folder = source.path
        with hub.json_errors(folder):
            weights, stored = hub.find_weights(folder), hub.preprocessing(folder)
            description = cls(
                convolutions=tuple(zip(config["conv_kernel"], config["conv_stride"], strict=True)),
                masks_padding=stored.get("return_attention_mask", False),
            )
            features = Samples(
                sample_frequency=stored["sampling_rate"],
                standardize=stored.get("do_normalize", True),
            )
            rows = token_rows(folder, config["vocab_size"])
        read = functools.partial(_read_weights, weights, [*rows.values()])
        return ModelSpec(
            "wav2vec2",
            description,
            features,
            Tokenizer("characters", list(rows)),
            DecodeOptions(),
            files={CONFIG: folder / hub.CONFIG},
            foreign=ForeignWeights(weights, read),
        )


def _read_weights(path: Path, rows: list[int | None], network: Any) -> dict[str, Any]:
    from harken.models.wav2vec2 import weights  # loads PyTorch

    return weights.read(path, rows, network)
