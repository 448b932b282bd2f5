from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field, PositiveFloat

from harken.errors import ConfigError, DataError
from harken.features.front_end import FrontEnd
from harken.features.online_cmvn import OnlineCmvnOptions
from harken.kaldi import ivectors, symbols
from harken.kaldi.mapped_fst import map_fst
from harken.kaldi.transitions import TransitionModel, read_transition_model
from harken.models.description import Description
from harken.search import DecodeOptions
from harken.search.graph import INSIDE_WORD, PAUSE, WORD_START, DecodingGraph
from harken.search.graph_search import graph_search
from harken.search.interfaces import Search

if TYPE_CHECKING:
    from harken.models.folder import ModelSpec

NETWORK, GRAPH, STATS = "final.mdl", "HCLG.fst", "global_cmvn.stats"
BOUNDARIES, SILENCES = "word_boundary.int", "silence.csl"
EXTRACTOR = {name: f"ivector/{name}" for name in ivectors.FILES}


class KaldiDescription(Description):
    """The tokenizer's tokens are the graph's words."""

    network: ClassVar[str] = "harken.models.kaldi.network:KaldiNetwork"
    searches: ClassVar[Mapping[str, Search]] = {"graph_search": graph_search}
    features: ClassVar[Any] = FrontEnd
    trainer: ClassVar[str] = ""
    files: ClassVar[tuple[str, ...]] = (
        NETWORK,
        GRAPH,
        STATS,
        BOUNDARIES,
        SILENCES,
        *EXTRACTOR.values(),
    )

    frame_subsampling_factor: int = Field(1, ge=1, le=100)
    acoustic_scale: PositiveFloat = 1
    frames_per_chunk: int | None = Field(None, ge=1, le=10**9)
    extra_left_context: int = Field(0, ge=0, le=10_000)
    extra_right_context: int = Field(0, ge=0, le=10_000)
    norm_means: bool = Field(False, description="By all of a speaker's utterances.")
    norm_vars: bool = False
    online_cmvn: OnlineCmvnOptions | None = None
    ivector: ivectors.IvectorOptions | None = None

    @property
    def adapts(self) -> bool:
        return bool(self.norm_means or self.online_cmvn or self.ivector)

    def output_frames(self, frames: int) -> int:
        return -(-frames // self.frame_subsampling_factor)

    def search(self, options: DecodeOptions) -> tuple[str, Search]:
        if options.lm or options.lexicon:
            raise ConfigError(
                "A Kaldi model's language model and lexicon are inside its graph. Make another "
                "with mkgraph.sh, and give it to `harken import --graph`."
            )
        if options.chunk:
            raise ConfigError("A Kaldi model has no --chunk. Import it with frames_per_chunk=N.")
        return super().search(options)

    def graph(self, spec: "ModelSpec", options: DecodeOptions) -> DecodingGraph:
        transitions = read_transition_model(spec.file(NETWORK))
        fst, roles = map_fst(spec.file(GRAPH)), _roles(transitions, spec)
        return DecodingGraph(
            fst, transitions.pdfs, roles, spec.tokenizer.tokens, self.acoustic_scale
        )


def _roles(transitions: TransitionModel, spec: "ModelSpec") -> np.ndarray:
    places = {}
    if path := spec.files.get(BOUNDARIES):
        places = symbols.read_word_boundaries(path)
        if lacking := set(transitions.phones[1:].tolist()) - places.keys():
            raise DataError(
                f"{path} lacks the network's phone {min(lacking)}. Use the graph that was made for "
                "this network."
            )
    elif path := spec.files.get(SILENCES):
        places = dict.fromkeys(symbols.read_phone_list(path), "nonword")

    def is_at(*wanted: str) -> np.ndarray:
        return np.isin(transitions.phones, [phone for phone in places if places[phone] in wanted])

    starts = is_at("begin", "singleton") & transitions.enters_phone
    return np.select([is_at("nonword"), starts], [PAUSE, WORD_START], INSIDE_WORD)
