from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from harken.foreign.config_converter import ConfigConverter
from harken.foreign.model import ForeignModel
from harken.models import part_names
from harken.models.description import CTC_SEARCHES, ModelSpec
from harken.models.encoder_description import EncoderDescription
from harken.models.layers.config import DecoderConfig, EncoderConfig
from harken.models.u2 import foreign
from harken.search.attention import attention, attention_rescoring, joint_ctc_attention
from harken.search.interfaces import Search


class U2Description(EncoderDescription):
    network: ClassVar[str] = "harken.models.u2.network:U2Network"
    searches: ClassVar[Mapping[str, Search]] = {
        "attention_rescoring": attention_rescoring,
        "joint_ctc_attention": joint_ctc_attention,
        "attention": attention,
        **CTC_SEARCHES,
    }

    encoder: EncoderConfig = EncoderConfig()
    decoder: DecoderConfig = DecoderConfig()
    ctc_weight: float = Field(0.3, gt=0, lt=1, description="CTC's share of the loss.")
    reverse_weight: float = Field(
        0.3, gt=0, lt=1, description="The right-to-left decoder's share of the attention loss."
    )
    label_smoothing: float = Field(0.1, ge=0, lt=1, description="The decoders' label smoothing.")
    length_normalized_loss: bool = Field(
        False, description="Divide the attention loss by tokens, not by utterances."
    )

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.encoder.width % self.decoder.heads:
            raise ValueError(f"encoder.width must divide by decoder.heads ({self.decoder.heads})")
        return self

    @property
    def parts(self) -> tuple[str, ...]:
        reverse = [part_names.REVERSE_DECODER] if self.decoder.reverse_blocks else []
        return *super().parts, part_names.DECODER, *reverse

    @classmethod
    def convert_recipe(cls, values: Mapping[str, Any], path: Path) -> ConfigConverter | None:
        return foreign.convert_recipe(values, path)

    @classmethod
    def read(cls, source: ForeignModel) -> ModelSpec | None:
        return foreign.read_wenet(cls, source) or foreign.read_paddle(cls, source)
