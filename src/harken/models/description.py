"""The part of a family's contract that needs no PyTorch. `network.py` has the rest.

A `Description` has a family's settings and abilities. A `ModelSpec` joins one with the features,
tokenizer and files of a particular model.
"""

import itertools
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from harken.errors import ConfigError, DataError
from harken.features.front_end import Fbank, FrontEnd
from harken.foreign.config_converter import ConfigConverter
from harken.foreign.model import ForeignModel, ForeignWeights
from harken.models import part_names
from harken.models.streaming_state import StreamingState
from harken.search import DecodeOptions, ctc_greedy_search, ctc_prefix_beam_search
from harken.search.graph import GraphSource
from harken.search.graph_search import graph_search
from harken.search.interfaces import Search
from harken.segment.comfort_noise import Noise
from harken.settings import Settings, suggestion
from harken.text import Tokenizer

FORMAT = 1  # the version of a model folder's layout
WEIGHTS_FILE = "model.safetensors"

# The searches that any CTC head allows, the best one first and the quickest last.
CTC_SEARCHES: Mapping[str, Search] = {
    "ctc_prefix_beam_search": ctc_prefix_beam_search,
    "graph_search": graph_search,
    "ctc_greedy_search": ctc_greedy_search,
}

Example = tuple[int, Sequence[Any]]  # an utterance's number of feature frames, and its labels


class TrainingInputs(NamedTuple):
    """The inputs from which a family makes its tokenizer and files before training."""

    texts: Callable[[], Iterator[str]]
    dev_texts: Callable[[], Iterator[str]]
    lexicon: str | None  # this and the next two are the paths under `data` in the settings
    alignments: str | None
    graph: str | None
    folder: Path  # where the run keeps the files that the family makes
    start: "ModelSpec | None" = None  # the model of --init, if the run takes all of it


