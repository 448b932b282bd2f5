from collections.abc import Mapping
from typing import ClassVar

from harken.errors import ConfigError
from harken.models.ctc_searches import CTC_SEARCHES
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
