from collections.abc import Iterator
from typing import Any, cast

from torch import Tensor, nn
from torch.nn import functional

from harken.losses.sequence import ctc_loss
from harken.losses.transducer import joint_logits, piecewise_transducer_loss
from harken.models.ctc_network import CtcNetwork
from harken.models.description import ModelSpec
from harken.models.layers.encoder import Encoder
from harken.models.layers.transducer import NetworkJoiner, Predictor
from harken.models.parts import ExampleInputs, Part, transducer_parts
from harken.models.transducer.description import TransducerDescription
from harken.search.interfaces import BLANK_ID


class TransducerNetwork(CtcNetwork):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.config = config = cast(TransducerDescription, spec.description)
        tokens = len(spec.tokenizer)
        self.encoder = Encoder(config.encoder, spec.features.size)
        self.ctc = nn.Linear(config.encoder.width, tokens)
        self.project = nn.Linear(config.encoder.width, config.joint_width)
        self.predictor = Predictor(config.predictor, tokens, config.joint_width)
        self.out = nn.Linear(config.joint_width, tokens)

    def output_layers(self) -> list[nn.Module]:
        return [*super().output_layers(), self.out]

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Any, label_lengths: Any
    ) -> dict[str, Tensor]:
        frames, lengths = self.encoder(feats, feat_lengths)
        ctc = ctc_loss(self.ctc_logits(frames), lengths, labels, label_lengths)
        predictions, _ = self.predictor(functional.pad(labels.clamp(min=0), (1, 0), value=BLANK_ID))
        transducer = piecewise_transducer_loss(
            self.project(frames), predictions, self.out, labels, lengths, label_lengths, "sum"
        )
        loss = transducer.lerp(ctc, self.config.ctc_weight)
        return {"loss": loss, "ctc": ctc, "transducer": transducer}

    def joiner(self, frames: Tensor) -> NetworkJoiner:
        return NetworkJoiner(self, frames)

    def join(self, frames: Tensor, predictions: Tensor) -> Tensor:
        """Map (rows, joint_width) of each to (rows, tokens) log-probabilities."""
        return joint_logits(frames, predictions, self.out.weight, self.out.bias).log_softmax(-1)

    def parts(self, spec: ModelSpec) -> Iterator[Part]:
        yield from super().parts(spec)
        yield from transducer_parts(self, ExampleInputs(spec, self.encoder))