class Description(Settings):
    """A model family's settings, which are its fields, and what shared code may ask of it.

    A subclass must set `network` and `searches`, and define `output_frames`.

    Attributes:
        network: the `module:Class` of the family's network.
        features: the class of the front end that turns audio into the network's input.
        files: the names of the files that a model folder may hold besides the usual ones.
        searches: the search functions by name. The first is the default, the last the quickest.
        has_history: whether a search uses a recording's earlier pieces, and so needs their order.
        pause_seconds: the pause that ends a piece of a recording. It is infinite for a family that
            does as well on several utterances in one piece as on each alone.
        noise: where faint noise is added. Some models emit a word only if more audio follows it.
        may_skip_pieces: whether the model sometimes emits nothing for a piece of clear speech.
        tester: the `module:Class` that `harken test` runs.
        trainer: the `module:Class` that `harken train` runs, or "" if it cannot be trained.
        automatic: the settings that may be `auto`, which `choose_settings` then fills in.
        data_keys: which of `lexicon`, `alignments` and `graph`, under `data`, the family takes.
        min_bins: the smallest feature size that the network takes.
        learns_tokens: whether the network's `output_layers` have a row for each token.
        takes_adapters: whether `train.rank` works. If so, no run may change the model's tokens.
        finetuning: the dotted keys and values in which it departs from the preset `finetune`.
        hub_types: the values of `model_type` in a Hugging Face `config.json` that it reads.
        published: the hub ids of the models to recommend, each with its language codes.
    """

    network: ClassVar[str]
    features: ClassVar[type[FrontEnd]] = Fbank
    files: ClassVar[tuple[str, ...]] = ()
    searches: ClassVar[Mapping[str, Search]]
    has_history: ClassVar[bool] = False
    pause_seconds: ClassVar[float] = 0.25
    noise: ClassVar[Noise] = "in silence and after"
    may_skip_pieces: ClassVar[bool] = False
    tester: ClassVar[str] = "harken.tasks:Tester"
    trainer: ClassVar[str] = "harken.tasks:Trainer"
    automatic: ClassVar[frozenset[str]] = frozenset()
    data_keys: ClassVar[tuple[str, ...]] = ()
    min_bins: ClassVar[int] = 1
    learns_tokens: ClassVar[bool] = True
    takes_adapters: ClassVar[bool] = False
    finetuning: ClassVar[Mapping[str, Any]] = {}
    hub_types: ClassVar[tuple[str, ...]] = ()
    published: ClassVar[Mapping[str, Sequence[str]]] = {}

    # Shape and abilities

    def output_frames(self, frames: int) -> int:
        """Return the network's output length for so many feature frames; 0 or less if too few."""
        raise NotImplementedError

    def find_files(self, folder: Path) -> dict[str, Path]:
        return {name: folder / name for name in self.files if (folder / name).is_file()}

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of an export's ONNX files, without `.onnx`. The network's `parts` has each."""
        return part_names.ENCODER, part_names.HEAD

    @property
    def targets(self) -> tuple[str, ...]:
        """Which of `text` and `translation` the model is trained on. It outputs the first."""
        return ("text",)

    @property
    def language_codes(self) -> Sequence[str]:
        """The values that `--language` may have."""
        return ()

    @property
    def max_prompt_tokens(self) -> int:
        """The longest prompt, in tokens. A model that takes a prompt takes a temperature too."""
        return 0

    @property
    def adapts(self) -> bool:
        """Whether a result depends on the speaker's other utterances; see `Network.adapt`."""
        return False

    @property
    def has_ctc(self) -> bool:
        """Whether the model scores each token at each frame, so that any text can be aligned."""
        return self.learns_tokens and part_names.HEAD in self.parts

    @property
    def has_word_times(self) -> bool:
        return self.targets[0] == "text"

    def check_aligns(self) -> None:
        if not self.has_word_times:
            raise ConfigError("Aligning needs a model that gives word times. See docs/models.md.")

    @property
    def streams(self) -> bool:
        """Whether the model can decode an utterance chunk by chunk, before its end."""
        return self.streaming_state() is not None

    def streaming_state(self) -> StreamingState | None:
        """Describe the state that the encoder carries between chunks; None if it carries none."""
        return None

    def window_context(self) -> tuple[int, int]:
        """Return `Network.context` from the settings alone, since an export has no network."""
        raise NotImplementedError

    # Decoding

    def search(self, options: DecodeOptions) -> tuple[str, Search]:
        """Return the name and function of the options' search. Refuse options that do not suit."""
        if not self.searches:
            raise ConfigError("This is a language model. Give it as --lm, with a recogniser.")
        default = "graph_search" if options.lexicon else next(iter(self.searches))
        method = options.method or default
        if method not in self.searches:
            raise ConfigError(f"There is no method {method!r}. {suggestion(method, self.searches)}")
        if options.left_chunks is not None and options.chunk is None:
            raise ConfigError("Left chunks were given without a chunk size. Give --chunk too.")
        return method, self.searches[method]

    def request(self, spec: "ModelSpec", options: DecodeOptions, hotwords: Sequence[str]) -> Any:
        """Check the task and the prompt. The search gets the result as its context's `request`."""
        task = "transcribe" if self.targets[0] == "text" else "translate"
        remedy = "or name a Whisper model, such as openai/whisper-small."
        if options.task not in (None, task):
            raise ConfigError(f"This model's only task is {task}. Leave --task out, {remedy}")
        if options.prompt or options.previous_text:
            flag = "--prompt" if options.prompt else "--previous-text"
            raise ConfigError(f"This model takes no {flag}. Give names as --hotwords, {remedy}")
        return None

    def gap_seconds(self, options: DecodeOptions) -> float | None:
        """Return the shortest wordless gap to decode again; None if the model skips no speech."""
        return None

    def graphs(self, spec: "ModelSpec", options: DecodeOptions) -> GraphSource:
        """Return the graphs for `graph_search`. By default they are built for the CTC head."""
        from harken.graphs.building import GraphBuilder
        from harken.graphs.ctc import CtcSpeller

        if not options.lm:
            raise ConfigError("graph_search needs an ARPA file as --lm. `harken lm` makes one.")
        lexicon = Path(options.lexicon) if options.lexicon else None
        return GraphBuilder(CtcSpeller(spec.tokenizer, lexicon), Path(options.lm))

    def text_scorer(self, spec: "ModelSpec", tokenizer: Tokenizer, device: Any) -> Any:
        """Load the model as the language model of a recogniser that has this tokenizer."""
        raise DataError(
            f"{spec.folder} is no language model. Train one with `harken train lm-small`."
        )

    # Training

    def choose_settings(self, examples: Sequence[Example]) -> dict[str, Any]:
        """Return values for the `automatic` settings that suit these training utterances."""
        return {}

    def make_tokenizer(self, sources: TrainingInputs) -> Tokenizer | None:
        """Build the family's own tokenizer, or return None for the one that `data.units` names."""
        return None

    def make_files(self, sources: TrainingInputs, tokenizer: Tokenizer) -> None:
        """Write the family's `files` into the run's folder; by default, those of --init."""
        if sources.start:
            for name, path in sources.start.files.items():
                shutil.copyfile(path, sources.folder / name)

    def frames_needed(self, labels: Sequence[int]) -> int:
        """Return the fewest output frames that hold the labels. CTC has a blank between repeats."""
        return len(labels) + sum(a == b for a, b in itertools.pairwise(labels))

    def is_aligned(self, target: str) -> bool:
        """Whether the loss for one of the `targets` fails with fewer than `frames_needed`."""
        return True

    def for_validation(self, options: DecodeOptions) -> DecodeOptions:
        """Return the options for decoding the dev set: the quickest search, with no LM."""
        network_only = {"lm": None, "lexicon": None, "hotwords": None, "beam": 1, "nbest": 1}
        return options.changed({"method": list(self.searches)[-1]} | network_only)

    def can_continue(self, model: "ModelSpec", alignments: str | None) -> bool:
        """Whether the outputs of `model`, of the same family, keep their meaning in this run."""
        return True

    def encoder_kind(self) -> type:
        """Return the class of the encoder's settings. A run can reuse an encoder of that class."""
        return type(dict(self).get("encoder"))

    def encoder_settings(self) -> dict[str, Any]:
        """Return the settings that must agree for a run to reuse another model's encoder."""
        return self.model_dump(mode="json", include={"encoder"})

    # Other toolkits' models

    @classmethod
    def read(cls, source: ForeignModel) -> "ModelSpec | None":
        """Return the spec of another toolkit's model, or None if it is not of this family."""
        return None

    @classmethod
    def convert_recipe(cls, values: Mapping[str, Any], path: Path) -> ConfigConverter | None:
        """Convert another toolkit's YAML file, or return None if it is not for this family."""
        return None

    @classmethod
    def check_hub_config(cls, config: Mapping[str, Any], name: object) -> None:
        """Refuse a hub model that the family cannot run, before its weights are downloaded."""


