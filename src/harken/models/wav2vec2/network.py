import itertools
from collections.abc import Iterator
from typing import Any, cast

import torch
from torch import Tensor, nn

from harken.collate import collate_frames
from harken.models import hub, part_names, parts
from harken.models.ctc_network import CtcNetwork
from harken.models.description import ModelSpec
from harken.models.layers import masks
from harken.models.parts import FRAME_AXES, Calling, Examples, Inputs, Part
from harken.models.wav2vec2 import library
from harken.models.wav2vec2.description import Wav2Vec2Description


class SampleEncoder(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._config = config = cast(Wav2Vec2Description, spec.description)
        changes = {"hidden_dropout": config.dropout}
        self.model = library.build(
            library.read_config(spec.file(hub.CONFIG), config.hub_types, changes)
        )
        # Or it would ask for the samples' gradient, and so run backwards through frozen layers.
        self.model.feature_extractor._requires_grad = False

    def forward(self, samples: Tensor, lengths: Tensor, *_: int | None) -> tuple[Tensor, Tensor]:
        """(batch, samples, 1) to (batch, time, width) and its lengths."""
        samples, frame_counts = samples[..., 0], self._config.output_frames(lengths)
        if self.training:
            real = masks.real_frames(lengths, samples.shape[1]).long()
            frames = self.model(samples, real if self._config.masks_padding else None)[0]
            return frames, frame_counts
        # One at a time, since padding would reach the real frames through a group norm.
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
        below = [each for each in model.encoder.children() if each is not model.encoder.layers]
        return [
            model.feature_extractor,
            *([model.feature_projection, *below, *blocks] * bool(blocks)),
        ]

    def parts(self, spec: ModelSpec) -> Iterator[Part]:
        """The encoder's file takes one utterance, and so no padding."""
        examples = Examples(spec, self.encoder)
        fewest = next(n for n in itertools.count(1) if spec.description.output_frames(n) > 0)

        def encode(samples: Tensor, lengths: Any, *_: Tensor) -> Any:
            return self.encoder.model(samples[..., 0])[0], spec.description.output_frames(lengths)

        def utterance(trial: int) -> Inputs:
            time = fewest + [8000, 0, 3001, 20_000][trial]
            given = {"features": examples.features(1, time), "lengths": torch.tensor([time])}
            return given | parts.whole_utterance()

        def frames(trial: int) -> Inputs:
            own = encode(*utterance(trial).values())[0]
            return {"frames": own.expand(2 + trial, -1, -1).contiguous()}

        free, outputs = {"features": {1: "time"}}, ["frames", "frame_counts"]
        yield Part(part_names.ENCODER, Calling(self.encoder, encode), utterance, free, outputs)
        yield Part(
            part_names.HEAD,
            Calling(cast(nn.Linear, self.ctc), self.scores),
            frames,
            FRAME_AXES,
            ["scores"],
        )
