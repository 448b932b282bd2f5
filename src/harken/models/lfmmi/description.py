import filecmp
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, PositiveFloat, field_validator

from harken.errors import ConfigError
from harken.models.description import Description, ModelSpec, TrainingInputs
from harken.models.kaldi import graph as kaldi
from harken.models.layers.config import EncoderConfig, RecurrentConfig, TdnnfConfig
from harken.models.lfmmi import flat_start, from_alignments
from harken.models.streaming_state import StreamingState, state_of
from harken.search import DecodeOptions
from harken.search.graph import GraphSource
from harken.search.graph_search import graph_search
from harken.search.interfaces import Search
from harken.text import Tokenizer

_SCALE_WITH_PRIORS = 0.1


class LfmmiDescription(Description):
    """The tokens are words. A model trained on alignments has Kaldi's files in place of ours."""

    network: ClassVar[str] = "harken.models.lfmmi.network:LfmmiNetwork"
    searches: ClassVar[Mapping[str, Search]] = {"graph_search": graph_search}
    data_keys: ClassVar[tuple[str, ...]] = ("lexicon", "alignments", "graph")
    files: ClassVar[tuple[str, ...]] = (*flat_start.FILES, *kaldi.FILES, from_alignments.PRIORS)
    min_bins: ClassVar[int] = 7
    pause_seconds: ClassVar[float] = math.inf
    learns_tokens: ClassVar[bool] = False

    tdnnf: TdnnfConfig = TdnnfConfig()
    encoder: EncoderConfig | RecurrentConfig | None = Field(
        None, description="An encoder of `u2` or `ds2`, with its `kind`, to replace the TDNN-F."
    )
    context: Literal["monophone", "biphone"] = Field(
        "biphone", description="Whether a phone's pdfs depend on the phone before it."
    )
    biphone_count: PositiveFloat = Field(100, description="Biphones seen less often share pdfs.")
    phone_order: Literal[3, 4] = Field(3, description="The order of the denominator's phone LM.")
    word_order: int = Field(
        2, ge=1, le=10, description="The order of the word LM that decodes without `--lm`."
    )
    leaky_hmm_coefficient: float = Field(
        0.1, gt=0, le=1, description="The probability of a jump to any state of the denominator."
    )
    l2_regularize: float = Field(5e-5, ge=0, description="Weight of an L2 penalty on the outputs.")
    xent_regularize: float = Field(0.1, ge=0, description="Weight of a cross-entropy head's loss.")

    @field_validator("encoder", mode="before")
    @classmethod
    def _by_kind(cls, value: object) -> object:
        if not isinstance(value, dict):
            return value
        config = RecurrentConfig if value.get("kind") in ("lstm", "gru") else EncoderConfig
        return config.parse(value, "its settings")

    @property
    def _subsampling(self) -> Any:
        return self.encoder.subsampling if self.encoder else self.tdnnf

    @property
    def factor(self) -> int:
        """The frame subsampling factor."""
        return int(self._subsampling.factor)

    def output_frames(self, frames: int) -> int:
        return int(self._subsampling.output_frames(frames))

    def frames_needed(self, labels: Sequence[int]) -> int:
        return len(labels)

    def make_tokenizer(self, sources: TrainingInputs) -> Tokenizer:
        return (from_alignments if sources.alignments else flat_start).make_tokenizer(sources)

    def make_files(self, sources: TrainingInputs, tokenizer: Tokenizer) -> None:
        if sources.alignments:
            from_alignments.make_files(sources)
        else:
            min_count = self.biphone_count if self.context == "biphone" else math.inf
            flat_start.make_files(sources, tokenizer, self.phone_order, min_count, self.word_order)

    @property
    def streams(self) -> bool:
        return super().streams if self.encoder else not self.tdnnf.subtract_mean

    def streaming_state(self) -> StreamingState | None:
        return state_of(self.encoder) if self.encoder else None

    def window_context(self) -> tuple[int, int]:
        return self.tdnnf.context, self.tdnnf.context

    def can_continue(self, model: ModelSpec, alignments: str | None) -> bool:
        if not alignments or kaldi.MODEL not in model.files:
            return not alignments and kaldi.MODEL not in model.files
        path = Path(alignments) / kaldi.MODEL
        return path.is_file() and filecmp.cmp(path, model.file(kaldi.MODEL), shallow=False)

    def encoder_settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include={"encoder" if self.encoder else "tdnnf"})

    def search(self, options: DecodeOptions) -> tuple[str, Search]:
        is_bidirectional = isinstance(self.encoder, RecurrentConfig) and self.encoder.bidirectional
        if options.chunk and (is_bidirectional or not self.encoder):
            raise ConfigError("This encoder takes the whole utterance. Leave --chunk out.")
        return super().search(options)

    def for_validation(self, options: DecodeOptions) -> DecodeOptions:
        return options.changed({"hotwords": None, "nbest": 1, "lattice_beam": 0, "max_active": 600})

    def graphs(self, spec: ModelSpec, options: DecodeOptions) -> GraphSource:
        if kaldi.MODEL not in spec.files:
            return flat_start.graphs(spec, options)
        kaldi.refuse_other_words(options)
        return kaldi.KaldiGraphs(spec, _SCALE_WITH_PRIORS, self.factor)
