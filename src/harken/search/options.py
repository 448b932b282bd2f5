"""How to decode: the same in Python and in every command."""

from pydantic import Field, NonNegativeInt, PositiveInt

from harken.settings import Settings


class DecodeOptions(Settings):
    """What is not given is taken from the model."""

    method: str | None = Field(None, description="The search; null means the family's best.")
    beam: int = Field(10, ge=1, le=1000, description="Hypotheses kept at each step.")
    chunk: PositiveInt | None = Field(
        None, description="Encoder frames in a chunk; null means the whole utterance."
    )
    left_chunks: NonNegativeInt | None = Field(
        None, description="Earlier chunks that a frame sees; null means all."
    )
    ctc_weight: float = Field(0.5, ge=0, description="Weight of the CTC score beside a decoder's.")
    reverse_weight: float = Field(
        0.3, ge=0, le=1, description="Share of the right-to-left decoder in rescoring."
    )
    word_reward: float = Field(
        0, description="Bonus for each token, in joint search and translation."
    )
    maxlenratio: float = Field(
        0.5, gt=0, le=10, description="A translation's most tokens for each encoder frame."
    )
    frame_tokens: PositiveInt = Field(3, description="The most that a transducer gives in a frame.")

    def over(self, defaults: "DecodeOptions") -> "DecodeOptions":
        """These options, with those that were not given taken from `defaults`."""
        return defaults.model_copy(update=self.model_dump(exclude_unset=True))
