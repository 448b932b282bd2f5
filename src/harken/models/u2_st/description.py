from collections.abc import Mapping
from typing import ClassVar

from pydantic import Field

from harken.models.layers.config import DecoderConfig
from harken.models.u2.description import U2Description
from harken.search.attention import fullsentence
from harken.search.interfaces import Search


class U2STDescription(U2Description):
    network: ClassVar[str] = "harken.models.u2_st.network:U2STNetwork"
    searches: ClassVar[Mapping[str, Search]] = {"fullsentence": fullsentence}

    decoder: DecoderConfig = DecoderConfig(blocks=6, reverse_blocks=0)
    asr_weight: float = Field(
        0.5, ge=0, lt=1, description="The transcript's share of the loss; at 0 it is not used."
    )
    translation_ctc_weight: float = Field(
        0,
        ge=0,
        lt=1,
        description="CTC's share of the translation's loss. Above 0, CTC guides the search too, "
        "which helps where there is little speech.",
    )

    @property
    def targets(self) -> tuple[str, ...]:
        return ("translation", "text") if self.asr_weight else ("translation",)

    def is_aligned(self, target: str) -> bool:
        return target == "text" or self.translation_ctc_weight > 0
