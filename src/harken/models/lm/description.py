from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field, PositiveInt

from harken.features.front_end import FrontEnd
from harken.models.description import Description, ModelSpec
from harken.search.interfaces import Search
from harken.text import Tokenizer


class NoFeatures(FrontEnd):
    takes_audio: ClassVar[bool] = False
    size: ClassVar[int] = 0


class LanguageModelDescription(Description):
    network: ClassVar[str] = "harken.models.lm.network:LanguageModelNetwork"
    searches: ClassVar[Mapping[str, Search]] = {}
    features: ClassVar[Any] = NoFeatures
    trainer: ClassVar[str] = "harken.training.text_trainer:TextTrainer"
    tester: ClassVar[str] = ""
    min_bins: ClassVar[int] = 0

    width: PositiveInt = Field(650, description="Units of the embedding and of each LSTM layer.")
    layers: PositiveInt = Field(2, description="LSTM layers.")
    dropout: float = Field(0.2, ge=0, lt=1, description="Dropout rate.")

    def text_scorer(self, spec: ModelSpec, tokenizer: Tokenizer, device: Any) -> Any:
        from harken.models.lm.scorer import NeuralScorer  # loads PyTorch

        return NeuralScorer(spec, tokenizer, device)
