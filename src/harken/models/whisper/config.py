"""The settings of a Whisper model, from the hub's generation settings. Token ids are the hub's."""

from pydantic import Field, NonNegativeInt, PositiveInt

from harken.models.hub import HubDescription

_Ids = tuple[NonNegativeInt, ...]


class WhisperConfig(HubDescription):
    prompt: _Ids = Field(
        (0,), min_length=1, description="The tokens before the text; a language's comes second."
    )
    languages: dict[str, NonNegativeInt] = Field({}, description="The token of each language.")
    added: _Ids = Field((), description="Text tokens that were added to the original vocabulary.")
    suppressed: _Ids = Field((), description="Tokens that the model may never emit.")
    suppressed_first: _Ids = Field((), description="Further tokens that may not start a text.")
    alignment_heads: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = Field(
        (), description="The layer and the head of each cross-attention that follows the speech."
    )
    most_tokens: PositiveInt = Field(444, description="The longest transcript, in tokens.")

    @property
    def max_prompt_tokens(self) -> int:
        return self.most_tokens // 2 + 1
