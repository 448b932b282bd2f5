from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from harken.errors import ConfigError
from harken.foreign.config_converter import ConfigConverter
from harken.foreign.model import ForeignModel
from harken.models import checkpoints
from harken.models.description import CTC_SEARCHES, ModelSpec
from harken.models.ds2 import paddle
from harken.models.encoder_description import EncoderDescription
from harken.models.layers.config import RecurrentConfig
from harken.search import DecodeOptions
from harken.search.interfaces import Search


class DeepSpeech2Description(EncoderDescription):
    network: ClassVar[str] = "harken.models.ds2.network:DeepSpeech2Network"
    searches: ClassVar[Mapping[str, Search]] = CTC_SEARCHES

    encoder: RecurrentConfig = RecurrentConfig()

    def search(self, options: DecodeOptions) -> tuple[str, Search]:
        if options.chunk and self.encoder.bidirectional:
            raise ConfigError("A bidirectional model needs the whole utterance. Leave --chunk out.")
        return super().search(options)

    @classmethod
    def convert_recipe(cls, values: Mapping[str, Any], path: Path) -> ConfigConverter | None:
        return paddle.convert_recipe(values, path)

    @classmethod
    def read(cls, source: ForeignModel) -> ModelSpec | None:
        return checkpoints.read_paddle(cls, source, paddle.read_weights)
