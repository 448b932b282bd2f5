"""What a trainer and a tester share: a recipe, the run's arguments, and using a finished model.

It loads without PyTorch, which an exported model does not need.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harken.errors import ConfigError
from harken.evaluation import align_corpus
from harken.models.description import ModelSpec
from harken.models.opening import open_model
from harken.recognizer import Recognizer
from harken.recognizer.recognizer import from_spec
from harken.text.normalisation import Normalization
from harken.training.config import Recipe


@dataclass(frozen=True, kw_only=True)
class RunArguments:
    """What a run reads, where it writes, and what it runs on.

    Attributes:
        dev: None holds a part of `train` out.
        init: a model to start from.
        device: None takes CUDA if there is one.
        test, checkpoint_path, result_file, export_path: for testing, aligning and exporting: the
            corpus, a model other than the run's, and where to write.
        normalize, replace, max_skipped: for testing, as `harken.evaluation.evaluate` takes them.
    """

    output: str | Path
    train: Sequence[str | Path] = ()
    dev: str | Path | None = None
    init: str | Path | None = None
    test: str | Path | None = None
    checkpoint_path: str | Path | None = None
    result_file: str | Path | None = None
    export_path: str | Path | None = None
    device: str | None = None
    allow_commands: bool = False
    normalize: Normalization = "auto"
    replace: str | Path | None = None
    max_skipped: float = 0


class Task:
    def __init__(self, config: Recipe, args: RunArguments) -> None:
        if not isinstance(config, Recipe):
            raise ConfigError(f"A {type(self).__name__} takes a Recipe. Make one with Recipe.load.")
        self.recipe, self.args = config, args

    def run_export(self) -> None:
        """Export `args.checkpoint_path`, or else the run's final model, to `args.export_path`."""
        if not self.args.export_path:
            raise ConfigError("There is nowhere to export to. Set args.export_path.")
        self.export()

    def export(self) -> None:
        from harken.export import export_model  # loads PyTorch

        args, trusted = self.args, self.recipe.config.family
        model, out = args.checkpoint_path or args.output, str(args.export_path)
        export_model(model, out, family=trusted, allow_commands=args.allow_commands)

    def run_align(self) -> None:
        """Align `args.test` with that model, into the folder `args.result_file`, in each format."""
        if not (self.args.test and self.args.result_file):
            raise ConfigError(
                "Aligning needs a corpus and a folder. Set args.test and result_file."
            )
        self.align()

    def align(self) -> None:
        args, formats = self.args, ("ctm", "textgrid", "json")
        corpus, out = str(args.test), str(args.result_file)
        align_corpus(
            self.load_recognizer(), corpus, out, formats, allow_commands=args.allow_commands
        )

    def load_recognizer(self) -> Recognizer:
        """`args.checkpoint_path`, or else the run's final model, with the recipe's `decode`."""
        return from_spec(self._open_model(), self.args.device, self.recipe.config.decode)

    def _open_model(self) -> ModelSpec:
        args, recipe = self.args, self.recipe
        # The caller has named the family, so the model folder may name it too.
        return recipe.model or open_model(
            args.checkpoint_path or args.output, args.allow_commands, recipe.config.family
        )
