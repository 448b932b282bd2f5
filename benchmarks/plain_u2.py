"""The baseline: U2++ as the textbooks write it, over the weights of one of our networks.

Attention is explicit, convolutions take transposed copies, dropout is PyTorch's own, and the
decoder's search has no cache. It shares our searches, so that only the networks differ.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.collate import collate_tokens
from harken.models.ctc_network import EncodedFrames
from harken.models.layers import masks, positions
from harken.models.layers.decoder import teacher_forcing
from harken.models.layers.scorer import best_candidates
from harken.models.network import Network, pad_features
from harken.search import DecodeOptions


class PlainU2(Network):
    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.ours, self.ctc, self.config = ours, ours.ctc, ours.config

    def drop(self, values: Tensor) -> Tensor:
        return functional.dropout(values, self.config.encoder.dropout, self.training)

    def attend(
        self, layer: Any, projected: Sequence[Tensor], mask: Tensor, table: Tensor | None = None
    ) -> Tensor:
        def heads(values: Tensor) -> Tensor:
            return values.unflatten(-1, (layer.heads, -1)).transpose(1, 2)

        query, key, value = map(heads, projected)
        if table is None:
            scores = query @ key.mT
        else:
            position = heads(layer.project_position(table[None]))
            scores = (query + layer.content_bias) @ key.mT
            scores = scores + (query + layer.position_bias) @ position.mT
        weights = (scores / query.shape[-1] ** 0.5).masked_fill(~mask, -torch.inf).softmax(-1)
        return layer.out((weights @ value).transpose(1, 2).flatten(2))

    def feed_forward(self, layer: Any, values: Tensor) -> Tensor:
        return self.drop(layer.out(self.drop(layer.activation(layer.expand(values)))))

    def convolve(self, layer: Any, frames: Tensor) -> Tensor:
        def conv(part: Any, values: Tensor, groups: int = 1) -> Tensor:
            weight = part.weight.reshape(len(part.weight), values.shape[1] // groups, -1)
            return functional.conv1d(values, weight, part.bias, groups=groups)

        gated = functional.glu(conv(layer.expand, functional.pad(frames.mT, (layer.history, 0))), 1)
        mixed = layer.norm(conv(layer.depthwise, gated, frames.shape[2]).mT).mT
        return conv(layer.out, functional.silu(mixed)).mT

    def encoder(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        encoder, config = self.ours.encoder, self.config.encoder
        first = encoder.subsampling
        image = first.second(first.first(encoder.normalisation(features)[:, None]).relu()).relu()
        frames = self.drop(first.out(image.transpose(1, 2).flatten(2)) * config.width**0.5)
        lengths, time = config.subsampling.output_frames(lengths), frames.shape[1]
        chunks = masks.draw_chunks(time, False) if self.training else (None, None)
        mask = masks.attention_mask(masks.length_mask(lengths, time), *chunks)
        table = positions.sinusoids(0, time, config.width, frames.device)
        for block in encoder.blocks:
            frames = frames + 0.5 * self.feed_forward(block.macaron, block.macaron_norm(frames))
            projected = block.attention.project(block.attention_norm(frames)).chunk(3, -1)
            frames = frames + self.drop(self.attend(block.attention, projected, mask, table))
            mixed = self.convolve(block.convolution, block.convolution_norm(frames))
            frames = frames + self.drop(mixed)
            update = self.feed_forward(block.feed_forward, block.feed_forward_norm(frames))
            frames = block.final_norm(frames + 0.5 * update)
        return encoder.final_norm(frames), lengths

    def decode(self, decoder: Any, tokens: Tensor, frames: Tensor, lengths: Tensor) -> Tensor:
        length, real = tokens.shape[1], masks.length_mask(lengths, frames.shape[1])[:, None, None]
        table = positions.sinusoids(0, length, decoder.width, tokens.device)
        hidden = self.drop(decoder.embedding(tokens) * decoder.width**0.5 + table)
        earlier = torch.ones(length, length, dtype=torch.bool).tril()
        for block in decoder.blocks:
            projected = block.attention.project(block.attention_norm(hidden)).chunk(3, -1)
            hidden = hidden + self.drop(self.attend(block.attention, projected, earlier))
            query = block.source.project_query(block.source_norm(hidden))
            projected = query, *block.source.project_source(frames).chunk(2, -1)
            hidden = hidden + self.drop(self.attend(block.source, projected, real))
            hidden = hidden + self.feed_forward(block.feed_forward, block.feed_forward_norm(hidden))
        return decoder.final_norm(hidden)

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Tensor, label_lengths: Tensor
    ) -> dict[str, Tensor]:
        frames, lengths = self.encoder(feats, feat_lengths)
        log_probs, config = self.scores(frames).transpose(0, 1), self.config
        ctc = functional.ctc_loss(log_probs, labels.clamp(min=0), lengths, label_lengths, 0, "sum")

        def attention(decoder: Any, reverse: bool) -> Tensor:
            inputs, targets = teacher_forcing(labels, self.ours.end_id, reverse)
            own = decoder.out(self.decode(decoder, inputs, frames, lengths)).float().log_softmax(-1)
            wanted = torch.full_like(own, config.label_smoothing / (own.shape[-1] - 1))
            wanted.scatter_(-1, targets.clamp(min=0)[..., None], 1 - config.label_smoothing)
            return functional.kl_div(own, wanted, reduction="none").sum(-1)[targets >= 0].sum()

        both = attention(self.ours.decoder, False), attention(self.ours.reverse_decoder, True)
        return {"loss": torch.lerp(*both, config.reverse_weight).lerp(ctc, config.ctc_weight)}

    def scores(self, frames: Tensor) -> Tensor:
        return self.ctc(frames).float().log_softmax(-1)

    @torch.inference_mode()
    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> EncodedFrames:
        frames, lengths = self.encoder(*pad_features(features, self.device))
        return EncodedFrames(self, frames, lengths.numpy())

    def scorer(self, frames: Tensor, lengths: Tensor, reverse: bool) -> "PlainScorer":
        decoder = self.ours.reverse_decoder if reverse else self.ours.decoder
        return PlainScorer(self, decoder, frames, lengths, self.ours.end_id)


@dataclass
class PlainScorer:
    """Its state is each hypothesis's utterance and its tokens so far."""

    network: PlainU2
    decoder: nn.Module
    frames: Tensor
    lengths: Tensor
    end_id: int

    def hidden(self, owners: Tensor, tokens: Tensor) -> Tensor:
        return self.network.decode(self.decoder, tokens, self.frames[owners], self.lengths[owners])

    def init(self, beam_size: int) -> tuple[Tensor, Tensor]:
        owners = torch.arange(len(self.frames)).repeat_interleave(beam_size)
        return owners, owners.new_empty(len(owners), 0)

    @torch.inference_mode()
    def step(self, state: Any, tokens: np.ndarray, count: int) -> Any:
        state = state[0], torch.cat([state[1], torch.tensor(tokens)[:, None]], 1)
        log_probs = self.decoder.out(self.hidden(*state)[:, -1]).log_softmax(-1)
        return best_candidates(log_probs, count), state

    def select(self, state: Any, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return state[0][rows], state[1][rows]

    @torch.inference_mode()
    def score(self, sequences: Sequence[Sequence[Sequence[int]]]) -> list[np.ndarray]:
        counts = torch.tensor([len(found) for found in sequences])
        rows = [torch.tensor(row, dtype=torch.int64) for found in sequences for row in found]
        inputs, targets = teacher_forcing(collate_tokens(rows, -1), self.end_id)
        log_probs = self.decoder.out(
            self.hidden(torch.repeat_interleave(counts), inputs)
        ).log_softmax(-1)
        own = log_probs.gather(-1, targets.clamp(min=0)[..., None])[..., 0] * (targets >= 0)
        return [each.numpy() for each in own.sum(-1).split(counts.tolist())]
