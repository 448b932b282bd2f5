from collections.abc import Iterator
from typing import cast

from torch import nn

from harken.models.ctc_network import CtcNetwork
from harken.models.description import ModelSpec
from harken.models.ds2.description import DeepSpeech2Description
from harken.models.layers.recurrent_encoder import RecurrentEncoder
from harken.models.parts import ExampleInputs, Part, encoder_parts


class DeepSpeech2Network(CtcNetwork):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        config = cast(DeepSpeech2Description, spec.description)
        self.encoder = RecurrentEncoder(config.encoder, spec.features.size)
        self.ctc = nn.Linear(self.encoder.width, len(spec.tokenizer))

    def parts(self, spec: ModelSpec) -> Iterator[Part]:
        return encoder_parts(self, ExampleInputs(spec, self.encoder), takes_chunks=False)
