from typing import Any

from torch import Tensor, nn

from harken.losses.sequence import ctc_loss
from harken.models.description import ModelSpec
from harken.models.layers.decoder import Decoder
from harken.models.u2.network import U2Network
from harken.models.u2_st.description import U2STDescription


class U2STNetwork(U2Network):
    """U2's own heads translate, and two more transcribe. Both languages share one tokenizer."""

    config: U2STDescription

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        config, width, tokens = self.config, self.config.encoder.width, len(spec.tokenizer)
        if not config.translation_ctc_weight:
            self.ctc = None
        if config.asr_weight:
            self.transcript_ctc = nn.Linear(width, tokens)
            self.transcript_decoder = Decoder(config.decoder, config.decoder.blocks, width, tokens)

    def output_layers(self) -> list[nn.Module]:
        return super().output_layers() + ([self.transcript_ctc] if self.config.asr_weight else [])

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Any, label_lengths: Any
    ) -> dict[str, Tensor]:
        """With `asr_weight`, the labels and their lengths are pairs: translation, transcript."""
        config = self.config
        if not config.asr_weight:
            labels, label_lengths = [labels], [label_lengths]
        frames, lengths = self.encoder(feats, feat_lengths)
        translation = self.attention_loss(
            frames, lengths, labels[0], self.decoder, self.reverse_decoder
        )
        if self.ctc:
            ctc = ctc_loss(self.ctc(frames), lengths, labels[0], label_lengths[0])
            translation = translation.lerp(ctc, config.translation_ctc_weight)
        if not config.asr_weight:
            return {"loss": translation}
        ctc = ctc_loss(self.transcript_ctc(frames), lengths, labels[1], label_lengths[1])
        transcript = self.attention_loss(frames, lengths, labels[1], self.transcript_decoder)
        transcript = transcript.lerp(ctc, config.ctc_weight)
        loss = translation.lerp(transcript, config.asr_weight)
        return {"loss": loss, "translation": translation, "transcript": transcript}
