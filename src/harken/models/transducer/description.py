from collections.abc import Mapping
from typing import ClassVar, Literal

from pydantic import Field, PositiveInt

from harken.models.ctc_searches import CTC_SEARCHES
from harken.models.encoder_description import EncoderDescription
from harken.models.layers.config import EncoderConfig
from harken.search.interfaces import Search
from harken.search.transducer import transducer_beam_search, transducer_greedy_search
from harken.settings import Settings


class PredictorConfig(Settings):
    kind: Literal["stateless", "lstm"] = Field(
        "stateless", description="`stateless` sees only the last `context` tokens."
    )
    width: PositiveInt = Field(256, description="Values for a token.")
    context: PositiveInt = Field(2, description="Tokens that a stateless predictor sees.")
    layers: PositiveInt = Field(1, description="Layers of an LSTM predictor.")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout rate.")


class TransducerDescription(EncoderDescription):
    network: ClassVar[str] = "harken.models.transducer.network:TransducerNetwork"
    searches: ClassVar[Mapping[str, Search]] = {
        "transducer_beam_search": transducer_beam_search,
        **CTC_SEARCHES,
        "transducer_greedy_search": transducer_greedy_search,
    }

    encoder: EncoderConfig = EncoderConfig()
    predictor: PredictorConfig = PredictorConfig()
    joint_width: PositiveInt = Field(512, description="Hidden units of the joint network.")
    ctc_weight: float = Field(0.25, gt=0, lt=1, description="CTC's share of the loss.")
