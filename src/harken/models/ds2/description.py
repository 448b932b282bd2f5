from collections.abc import Mapping
from typing import ClassVar, Literal

from pydantic import Field, PositiveInt

from harken.errors import ConfigError
from harken.models.encoder_description import EncoderDescription
from harken.models.layers.config import SubsamplingConfig
from harken.search import DecodeOptions
from harken.search.ctc import ctc_greedy_search, ctc_prefix_beam_search
from harken.search.graph_search import graph_search
from harken.search.interfaces import Search
from harken.settings import Settings


class RecurrentConfig(Settings):
    """The defaults are those of PaddleSpeech's model for LibriSpeech."""

    kind: Literal["lstm", "gru"] = Field("lstm", description="The recurrent layers' type.")
    width: PositiveInt = Field(1024, description="Units of a layer, in each direction.")
    layers: PositiveInt = Field(5, description="Each is followed by a layer norm.")
    bidirectional: bool = Field(True, description="If false, it can carry its state over chunks.")
    dense: tuple[PositiveInt, ...] = Field((), description="The sizes of ReLU layers after them.")
    dropout: float = Field(0, ge=0, lt=1, description="Dropout rate.")
    feature_floor: float | None = Field(None, description="Lower features are raised to this.")
    subsampling: SubsamplingConfig = SubsamplingConfig(channels=32)


class DeepSpeech2Description(EncoderDescription):
    network: ClassVar[str] = "harken.models.ds2.network:DeepSpeech2Network"
    searches: ClassVar[Mapping[str, Search]] = {
        "ctc_prefix_beam_search": ctc_prefix_beam_search,
        "graph_search": graph_search,
        "ctc_greedy_search": ctc_greedy_search,
    }

    encoder: RecurrentConfig = RecurrentConfig()

    def search(self, options: DecodeOptions) -> tuple[str, Search]:
        if options.chunk and self.encoder.bidirectional:
            raise ConfigError("A bidirectional model needs the whole utterance. Leave --chunk out.")
        return super().search(options)
