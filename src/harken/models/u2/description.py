from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from harken.models.description import Description, Example
from harken.models.layers.config import DecoderConfig, EncoderConfig
from harken.search.attention import attention, attention_rescoring
from harken.search.ctc import ctc_greedy_search, ctc_prefix_beam_search
from harken.search.interfaces import Search

_FACTOR = "encoder.subsampling.factor"
# A frame rate suits a corpus if nearly every transcript fits with room for blanks and fast speech.
_ROOM, _NEARLY_ALL = 1.2, 0.95


class U2Description(Description):
    network: ClassVar[str] = "harken.models.u2.network:U2Network"
    searches: ClassVar[Mapping[str, Search]] = {
        "attention_rescoring": attention_rescoring,
        "attention": attention,
        "ctc_prefix_beam_search": ctc_prefix_beam_search,
        "ctc_greedy_search": ctc_greedy_search,
    }
    automatic: ClassVar[frozenset[str]] = frozenset({_FACTOR})
    fewest_bins: ClassVar[int] = 7

    encoder: EncoderConfig = EncoderConfig()
    decoder: DecoderConfig = DecoderConfig()
    ctc_weight: float = Field(0.3, gt=0, lt=1, description="CTC's share of the loss.")
    reverse_weight: float = Field(
        0.3, gt=0, lt=1, description="The right-to-left decoder's share of the attention loss."
    )
    label_smoothing: float = Field(0.1, ge=0, lt=1, description="For the attention loss.")
    length_normalized_loss: bool = Field(
        False, description="Divide the attention loss by tokens, not by utterances."
    )

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.encoder.width % self.decoder.heads:
            raise ValueError(f"encoder.width must divide by decoder.heads ({self.decoder.heads})")
        return self

    def output_frames(self, frames: int) -> int:
        return self.encoder.subsampling.output_frames(frames)

    def choose(self, examples: Sequence[Example]) -> dict[str, Any]:
        """Subsample by 4 unless the tokens come too fast for that; 2 is twice the work."""
        slower = self.changed({_FACTOR: 4})
        fitting = sum(
            slower.output_frames(frames) >= _ROOM * self.frames_needed(labels)
            for frames, labels in examples
        )
        return {_FACTOR: 4 if fitting >= _NEARLY_ALL * len(examples) else 2}
