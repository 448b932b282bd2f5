from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from harken.collate import collate_frames
from harken.losses import ctc_loss, smoothed_cross_entropy
from harken.models.folder import ModelSpec
from harken.models.layers.decoder import Decoder, teacher_forcing
from harken.models.layers.encoder import Encoder
from harken.models.layers.scorer import DecoderScorer, best_candidates
from harken.models.network import Network
from harken.models.u2.description import U2Description
from harken.search import DecodeOptions
from harken.search.interfaces import Candidates


class U2Network(Network):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.config = cast(U2Description, spec.description)
        self.end_id = spec.tokenizer.end_id
        decoder, width, tokens = self.config.decoder, self.config.encoder.width, len(spec.tokenizer)
        self.encoder = Encoder(self.config.encoder, spec.features.size)
        self.ctc = nn.Linear(width, tokens)
        self.decoder = Decoder(decoder, decoder.blocks, width, tokens)
        self.reverse_decoder = (
            Decoder(decoder, decoder.reverse_blocks, width, tokens)
            if decoder.reverse_blocks
            else None
        )

    def learn_normalisation(self, features: Iterable[np.ndarray]) -> None:
        self.encoder.normalisation.learn(features)

    def output_layers(self) -> list[nn.Module]:
        return [self.ctc, *(each.out for each in (self.decoder, self.reverse_decoder) if each)]

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Tensor, label_lengths: Tensor
    ) -> dict[str, Tensor]:
        """The losses of (batch, time, bins) features and (batch, length) labels, padded with -1."""
        config = self.config
        frames, lengths = self.encoder(feats, feat_lengths)

        def attention_loss(decoder: Decoder, reverse: bool) -> Tensor:
            inputs, targets = teacher_forcing(labels, self.end_id, reverse)
            logits, _ = decoder(inputs, decoder.remember(frames, lengths))
            return smoothed_cross_entropy(logits, targets, config.label_smoothing)

        ctc = ctc_loss(self.ctc(frames), lengths, labels, label_lengths)
        attention = attention_loss(self.decoder, False)
        if self.reverse_decoder:
            attention = attention.lerp(
                attention_loss(self.reverse_decoder, True), config.reverse_weight
            )
        if config.length_normalized_loss:
            attention = attention * len(labels) / (label_lengths + 1).sum()
        return {"loss": attention.lerp(ctc, config.ctc_weight), "ctc": ctc, "attention": attention}

    @torch.inference_mode()
    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> "U2Encoded":
        padded = collate_frames([torch.tensor(frames, dtype=torch.float32) for frames in features])
        lengths = torch.tensor([len(frames) for frames in features], device=self.device)
        frames, lengths = self.encoder(
            padded.to(self.device), lengths, options.chunk, options.left_chunks
        )
        return U2Encoded(self, frames, lengths.cpu().numpy())


@dataclass
class U2Encoded:
    """A `harken.search.interfaces.Encoded`."""

    network: U2Network
    frames: Tensor  # (batch, time, width)
    lengths: np.ndarray

    @torch.inference_mode()
    def _ctc(self) -> Tensor:
        return self.network.ctc(self.frames).log_softmax(-1)

    def ctc_log_probs(self) -> np.ndarray:
        return self._ctc().cpu().numpy()

    def ctc_candidates(self, count: int) -> Candidates:
        return best_candidates(self._ctc(), count)

    def scorer(self, reverse: bool = False) -> DecoderScorer | None:
        decoder = self.network.reverse_decoder if reverse else self.network.decoder
        lengths = torch.tensor(self.lengths, device=self.frames.device)
        return (
            DecoderScorer(decoder, self.frames, lengths, self.network.end_id) if decoder else None
        )
