"""Whisper's network as an export has it."""

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from harken.models import part_names, parts
from harken.models.description import ModelSpec
from harken.models.layers.decoder import Source
from harken.models.parts import Calling, DecoderExport, Inputs, Part
from harken.models.whisper.layers import mask_of

if TYPE_CHECKING:
    from harken.models.whisper.network import WhisperNetwork


def whisper_parts(network: "WhisperNetwork", spec: ModelSpec) -> Iterator[Part]:
    encoder, decoder = network.model.encoder, network.model.decoder
    parts.check_size(decoder)  # before minutes are spent on the encoder
    weights = sum(each.numel() for each in encoder.layers[0].parameters())
    runs = part_names.runs_of_blocks(len(encoder.layers), weights)
    first, *later = (encoder.layers[run.start : run.stop] for run in runs)

    def through(blocks: nn.ModuleList, frames: Tensor, lengths: Tensor) -> Tensor:
        mask = None if spec.features.fill_window else mask_of(frames, lengths)
        for block in blocks:
            frames = block(frames, mask)[0]
        return frames

    def begin(features: Tensor, lengths: Tensor, *_: Tensor) -> Any:
        frames, lengths = encoder.embed(features, lengths)
        return through(first, frames, lengths), lengths

    def utterances(trial: int) -> Inputs:
        batch, time = [(2, 54), (1, 1), (3, 61), (2, 100)][trial]
        lengths = time - torch.arange(batch) * (0 if spec.features.fill_window else time // batch)
        given = {"features": torch.randn(batch, time, spec.features.size) / 3, "lengths": lengths}
        return given | parts.whole_utterance()

    layers = nn.ModuleList([encoder.conv1, encoder.conv2, encoder.embed_positions, first])
    outputs = ["frames", "frame_counts"]
    yield Part(part_names.ENCODER, Calling(layers, begin), utterances, parts.FEATURE_AXES, outputs)
    trials = [begin(*utterances(trial).values()) for trial in range(4)]
    trials = yield from parts.later_encoder_parts(later, through, trials)

    def project(frames: Tensor, lengths: Tensor) -> Source:
        return Source(decoder.project_memory(encoder.layer_norm(frames)), mask_of(frames, lengths))

    predict = functools.partial(network.predict, attends=True)
    module, size = nn.ModuleList([encoder.layer_norm, decoder]), decoder.embed_tokens.num_embeddings
    own = DecoderExport(module, project, predict, trials.__getitem__, size, ["attention"])
    yield from parts.cached_decoder_parts(part_names.DECODER, own)
