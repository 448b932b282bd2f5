from collections.abc import Iterator
from typing import Any, cast

from torch import Tensor, nn

from harken.losses.sequence import ctc_loss, smoothed_cross_entropy
from harken.models import part_names
from harken.models.ctc_network import CtcNetwork
from harken.models.description import ModelSpec
from harken.models.layers.decoder import Decoder, teacher_forcing
from harken.models.layers.encoder import Encoder
from harken.models.layers.scorer import DecoderScorer
from harken.models.parts import ExampleInputs, Part, decoder_parts
from harken.models.u2.description import U2Description


class U2Network(CtcNetwork):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.config = cast(U2Description, spec.description)
        self.end_id = spec.tokenizer.end_id
        decoder, width, tokens = self.config.decoder, self.config.encoder.width, len(spec.tokenizer)
        self.encoder = Encoder(self.config.encoder, spec.features.size)
        self.ctc = nn.Linear(width, tokens)
        self.decoder = Decoder(decoder, decoder.blocks, width, tokens)
        blocks = decoder.reverse_blocks
        self.reverse_decoder = Decoder(decoder, blocks, width, tokens) if blocks else None

    def output_layers(self) -> list[nn.Module]:
        decoders = (each for each in self.children() if isinstance(each, Decoder))
        return [*super().output_layers(), *(decoder.out for decoder in decoders)]

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Any, label_lengths: Any
    ) -> dict[str, Tensor]:
        frames, lengths = self.encoder(feats, feat_lengths)
        ctc = ctc_loss(self.ctc_logits(frames), lengths, labels, label_lengths)
        attention = self.attention_loss(frames, lengths, labels, self.decoder, self.reverse_decoder)
        loss = attention.lerp(ctc, self.config.ctc_weight)
        return {"loss": loss, "ctc": ctc, "attention": attention}

    def attention_loss(
        self,
        frames: Tensor,
        lengths: Tensor,
        labels: Tensor,
        decoder: Decoder,
        reverse_decoder: Decoder | None = None,
    ) -> Tensor:
        """`frames` is (batch, time, width), and `labels` is (batch, length), padded with -1."""
        config = self.config

        def loss_of(decoder: Decoder, reverse: bool) -> Tensor:
            inputs, targets = teacher_forcing(labels, self.end_id, reverse)
            logits, _ = decoder(inputs, decoder.project_memory(frames, lengths))
            return smoothed_cross_entropy(logits, targets, config.label_smoothing)

        loss = loss_of(decoder, False)
        if reverse_decoder:
            loss = loss.lerp(loss_of(reverse_decoder, True), config.reverse_weight)
        if config.length_normalized_loss:
            loss = loss * len(labels) / ((labels >= 0).sum() + len(labels))
        return loss

    def scorer(self, frames: Tensor, lengths: Tensor, reverse: bool) -> DecoderScorer | None:
        decoder = self.reverse_decoder if reverse else self.decoder
        return DecoderScorer(decoder, frames, lengths, self.end_id) if decoder else None

    def parts(self, spec: ModelSpec) -> Iterator[Part]:
        yield from super().parts(spec)
        examples = ExampleInputs(spec, self.encoder)
        yield from decoder_parts(part_names.DECODER, self.decoder, examples)
        if self.reverse_decoder:
            yield from decoder_parts(part_names.REVERSE_DECODER, self.reverse_decoder, examples)
