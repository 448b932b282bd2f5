"""What can be said of a family without its network, and finding families by name."""

import importlib
import itertools
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from harken.errors import ConfigError, UtteranceError
from harken.features.options import FbankOptions, Features
from harken.models.layers.config import SubsamplingConfig
from harken.search import DecodeOptions
from harken.search.graph import DecodingGraph
from harken.search.interfaces import Search
from harken.settings import Settings, suggestion
from harken.text import Tokenizer

if TYPE_CHECKING:
    from harken.models.folder import ModelSpec

FAMILIES = {
    "ds2": "harken.models.ds2.description:DeepSpeech2Description",
    "u2": "harken.models.u2.description:U2Description",
    "u2_kaldi": "harken.models.u2_kaldi.description:U2KaldiDescription",
    "u2_st": "harken.models.u2_st.description:U2STDescription",
    "transducer": "harken.models.transducer.description:TransducerDescription",
    "lfmmi": "harken.models.lfmmi.description:LfmmiDescription",
    "lm": "harken.models.lm.description:LanguageModelDescription",
    "wav2vec2": "harken.models.wav2vec2.description:Wav2Vec2Description",
    "whisper": "harken.models.whisper.description:WhisperDescription",
    "kaldi": "harken.models.kaldi.description:KaldiDescription",
}
# PaddleSpeech's names for two searches.
_OTHER_NAMES = {"ctc_greedy": "ctc_greedy_search", "ctc_beam_search": "ctc_prefix_beam_search"}

Example = tuple[int, Sequence[Any]]  # an utterance's feature frames and its labels


class Sources(NamedTuple):
    """What a family may build on before training.

    Those are the texts, the paths under `data`, and the model that the run starts from all of.
    """

    texts: Callable[[], Iterator[str]]
    dev_texts: Callable[[], Iterator[str]]
    lexicon: str | None
    alignments: str | None
    graph: str | None
    start: "ModelSpec | None" = None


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
        features: the kind of its `features` settings.
        trainer: the `module:Class` that trains a family from outside the package; empty if it
            cannot be trained.
        sources: the paths of `Sources` that it takes.
        files: those that its model folder may hold besides the usual ones.
        fewest_bins: the smallest feature size that the network takes.
        exports: whether its network is made of the shared layers, which ONNX can take.
        learns_tokens: whether its output layers have a row for each token.
        finetuning: the dotted keys in which it departs from the preset `finetune`.
    """

    network: ClassVar[str]
    searches: ClassVar[Mapping[str, Search]]
    automatic: ClassVar[frozenset[str]] = frozenset()
    features: ClassVar[type[Features]] = FbankOptions
    trainer: ClassVar[str] = "harken.tasks:Trainer"
    sources: ClassVar[tuple[str, ...]] = ()
    files: ClassVar[tuple[str, ...]] = ()
    fewest_bins: ClassVar[int] = 1
    exports: ClassVar[bool] = False
    learns_tokens: ClassVar[bool] = True
    finetuning: ClassVar[Mapping[str, Any]] = {}

    @property
    def language_codes(self) -> Sequence[str]:
        """What `--language` may be."""
        return ()

    @property
    def targets(self) -> tuple[str, ...]:
        """The texts that it learns, of `text` and `translation`. It outputs the first."""
        return ("text",)

    @property
    def adapts(self) -> bool:
        """Whether an utterance's result depends on its speaker's others; see `Network.adapt`."""
        return False

    @property
    def has_word_times(self) -> bool:
        return self.targets[0] == "text"

    def check_aligns(self) -> None:
        if "ctc_greedy_search" not in self.searches:
            raise ConfigError(
                "Aligning needs a model with a CTC head. See docs/using.md for those."
            )

    def stepping(self) -> Stepping | None:
        """None if it streams by windows, with its network's `context`. Raises if it cannot."""
        raise ConfigError(
            "This model takes whole utterances. See docs/using.md for those that stream."
        )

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
        if options.language and options.language not in (codes := self.language_codes):
            remedy = f"Choose from: {', '.join(codes)}." if codes else "Leave --language out."
            raise ConfigError(f"The model has no setting for {options.language!r}. {remedy}")
        return method, self.searches[method]

    def for_validation(self, options: DecodeOptions) -> DecodeOptions:
        """The quickest search, by the network alone."""
        alone = dict.fromkeys(("lm", "lexicon", "hotwords"))
        return options.changed({"method": list(self.searches)[-1], "beam": 1, "nbest": 1} | alone)

    def graph(self, spec: "ModelSpec", options: DecodeOptions) -> DecodingGraph:
        """For `graph_search`. By default it is built for the CTC head."""
        from harken.graphs.ctc import ctc_graph

        if not options.lm or Path(options.lm).is_dir():
            raise ConfigError("graph_search needs an ARPA file as --lm. `harken lm` makes one.")
        lexicon = Path(options.lexicon) if options.lexicon else None
        return ctc_graph(spec.tokenizer, Path(options.lm), lexicon)

    def output_frames(self, frames: int) -> int:
        """The network's frames for so many feature frames; 0 or less where there are too few."""
        raise NotImplementedError

    def frames_needed(self, labels: Sequence[int]) -> int:
        """The fewest output frames that can hold the labels. CTC puts a blank between repeats."""
        return len(labels) + sum(a == b for a, b in itertools.pairwise(labels))

    def make_tokenizer(self, sources: Sources) -> Tokenizer | None:
        """If its tokens are not those of `data.units`."""
        return None

    def make_files(self, sources: Sources, tokenizer: Tokenizer, folder: Path) -> None:
        """Write its `files`."""
        for name, path in sources.start.files.items() if sources.start else ():
            shutil.copyfile(path, folder / name)

    def can_continue(self, model: "ModelSpec", alignments: str | None) -> bool:
        """Whether the outputs of another model of the family will mean the same in this run."""
        return True

    def encoder_settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include={"encoder"})

    def find_files(self, folder: Path) -> dict[str, Path]:
        return {name: folder / name for name in self.files if (folder / name).is_file()}

    def choose(self, examples: Sequence[Example]) -> dict[str, Any]:
        """Values for the `automatic` keys that suit a corpus."""
        return {}


def dynamic_import(import_path: str, alias: Mapping[str, str] | None = None) -> Any:
    """The object that an alias or a `package.module:Name` string names."""
    module, _, name = (alias or {}).get(import_path, import_path).partition(":")
    if not (module and name):
        raise ConfigError(
            f"{import_path!r} is neither `package.module:Name` nor an alias: {list(alias or ())}."
        )
    try:
        return getattr(importlib.import_module(module), name)
    except (ModuleNotFoundError, AttributeError) as error:
        raise ConfigError(f"Cannot import {import_path!r}: {error}. Check the name.") from None


def find_family(name: object, where: str, trusted: bool = True) -> type[Description]:
    """A known family, or the `module:Class` of a description if whoever named it is `trusted`."""
    if not isinstance(name, str) or (name not in FAMILIES and ":" not in name):
        raise ConfigError(f"{where}: unknown family {name!r}. {suggestion(str(name), FAMILIES)}")
    if name not in FAMILIES and not trusted:
        raise ConfigError(
            f"{where} asks to import {name!r}. If you trust it, pass --allow-commands."
        )
    family = dynamic_import(name, FAMILIES)
    if not (isinstance(family, type) and issubclass(family, Description)):
        raise ConfigError(f"{where}: {name!r} does not derive from harken.tasks.Description.")
    return family
