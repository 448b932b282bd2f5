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
from harken.models.parakeet import hub_folder
from harken.models.parakeet.front_end import ParakeetFeatures
from harken.search import DecodeOptions
from harken.search.ctc import ctc_search
from harken.search.interfaces import Search
from harken.search.tdt import tdt_greedy_search
from harken.segment.comfort_noise import Noise
from harken.settings import Settings


class FastConformerConfig(Settings):
    width: PositiveInt = Field(1024, description="The size of an encoder frame.")
    heads: PositiveInt = Field(8, description="Attention heads.")
    feed_forward: PositiveInt = Field(4096, description="Hidden units of a feed-forward layer.")
    blocks: PositiveInt = Field(24, description="Blocks in the stack.")
    conv_kernel: PositiveInt = Field(9, description="Frames that the convolution spans.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout rate.")
    halvings: int = Field(3, ge=1, le=5, description="How often the frame rate is halved.")
    channels: PositiveInt = Field(256, description="Filters of the subsampling convolutions.")
    scales_input: bool = Field(False, description="Scale the blocks' input by sqrt(width).")

    @property
    def block(self) -> EncoderConfig:
        """The same sizes, in the form that the shared Conformer block takes."""
        sizes = {"width", "heads", "feed_forward", "conv_kernel", "dropout"}
        fixed = {"positions": "absolute", "conv_norm": "batch", "causal": False}
        return EncoderConfig.parse(self.model_dump(include=sizes) | fixed, "the encoder")

    @property
    def block_groups(self) -> list[range]:
        """The blocks that each of an export's encoder files holds."""
        weights = 4 * self.width * self.feed_forward + 8 * self.width**2
        return part_names.block_groups(self.blocks, weights)


class TdtConfig(Settings):
    """A transducer that also predicts how many frames to advance by (Xu and others, 2023)."""

    predictor: PredictorConfig = PredictorConfig(kind="lstm", width=640, layers=2)
    durations: tuple[NonNegativeInt, ...] = Field(
        (0, 1, 2, 3, 4), min_length=1, description="The possible advances, in encoder frames."
    )


class ParakeetDescription(Description):
    network: ClassVar[str] = "harken.models.parakeet.network:ParakeetNetwork"
    features: ClassVar[type[FrontEnd]] = ParakeetFeatures
    pause_seconds: ClassVar[float] = math.inf
    noise: ClassVar[Noise] = "in silence"  # noise after the speech often makes it emit nothing
    may_skip_pieces: ClassVar[bool] = True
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
        "nvidia/parakeet-tdt-0.6b-v3": hub_folder.EUROPEAN_LANGUAGES,
        "nvidia/parakeet-ctc-0.6b": ("en",),
    }

    encoder: FastConformerConfig = FastConformerConfig()
    tdt: TdtConfig | None = Field(None, description="Null means a CTC head instead.")
    languages: tuple[str, ...] = Field(("en",), description="The languages that the model knows.")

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
        """A shorter gap, decoded alone, often gets a word of the wrong language."""
        return 2.2 if self.tdt else None

    @property
    def parts(self) -> tuple[str, ...]:
        later = map(part_names.later_encoder, range(2, len(self.encoder.block_groups) + 1))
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
        supported = {
            "hidden_act": "silu",
            "subsampler_hidden_act": "relu",
            "subsampling_conv_kernel_size": 3,
            "subsampling_conv_stride": 2,
        }
        encoder = config.get("encoder_config")
        encoder = encoder if isinstance(encoder, dict) else {}
        checks = [(encoder, key, value) for key, value in supported.items()]
        for stored, key, value in (*checks, (config, "hidden_act", "relu")):
            if stored.get(key, value) != value:
                raise DataError(
                    f"{name}: its {key} is {stored[key]!r}, and Harken builds only {value!r}. "
                    "Take another model."
                )

    @classmethod
    def read(cls, source: ForeignModel) -> ModelSpec | None:
        config = source.hub_config(cls.hub_types)
        return hub_folder.read_folder(cls, source.path, config) if config else None
