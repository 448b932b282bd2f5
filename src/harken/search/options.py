"""How to decode: the same in Python and in every command."""

import os
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from harken.settings import Settings


class DecodeOptions(Settings):
    """Settings for decoding. An option that is not given takes the model's value."""

    method: str | None = Field(None, description="The search to use; null means the family's best.")
    language: str | None = Field(
        None,
        description="A language's code, such as `pt-BR`, or its English name; null detects it.",
    )
    task: Literal["transcribe", "translate"] | None = Field(
        None,
        description="With `translate`, Whisper writes English; null means the model's own task.",
    )
    prompt: str | None = Field(None, description="For Whisper: names, or a sample of the style.")
    previous_text: bool = Field(False, description="Prompt Whisper with the preceding text.")
    temperature: float = Field(
        0, ge=0, le=1, description="Above 0, Whisper samples five hypotheses and takes the best."
    )
    precision: Literal["auto", "float32", "bfloat16", "int8"] = Field(
        "auto", description="The number type of the large layers; `auto` is the quickest safe one."
    )
    beam: int = Field(
        10,
        ge=1,
        le=1000,
        description="Hypotheses kept at each step; in a graph, the margin over the best cost.",
    )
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
        0.5, gt=0, le=10, description="The most tokens of a translation for each encoder frame."
    )
    frame_tokens: PositiveInt = Field(3, description="Limit on a transducer's tokens in a frame.")
    lm: str | None = Field(None, description="An ARPA file, or a neural language model's folder.")
    alpha: float | None = Field(
        None,
        gt=0,
        le=100,
        description="Weight of the language model; null means as tuned, or 0.5 (1 in a graph).",
    )
    beta: float | None = Field(
        None,
        ge=-100,
        le=100,
        description="Bonus for each word; null means as tuned, or 1 (0 in a graph).",
    )
    hotwords: str | None = Field(None, description="A file of phrases to favour.")
    hotword_weight: float = Field(
        3, ge=0, le=1000, description="Bonus for each word of a phrase that has no weight."
    )
    lexicon: str | None = Field(
        None,
        description="A lexicon file for a graph; null uses the model's own spellings or phones.",
    )
    max_active: int = Field(
        7000, ge=1, lt=2**31, description="The most graph states that are kept at a frame."
    )
    min_active: int = Field(
        200, ge=0, lt=2**31, description="The fewest graph states that are kept, whatever the beam."
    )
    lattice_beam: float = Field(
        8, ge=0, le=1000, description="The beam for a graph's n-best lists and confidences."
    )
    vad: bool = Field(True, description="Decode only what voice activity detection finds.")
    guards: bool = Field(
        True, description="Decode again where Parakeet or Whisper skips speech, or Whisper loops."
    )
    piece_seconds: float = Field(
        20, ge=1, le=150, description="Speech of over twice this is cut into pieces of this length."
    )
    pause_seconds: float | None = Field(
        None, gt=0, description="The pause that ends a piece; null means as suits the family."
    )
    endpoint_seconds: float = Field(
        0.8, gt=0, le=60, description="The pause that ends an utterance of a stream."
    )
    nbest: int = Field(1, ge=1, le=1000, description="Length of a graph search's n-best list.")

    @field_validator("lm", "hotwords", "lexicon", mode="before")
    @classmethod
    def _accept_path(cls, value: object) -> object:
        return os.fspath(value) if isinstance(value, os.PathLike) else value or None

    @field_validator("task", "precision", mode="before")
    @classmethod
    def _accept_any_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value

    def weights(self, alpha: float, beta: float) -> tuple[float, float]:
        """`alpha` and `beta`, or the given defaults where they are not set."""
        return self.alpha or alpha, beta if self.beta is None else self.beta

    def over(self, defaults: "DecodeOptions") -> "DecodeOptions":
        """These options, with those that were not given taken from `defaults`."""
        return defaults.model_copy(update=self.model_dump(exclude_unset=True))
