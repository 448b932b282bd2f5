import itertools
from collections.abc import Iterator
from typing import Any, cast

import torch
from torch import Tensor, nn

from harken.collate import collate_frames
from harken.models import hub, parts
from harken.models.ctc_network import CtcNetwork
from harken.models.description import ModelSpec
from harken.models.layers import masks
from harken.models.parts import ExampleInputs, FunctionModule, Inputs, Part
from harken.models.wav2vec2 import library
from harken.models.wav2vec2.description import Wav2Vec2Description


class SampleEncoder(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._config = config = cast(Wav2Vec2Description, spec.description)
        changes = {"hidden_dropout": config.dropout}
        hub_config = library.read_config(spec.file(hub.CONFIG), config.hub_types, changes)
        self.model = library.build(hub_config)
        # Otherwise it asks for the samples' gradient, and so runs backwards through frozen layers.
        self.model.feature_extractor._requires_grad = False

    def forward(self, samples: Tensor, lengths: Tensor, *_: int | None) -> tuple[Tensor, Tensor]:
        """Map (batch, samples, 1) to (batch, time, width) and its lengths."""
        samples, frame_counts = samples[..., 0], self._config.output_frames(lengths)
        if self.training:
            mask = masks.length_mask(lengths, samples.shape[1]).long()
            frames = self.model(samples, mask if self._config.masks_padding else None)[0]
            return frames, frame_counts
        # Utterances go one at a time, since padding would change them through a group norm.
        rows = zip(samples, lengths.tolist(), strict=True)
        with torch.no_grad():
            return collate_frames([self.model(x[None, :n])[0][0] for x, n in rows]), frame_counts


class Wav2Vec2Network(CtcNetwork):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.encoder = SampleEncoder(spec)
        self.ctc = nn.Linear(self.encoder.model.config.hidden_size, len(spec.tokenizer))

    def frozen_layers(self, share: float) -> list[nn.Module]:
        model = self.encoder.model
        blocks = model.encoder.layers[: int(share * len(model.encoder.layers))]
        if not blocks:
            return [model.feature_extractor]
        below = [each for each in model.encoder.children() if each is not model.encoder.layers]
        return [model.feature_extractor, model.feature_projection, *below, *blocks]

    def parts(self, spec: ModelSpec) -> Iterator[Part]:
        """The encoder's file takes one utterance, and so no padding."""
        examples = ExampleInputs(spec, self.encoder)
        shortest = next(n for n in itertools.count(1) if spec.description.output_frames(n) > 0)

        def encode(samples: Tensor, lengths: Any, *_: Tensor) -> Any:
            return self.encoder.model(samples[..., 0])[0], spec.description.output_frames(lengths)

        def utterance(trial: int) -> Inputs:
            time = shortest + [8000, 0, 3001, 20_000][trial]
            inputs = {"features": examples.features(1, time), "lengths": torch.tensor([time])}
            return inputs | parts.no_chunk_limits()

        def frames(trial: int) -> Tensor:
            return encode(*utterance(trial).values())[0].expand(2 + trial, -1, -1).contiguous()

        part = parts.encoder_part(FunctionModule(self.encoder, encode), utterance)
        yield part._replace(dynamic_axes={"features": {1: "time"}})
        yield parts.head_part(FunctionModule(cast(nn.Linear, self.ctc), self.scores), frames)
