"""What can be said of a family without its network. Shared code asks only this."""

import itertools
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from harken.errors import ConfigError, DataError, UtteranceError
from harken.features.front_end import Fbank, FrontEnd
from harken.foreign import hub
from harken.foreign.config_converter import ConfigConverter
from harken.models import part_names
from harken.models.layers.config import SubsamplingConfig
from harken.search import DecodeOptions
from harken.search.graph import GraphSource
from harken.search.interfaces import Search
from harken.segment.comfort_noise import Noise
from harken.settings import Settings, suggestion
from harken.text import Tokenizer

if TYPE_CHECKING:
    from harken.models.folder import ModelSpec

# PaddleSpeech's names for two searches.
_OTHER_NAMES = {"ctc_greedy": "ctc_greedy_search", "ctc_beam_search": "ctc_prefix_beam_search"}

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


class ForeignModel(NamedTuple):
    """Another toolkit's folder or checkpoint, and the paths or settings that the user gave too."""

    toolkit: str
    path: Path
    given: Mapping[str, Any]

    def hub_config(self, types: Sequence[str]) -> dict[str, Any] | None:
        """Its `config.json`, if it is a hub model of one of these types."""
        config = hub.read_json(self.path / hub.CONFIG) if self.toolkit == hub.TOOLKIT else {}
        return config if config.get("model_type") in types else None


class Stepping(NamedTuple):
    """How an encoder takes a stream.

    Attributes:
        shapes: of the tensors of its state, which start as zeros.
        growing: how many of them, from the first, have an axis of time before their last.
    """

    subsampling: SubsamplingConfig
    shapes: list[tuple[int, ...]]
    growing: int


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

    def text_of(self, utterance: object, target: str | None = None) -> str:
        """An utterance's text for one of the `targets`; by default for the first."""
        target = target or self.targets[0]
        if not (text := getattr(utterance, target)):
            name = "transcript" if target == "text" else target
            raise UtteranceError(
                f"missing {name}", f"it has no {target!r}. Add one to the manifest."
            )
        return str(text)

    def search(self, options: DecodeOptions) -> tuple[str, Search]:
        """The search that the options ask for, with its name."""
        if not self.searches:
            raise ConfigError("This is a language model. Give it as --lm, with a recogniser.")
        method = options.method or (
            "graph_search" if options.lexicon else next(iter(self.searches))
        )
        method = _OTHER_NAMES.get(method, method)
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
