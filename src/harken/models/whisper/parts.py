"""The parts of Whisper's network that an export traces."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from harken.models import part_names, parts
from harken.models.description import ModelSpec
from harken.models.layers.decoder import Source
from harken.models.parts import DecoderExport, FunctionModule, Inputs, Part
from harken.models.whisper.layers import Transformer, key_mask


def whisper_parts(model: Transformer, predict: Callable, spec: ModelSpec) -> Iterator[Part]:
    encoder, decoder = model.encoder, model.decoder
    parts.check_size(decoder)  # before minutes are spent on the encoder
    weights = sum(each.numel() for each in encoder.layers[0].parameters())
    groups = part_names.block_groups(len(encoder.layers), weights)
    first, *later = (encoder.layers[group.start : group.stop] for group in groups)

    def run_blocks(blocks: nn.ModuleList, frames: Tensor, lengths: Tensor) -> Tensor:
        mask = None if spec.features.fill_window else key_mask(frames, lengths)
        for block in blocks:
            frames = block(frames, mask)[0]
        return frames

    def run_first(features: Tensor, lengths: Tensor, *_: Tensor) -> Any:
        frames, lengths = encoder.embed(features, lengths)
        return run_blocks(first, frames, lengths), lengths

    def utterances(trial: int) -> Inputs:
        batch, time = [(2, 54), (1, 1), (3, 61), (2, 100)][trial]
        lengths = time - torch.arange(batch) * (0 if spec.features.fill_window else time // batch)
        inputs = {"features": torch.randn(batch, time, spec.features.size) / 3, "lengths": lengths}
        return inputs | parts.no_chunk_limits()

    layers = nn.ModuleList([encoder.conv1, encoder.conv2, encoder.embed_positions, first])
    yield parts.encoder_part(FunctionModule(layers, run_first), utterances)
    trials = [run_first(*utterances(trial).values()) for trial in range(4)]
    trials = yield from parts.later_encoder_parts(later, run_blocks, trials)

    def project(frames: Tensor, lengths: Tensor) -> Source:
        return Source(decoder.project_memory(encoder.layer_norm(frames)), key_mask(frames, lengths))

    layers = nn.ModuleList([encoder.layer_norm, decoder])
    size = decoder.embed_tokens.num_embeddings
    export = DecoderExport(layers, project, predict, trials.__getitem__, size, ["attention"])
    yield from parts.cached_decoder_parts(part_names.DECODER, export)
