"""All that shared code knows of a model without its network, and so without PyTorch.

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
from harken.models.stepping import Stepping
from harken.search import DecodeOptions, ctc_greedy_search, ctc_prefix_beam_search
from harken.search.graph import GraphSource
from harken.search.graph_search import graph_search
from harken.search.interfaces import Search
from harken.segment.comfort_noise import Noise
from harken.settings import Settings, suggestion
from harken.text import Tokenizer

FORMAT, WEIGHTS_FILE = 1, "model.safetensors"  # of a model folder

# The searches that any CTC head allows, the best one first and the quickest last.
CTC_SEARCHES: Mapping[str, Search] = {
    "ctc_prefix_beam_search": ctc_prefix_beam_search,
    "graph_search": graph_search,
    "ctc_greedy_search": ctc_greedy_search,
}

Example = tuple[int, Sequence[Any]]  # an utterance's feature frames and its labels


class Sources(NamedTuple):
    """What a family may build on before training.

    Those are the texts, the paths under `data`, the run's folder, and the model that the run
    starts from all of.
    """

    texts: Callable[[], Iterator[str]]
    dev_texts: Callable[[], Iterator[str]]
    lexicon: str | None
    alignments: str | None
    graph: str | None
    folder: Path
    start: "ModelSpec | None" = None


class Description(Settings):
    """A family's configuration.

    Attributes:
        network: the `module:Class` of its `Network`.
        searches: by name, the best one first and the quickest last.
        automatic: the keys that `choose` can fill.
        features: its front end.
        trainer: the `module:Class` that trains it; empty if it cannot be trained.
        tester: the `module:Class` that `harken test` runs.
        sources: the paths of `Sources` that it takes.
        files: those that its model folder may hold besides the usual ones.
        fewest_bins: the smallest feature size that the network takes.
        learns_tokens: whether its output layers have a row for each token.
        has_history: whether its search learns from a recording's pieces, and so needs their order.
        noise: where it needs faint noise. Some write a word only after hearing what follows it.
        may_skip_all: whether it now and then gives no word at all for a piece of clear speech.
        pause_seconds: the pause that ends a piece of a recording. It is infinite for a family that
            does as well on several utterances in one piece as on each alone.
        takes_adapters: whether `train.rank` works. Its tokens then stay as they are in any run.
        finetuning: the dotted keys in which it departs from the preset `finetune`.
        hub_types: each `model_type` of the Hugging Face hub that it reads.
        published: the hub ids of the models to recommend, each with its languages.
    """

    network: ClassVar[str]
    searches: ClassVar[Mapping[str, Search]]
    automatic: ClassVar[frozenset[str]] = frozenset()
    features: ClassVar[type[FrontEnd]] = Fbank
    trainer: ClassVar[str] = "harken.tasks:Trainer"
    tester: ClassVar[str] = "harken.tasks:Tester"
    sources: ClassVar[tuple[str, ...]] = ()
    files: ClassVar[tuple[str, ...]] = ()
    fewest_bins: ClassVar[int] = 1
    learns_tokens: ClassVar[bool] = True
    has_history: ClassVar[bool] = False
    pause_seconds: ClassVar[float] = 0.25
    noise: ClassVar[Noise] = "in silence and after"
    may_skip_all: ClassVar[bool] = False
    takes_adapters: ClassVar[bool] = False
    finetuning: ClassVar[Mapping[str, Any]] = {}
    hub_types: ClassVar[tuple[str, ...]] = ()
    published: ClassVar[Mapping[str, Sequence[str]]] = {}

    @classmethod
    def read(cls, source: ForeignModel) -> "ModelSpec | None":
        """Another toolkit's model, if it is of this family."""
        return None

    @classmethod
    def convert_recipe(cls, values: Mapping[str, Any], path: Path) -> ConfigConverter | None:
        """Likewise for another toolkit's YAML file."""
        return None

    @classmethod
    def check_hub_config(cls, config: Mapping[str, Any], name: object) -> None:
        """Refuse a model of its `hub_types` that it cannot run, before the weights are fetched."""

    @property
    def parts(self) -> tuple[str, ...]:
        """The files that an export decodes with; see `Network.parts`."""
        return part_names.ENCODER, part_names.HEAD

    @property
    def language_codes(self) -> Sequence[str]:
        """What `--language` may be."""
        return ()

    @property
    def prompt_tokens(self) -> int:
        """The most that it takes. One that takes a prompt takes a temperature too."""
        return 0

    @property
    def targets(self) -> tuple[str, ...]:
        """The texts that it learns, of `text` and `translation`. It outputs the first."""
        return ("text",)

    @property
    def adapts(self) -> bool:
        """Whether an utterance's result depends on its speaker's others; see `Network.adapt`."""
        return False

    def gap_seconds(self, options: DecodeOptions) -> float | None:
        """If it may skip speech: the shortest stretch without words to decode again."""
        return None

    @property
    def has_word_times(self) -> bool:
        return self.targets[0] == "text"

    @property
    def has_ctc(self) -> bool:
        """Whether it scores each token at each frame, so that any text can be forced on it."""
        return self.learns_tokens and part_names.HEAD in self.parts

    def check_aligns(self) -> None:
        if not self.has_word_times:
            raise ConfigError("Aligning needs a model that gives word times. See docs/using.md.")

    @property
    def streams(self) -> bool:
        """Whether it can decode an utterance chunk by chunk, before its end."""
        return self.stepping() is not None

    def stepping(self) -> Stepping | None:
        """None if it does not stream, or does so by windows, with its network's `context`."""
        return None

    def window_context(self) -> tuple[int, int]:
        """That `context`, where the settings alone fix it. An export has no network to ask."""
        raise NotImplementedError

    def is_aligned(self, target: str) -> bool:
        """Whether this target's tokens must fit the frames, as `frames_needed` says."""
        return True

    def search(self, options: DecodeOptions) -> tuple[str, Search]:
        """The search that the options ask for, with its name."""
        if not self.searches:
            raise ConfigError("This is a language model. Give it as --lm, with a recogniser.")
        method = options.method or (
            "graph_search" if options.lexicon else next(iter(self.searches))
        )
        if method not in self.searches:
            raise ConfigError(f"There is no method {method!r}. {suggestion(method, self.searches)}")
        if options.left_chunks is not None and options.chunk is None:
            raise ConfigError("Left chunks were given without a chunk size. Give --chunk too.")
        return method, self.searches[method]

    def request(self, spec: "ModelSpec", options: DecodeOptions, hotwords: Sequence[str]) -> Any:
        """Check the task and the prompt, and give what its search needs of them."""
        own = "transcribe" if self.targets[0] == "text" else "translate"
        remedy = "or name a Whisper model, such as openai/whisper-small."
        if options.task not in (None, own):
            raise ConfigError(f"This model's only task is {own}. Leave --task out, {remedy}")
        if options.prompt or options.previous_text:
            flag = "--prompt" if options.prompt else "--previous-text"
            raise ConfigError(f"This model takes no {flag}. Give names as --hotwords, {remedy}")
        return None

    def for_validation(self, options: DecodeOptions) -> DecodeOptions:
        """The quickest search, by the network alone."""
        alone = dict.fromkeys(("lm", "lexicon", "hotwords"))
        return options.changed({"method": list(self.searches)[-1], "beam": 1, "nbest": 1} | alone)

    def graphs(self, spec: "ModelSpec", options: DecodeOptions) -> GraphSource:
        """For `graph_search`. By default they are built for the CTC head."""
        from harken.graphs.building import BuiltGraphs
        from harken.graphs.ctc import CtcSpeller

        if not options.lm:
            raise ConfigError("graph_search needs an ARPA file as --lm. `harken lm` makes one.")
        lexicon = Path(options.lexicon) if options.lexicon else None
        return BuiltGraphs(CtcSpeller(spec.tokenizer, lexicon), Path(options.lm))

    def text_scorer(self, spec: "ModelSpec", tokenizer: Tokenizer, device: Any) -> Any:
        """As a language model for a recogniser with that tokenizer."""
        raise DataError(
            f"{spec.folder} is no language model. Train one with `harken train lm-small`."
        )

    def output_frames(self, frames: int) -> int:
        """The network's frames for so many feature frames; 0 or less where there are too few."""
        raise NotImplementedError

    def frames_needed(self, labels: Sequence[int]) -> int:
        """The fewest output frames that can hold the labels. CTC puts a blank between repeats."""
        return len(labels) + sum(a == b for a, b in itertools.pairwise(labels))

    def make_tokenizer(self, sources: Sources) -> Tokenizer | None:
        """If its tokens are not those of `data.units`."""
        return None

    def make_files(self, sources: Sources, tokenizer: Tokenizer) -> None:
        """Write its `files` into the run's folder."""
        for name, path in sources.start.files.items() if sources.start else ():
            shutil.copyfile(path, sources.folder / name)

    def can_continue(self, model: "ModelSpec", alignments: str | None) -> bool:
        """Whether the outputs of another model of the family will mean the same in this run."""
        return True

    def encoder_kind(self) -> type:
        """A run can take its encoder from a model of the same kind."""
        return type(dict(self).get("encoder"))

    def encoder_settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include={"encoder"})

    def find_files(self, folder: Path) -> dict[str, Path]:
        return {name: folder / name for name in self.files if (folder / name).is_file()}

    def choose(self, examples: Sequence[Example]) -> dict[str, Any]:
        """Values for the `automatic` keys that suit a corpus."""
        return {}


@dataclass(frozen=True)
class ModelSpec:
    """All of a model but its weights.

    Attributes:
        features: of the kind that the description names.
        files: where each of the description's `files` is now.
        folder: the model folder that it was loaded from.
        foreign: its weights, if it was read from another toolkit's folder instead.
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
        """Whether it gives words while an utterance is still being spoken."""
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