@dataclass(frozen=True)
class ModelSpec:
    """Everything that defines a model, except for its weights.

    Attributes:
        features: an instance of the description's front end.
        files: the path of each of the description's `files` that the model has.
        folder: the model folder that the spec was loaded from.
        foreign: the reader of the weights, if the model is in another toolkit's format instead.
    """

    family: str
    description: Description
    features: Any
    tokenizer: Tokenizer
    decode: DecodeOptions
    files: Mapping[str, Path] = field(default_factory=dict)
    folder: Path | None = None
    foreign: ForeignWeights | None = None
    format: int = FORMAT

    @property
    def weights_file(self) -> Path:
        return self.foreign.path if self.foreign else (self.folder or Path()) / WEIGHTS_FILE

    @property
    def sample_rate(self) -> int:
        if not self.features.takes_audio:
            raise ConfigError(
                "This model takes stored features, not audio. Make a data directory with `harken "
                "features`, as for its training, and give that to `harken test`."
            )
        return round(self.features.sample_frequency)

    @property
    def streams(self) -> bool:
        """Whether both the front end and the network can work before an utterance has ended."""
        return self.description.streams and self.features.stream() is not None

    @property
    def is_exported(self) -> bool:
        return bool(self.folder and (self.folder / "encoder.onnx").is_file())

    def file(self, name: str) -> Path:
        if name not in self.files:
            raise DataError(
                f"{self.folder or 'The model'} lacks {name}. Copy the whole folder again."
            )
        return self.files[name]
