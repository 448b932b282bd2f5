from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field, PositiveInt

from harken.models import part_names
from harken.models.description import CTC_SEARCHES
from harken.models.encoder_description import EncoderDescription
from harken.models.layers.config import EncoderConfig, PredictorConfig
from harken.search.interfaces import Search
from harken.search.transducer import transducer_beam_search, transducer_greedy_search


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

    @property
    def parts(self) -> tuple[str, ...]:
        return *super().parts, part_names.PREDICTOR, part_names.JOINER
