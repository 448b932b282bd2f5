from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.losses.tdt import tdt_loss
from harken.models import parts
from harken.models.ctc_network import CtcNetwork
from harken.models.description import ModelSpec
from harken.models.inference.convolution import CpuConvolution
from harken.models.layers.transducer import NetworkJoiner, Predictor
from harken.models.network import Encode
from harken.models.parakeet.cpu_subsampling import CpuSubsampling
from harken.models.parakeet.description import ParakeetDescription
from harken.models.parakeet.encoder import FastConformer
from harken.models.parts import ExampleInputs, FunctionModule, Part


class ParakeetNetwork(CtcNetwork):
    can_skip_init: ClassVar[bool] = True
    max_group_frames: ClassVar[float] = 9600

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.config = config = cast(ParakeetDescription, spec.description)
        width, self._tokens = config.encoder.width, len(spec.tokenizer)
        self.encoder = FastConformer(config.encoder, spec.features.size)
        self.ctc = None if config.tdt else nn.Linear(width, self._tokens)
        if tdt := config.tdt:
            self.project = nn.Linear(width, tdt.predictor.width)
            self.predictor = Predictor(tdt.predictor, self._tokens, tdt.predictor.width)
            self.out = nn.Linear(tdt.predictor.width, self._tokens + len(tdt.durations))

    def prepare_to_decode(self, fuse_kernels: bool) -> None:
        sizes = self.config.encoder
        convolution = cast(Any, self.encoder.blocks[0]).convolution
        self.encoder.packs_utterances = fuse_kernels and CpuConvolution.fits(convolution)
        if self.encoder.packs_utterances:  # a step of the search costs much the same for any batch
            self.batch_seconds, self.pads = 240, False
        if fuse_kernels and sizes.halvings > 1 and sizes.channels % 16 == 0:
            self.encoder.subsampling = CpuSubsampling(self.encoder.subsampling)

    def learn_normalisation(self, features: Iterable[np.ndarray]) -> None:
        """Do nothing, since the front end standardises each utterance."""

    def output_layers(self) -> list[nn.Module]:
        return [self.ctc or self.out]

    def wrap_frozen_layers(self, share: float, wrap: Callable[[Encode], Encode]) -> None:
        self.encoder.wrap_frozen_layers(int(share * len(self.encoder.blocks)), wrap)

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Any, label_lengths: Any
    ) -> dict[str, Tensor]:
        if not (tdt := self.config.tdt):
            return super().forward(feats, feat_lengths, labels, label_lengths)
        frames, lengths = self.encoder(feats, feat_lengths)
        predictions, _ = self.predictor(functional.pad(labels.clamp(min=0), (1, 0)))
        inputs = self.project(frames), predictions
        loss = tdt_loss(*inputs, self._logits, labels, lengths, label_lengths, tdt.durations)
        return {"loss": loss}

    def _logits(self, frames: Tensor, predictions: Tensor) -> Tensor:
        return self.out((frames + predictions).relu())

    def joiner(self, frames: Tensor) -> NetworkJoiner | None:
        return NetworkJoiner(self, frames) if self.config.tdt else None

    def join(self, frames: Tensor, predictions: Tensor) -> Tensor:
        """Map (rows, width) of each to the log-probabilities of the tokens, then the durations."""
        logits = self._logits(frames, predictions)
        heads = logits[..., : self._tokens], logits[..., self._tokens :]
        return torch.cat([each.log_softmax(-1) for each in heads], -1)

    def parts(self, spec: ModelSpec) -> Iterator[Part]:
        examples = ExampleInputs(spec, self.encoder)
        yield from self._encoder_parts(examples)
        if self.ctc:
            yield parts.head_part(FunctionModule(self.ctc, self.scores), examples.frames)
        else:
            yield from parts.transducer_parts(self, examples)

    def _encoder_parts(self, examples: ExampleInputs) -> Iterator[Part]:
        encoder, groups = self.encoder, self.config.encoder.block_groups
        first, *later = (encoder.blocks[group.start : group.stop] for group in groups)

        def run_first(features: Tensor, lengths: Tensor, *_: Tensor) -> Any:
            frames, lengths = encoder.embed(features, lengths)
            return encoder.run_blocks(first, frames, lengths), lengths

        module = FunctionModule(nn.ModuleList([encoder.subsampling, first]), run_first)
        yield parts.encoder_part(module, examples.utterances)
        trials = [run_first(*examples.utterances(trial).values()) for trial in range(4)]
        yield from parts.later_encoder_parts(later, encoder.run_blocks, trials)
