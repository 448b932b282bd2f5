from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field, PositiveInt

from harken.models.description import Description
from harken.search.interfaces import Search
from harken.settings import Settings


class NoFeatures(Settings):
    size: ClassVar[int] = 0


class LanguageModelDescription(Description):
    network: ClassVar[str] = "harken.models.lm.network:LanguageModelNetwork"
    searches: ClassVar[Mapping[str, Search]] = {}
    features: ClassVar[Any] = NoFeatures
    fewest_bins: ClassVar[int] = 0

    width: PositiveInt = Field(650, description="Units of the embedding and of each LSTM layer.")
    layers: PositiveInt = Field(2, description="LSTM layers.")
    dropout: float = Field(0.2, ge=0, lt=1, description="Dropout rate.")
