import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt

from harken.errors import ConfigError, DataError
from harken.features.front_end import FrontEnd
from harken.foreign.model import ForeignModel
from harken.models import part_names
from harken.models.description import CTC_SEARCHES, Description, ModelSpec
from harken.models.layers.config import EncoderConfig, PredictorConfig
from harken.models.parakeet.front_end import ParakeetFeatures
from harken.search import DecodeOptions
from harken.search.ctc import ctc_search
from harken.search.interfaces import Search
from harken.search.tdt import tdt_greedy_search
from harken.segment.comfort_noise import Noise
from harken.settings import Settings

EUROPEAN_LANGUAGES = (
    *("bg", "cs", "da", "de", "el", "en", "es", "et", "fi", "fr", "hr", "hu", "it"),
    *("lt", "lv", "mt", "nl", "pl", "pt", "ro", "ru", "sk", "sl", "sv", "uk"),
)


class FastConformerConfig(Settings):
    width: PositiveInt = Field(1024, description="Values in an encoder frame.")
    heads: PositiveInt = Field(8, description="Attention heads.")
    feed_forward: PositiveInt = Field(4096, description="Hidden units of a feed-forward layer.")
    blocks: PositiveInt = Field(24, description="Blocks in the stack.")
    conv_kernel: PositiveInt = Field(9, description="Frames that the convolution spans.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout rate.")
    halvings: int = Field(3, ge=1, le=5, description="How often the frame rate is halved.")
    channels: PositiveInt = Field(256, description="Of the convolutions that do that.")
    scales_input: bool = Field(False, description="Multiply by the root of the width first.")

    @property
    def block(self) -> EncoderConfig:
        """As the shared Conformer block takes it."""
        sizes = self.model_dump(
            include={"width", "heads", "feed_forward", "conv_kernel", "dropout"}
        )
        kind = {"positions": "absolute", "conv_norm": "batch", "causal": False}
        return EncoderConfig.parse(sizes | kind, "the encoder")

    @property
    def runs_of_blocks(self) -> list[range]:
        """Those that each of an export's files holds."""
        weights = 4 * self.width * self.feed_forward + 8 * self.width**2
        return part_names.runs_of_blocks(self.blocks, weights)


class TdtConfig(Settings):
    """A transducer that also predicts how many frames to go on by (Xu and others, 2023)."""

    predictor: PredictorConfig = PredictorConfig(kind="lstm", width=640, layers=2)
    durations: tuple[NonNegativeInt, ...] = Field(
        (0, 1, 2, 3, 4), min_length=1, description="In encoder frames."
    )


class ParakeetDescription(Description):
    network: ClassVar[str] = "harken.models.parakeet.network:ParakeetNetwork"
    features: ClassVar[type[FrontEnd]] = ParakeetFeatures
    pause_seconds: ClassVar[float] = math.inf
    noise: ClassVar[Noise] = "in silence"  # after a sudden tail it often writes nothing at all
    may_skip_all: ClassVar[bool] = True
    takes_adapters: ClassVar[bool] = True
    finetuning: ClassVar[Mapping[str, Any]] = {
        "augment.frequency_mask_bins": 20,
        "augment.time_masks_per_second": 1,
        "data.batch_seconds": 40,
        "data.max_seconds": 30.5,
        "train.rank": 32,
        "train.adapter_share": 0.7,
        "train.freeze": 0,
        "train.epochs": 2,
        "train.learning_rate": 7e-4,
        "train.keep_best": 1,
        "decode.language": None,
        "decode.piece_seconds": 30,
    }
    hub_types: ClassVar[tuple[str, ...]] = ("parakeet_tdt", "parakeet_ctc")
    published: ClassVar[Mapping[str, Sequence[str]]] = {
        "nvidia/parakeet-tdt-0.6b-v3": EUROPEAN_LANGUAGES,
        "nvidia/parakeet-ctc-0.6b": ("en",),
    }

    encoder: FastConformerConfig = FastConformerConfig()
    tdt: TdtConfig | None = Field(None, description="Null means a CTC head instead.")
    languages: tuple[str, ...] = Field(("en",), description="It tells them apart by itself.")

    @property
    def searches(self) -> Mapping[str, Search]:  # type: ignore[override]
        if not self.tdt:
            return {"ctc_search": ctc_search, **CTC_SEARCHES}
        search = functools.partial(tdt_greedy_search, durations=self.tdt.durations)
        return {"tdt_greedy_search": search}

    @property
    def language_codes(self) -> Sequence[str]:
        return self.languages

    def gap_seconds(self, options: DecodeOptions) -> float | None:
        """Alone, a shorter sound is often given a word of the wrong language."""
        return 2.2 if self.tdt else None

    @property
    def parts(self) -> tuple[str, ...]:
        later = map(part_names.later_encoder, range(2, len(self.encoder.runs_of_blocks) + 1))
        heads = (part_names.PREDICTOR, part_names.JOINER) if self.tdt else (part_names.HEAD,)
        return part_names.ENCODER, *later, *heads

    def output_frames(self, frames: Any) -> Any:
        factor = 2**self.encoder.halvings
        return (frames + factor - 1) // factor

    def search(self, options: DecodeOptions) -> tuple[str, Search]:
        if options.chunk:
            raise ConfigError("Parakeet takes the whole utterance. Leave --chunk out.")
        if options.lm and self.tdt:
            raise ConfigError(
                "This model takes --hotwords, but no --lm. nvidia/parakeet-ctc-0.6b takes both."
            )
        return super().search(options)

    @classmethod
    def check_hub_config(cls, config: Mapping[str, Any], name: object) -> None:
        built = {
            "hidden_act": "silu",
            "subsampler_hidden_act": "relu",
            "subsampling_conv_kernel_size": 3,
            "subsampling_conv_stride": 2,
        }
        encoder = config.get("encoder_config")
        pairs = [(encoder if isinstance(encoder, dict) else {}, *each) for each in built.items()]
        for stored, key, value in (*pairs, (config, "hidden_act", "relu")):
            if stored.get(key, value) != value:
                raise DataError(
                    f"{name}: its {key} is {stored[key]!r}, and Harken builds only {value!r}. "
                    "Take another model."
                )

    @classmethod
    def read(cls, source: ForeignModel) -> ModelSpec | None:
        from harken.models.parakeet.hub_folder import read_folder  # which needs this module

        config = source.hub_config(cls.hub_types)
        return read_folder(source.path, config) if config else None
