"""The base of the families that build their network from the hub's `config.json`."""

import math
from typing import ClassVar

from pydantic import Field

from harken.errors import ConfigError
from harken.models.description import Description, TrainingInputs
from harken.search import DecodeOptions
from harken.search.interfaces import Search
from harken.text import Tokenizer

CONFIG = "hub_config.json"


class HubDescription(Description):
    """The model folder keeps the hub's `config.json` as `hub_config.json`."""

    pause_seconds: ClassVar[float] = math.inf
    files: ClassVar[tuple[str, ...]] = (CONFIG,)

    dropout: float | None = Field(
        None, ge=0, lt=1, description="The blocks' dropout rate; null keeps the published one."
    )

    def make_tokenizer(self, sources: TrainingInputs) -> Tokenizer | None:
        if not sources.start:
            raise ConfigError(
                "This family starts from all of a hub model. Use `harken train finetune --init "
                "MODEL`, and leave train.init as it is."
            )
        return None

    def search(self, options: DecodeOptions) -> tuple[str, Search]:
        if options.chunk:
            raise ConfigError("A hub model takes the whole utterance. Leave --chunk out.")
        return super().search(options)
