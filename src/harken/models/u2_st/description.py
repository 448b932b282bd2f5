from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from harken.foreign import paddle_keys
from harken.foreign.config_converter import ConfigConverter
from harken.foreign.model import ForeignModel
from harken.models import checkpoints, part_names
from harken.models.description import ModelSpec
from harken.models.layers.config import DecoderConfig
from harken.models.u2 import foreign
from harken.models.u2.description import U2Description
from harken.search.attention import fullsentence
from harken.search.interfaces import Search

_PADDLE_HEADS = [
    (r"^decoder", "st_decoder"),
    (r"^transcript_decoder", "decoder"),
    (r"^transcript_ctc", "ctc.ctc_lo"),
]


class U2STDescription(U2Description):
    network: ClassVar[str] = "harken.models.u2_st.network:U2STNetwork"
    searches: ClassVar[Mapping[str, Search]] = {"fullsentence": fullsentence}
    pause_seconds: ClassVar[float] = 0.6  # a translation needs its whole sentence

    decoder: DecoderConfig = DecoderConfig(blocks=6, reverse_blocks=0)
    asr_weight: float = Field(
        0.5, ge=0, lt=1, description="The transcript's share of the loss; at 0 it is not used."
    )
    translation_ctc_weight: float = Field(
        0,
        ge=0,
        lt=1,
        description="CTC's share of the translation's loss. Above 0, CTC joins the search too, "
        "which helps where there is little speech.",
    )

    @property
    def targets(self) -> tuple[str, ...]:
        return ("translation", "text") if self.asr_weight else ("translation",)

    def is_aligned(self, target: str) -> bool:
        return target == "text" or self.translation_ctc_weight > 0

    @property
    def parts(self) -> tuple[str, ...]:
        has_ctc = self.translation_ctc_weight > 0
        return tuple(each for each in super().parts if has_ctc or each != part_names.HEAD)

    @classmethod
    def convert_recipe(cls, values: Mapping[str, Any], path: Path) -> ConfigConverter | None:
        keys = paddle_keys.begin(values, path)
        if keys and keys.get("model_conf.asr_weight") is not None:
            return foreign.convert_paddle(keys, "u2_st")
        return None

    @classmethod
    def read(cls, source: ForeignModel) -> ModelSpec | None:
        return checkpoints.read_paddle(cls, source, _read_weights)


def _read_weights(path: Path, keys: ConfigConverter, folders: list[Path], network: Any) -> Any:
    from harken.models.u2.weights import from_paddle  # loads PyTorch

    return from_paddle(path, keys, folders, network, _PADDLE_HEADS)
