import math
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field, PositiveFloat

from harken.errors import ConfigError
from harken.features.online_cmvn import OnlineCmvnOptions
from harken.foreign import kaldi_layout
from harken.foreign.model import ForeignModel
from harken.kaldi import ivectors
from harken.models.description import Description, ModelSpec
from harken.models.kaldi import graph
from harken.models.kaldi.front_end import EXTRACTOR, STATS, KaldiFrontEnd
from harken.search import DecodeOptions
from harken.search.graph import GraphSource
from harken.search.graph_search import graph_search
from harken.search.interfaces import Search
from harken.segment.comfort_noise import Noise


class KaldiDescription(Description):
    """The tokens are the graph's words. Settings without a description are Kaldi's options."""

    network: ClassVar[str] = "harken.models.kaldi.network:KaldiNetwork"
    searches: ClassVar[Mapping[str, Search]] = {"graph_search": graph_search}
    features: ClassVar[Any] = KaldiFrontEnd
    trainer: ClassVar[str] = ""
    pause_seconds: ClassVar[float] = math.inf
    noise: ClassVar[Noise] = "nowhere"  # its features have dither
    learns_tokens: ClassVar[bool] = False
    files: ClassVar[tuple[str, ...]] = (*graph.FILES, STATS, *EXTRACTOR.values())

    frame_subsampling_factor: int = Field(1, ge=1, le=100)
    acoustic_scale: PositiveFloat = 1
    frames_per_chunk: int | None = Field(None, ge=1, le=10**9)
    extra_left_context: int = Field(0, ge=0, le=10_000)
    extra_right_context: int = Field(0, ge=0, le=10_000)
    extra_left_context_initial: int = Field(-1, ge=-1, le=10_000)
    extra_right_context_final: int = Field(-1, ge=-1, le=10_000)
    norm_means: bool = Field(False, description="Subtract the mean of a speaker's utterances.")
    norm_vars: bool = False
    online_cmvn: OnlineCmvnOptions | None = None
    ivector: ivectors.IvectorOptions | None = None
    looped: bool = Field(False, description="Give frames their i-vectors as Vosk does.")
    silence_phones: tuple[int, ...] = Field(
        (), description="If `looped`, i-vectors weight these down."
    )

    @property
    def adapts(self) -> bool:
        return bool(self.norm_means or self.online_cmvn or self.ivector)

    @property
    def streams(self) -> bool:
        return True

    def output_frames(self, frames: int) -> int:
        return -(-frames // self.frame_subsampling_factor)

    def search(self, options: DecodeOptions) -> tuple[str, Search]:
        graph.refuse_other_words(options)
        if options.chunk:
            raise ConfigError("A Kaldi model has no --chunk. Import it with frames_per_chunk=N.")
        return super().search(options)

    def graphs(self, spec: ModelSpec, options: DecodeOptions) -> GraphSource:
        return graph.KaldiGraphs(spec, self.acoustic_scale)

    @classmethod
    def read(cls, source: ForeignModel) -> ModelSpec | None:
        if source.toolkit != kaldi_layout.TOOLKIT:
            return None
        from harken.models.kaldi.experiment import read_experiment  # loads PyTorch

        options = map(source.options.get, ("graph", "features", "extractor", "settings"))
        return read_experiment(cls, source.path, *options)
