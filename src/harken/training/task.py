"""What a trainer and a tester share: a recipe, the run's arguments, and using a finished model.

It loads without PyTorch, which an exported model does not need.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harken.errors import ConfigError
from harken.evaluation import align_corpus
from harken.models.opening import open_model
from harken.recognizer import Recognizer
from harken.recognizer.recognizer import from_spec
from harken.text.normalisation import Normalization
from harken.training.config import Recipe


@dataclass(frozen=True, kw_only=True)
class RunArguments:
    """The inputs, outputs and device of a `Trainer` or a `Tester`.

    Attributes:
        output: the run folder.
        train, dev, test: the corpora. Without `dev`, a part of `train` is held out.
        init: a model to start training from.
        checkpoint_path: a model to test, align with or export, in place of the run's final one.
        result_file, export_path: where testing or aligning, and exporting, write.
        device: None takes CUDA if there is a GPU.
        allow_commands: let data files run commands, and model folders import their own family.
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
        """Write the ONNX files. `run_export` calls this hook after checking the arguments."""
        from harken.export import export_model  # loads PyTorch

        args, family = self.args, self.recipe.config.family
        model, out = args.checkpoint_path or args.output, str(args.export_path)
        export_model(model, out, family=family, allow_commands=args.allow_commands)

    def run_align(self) -> None:
        """Align `args.test`, and write CTM, TextGrid and JSON to the folder `args.result_file`."""
        if not (self.args.test and self.args.result_file):
            raise ConfigError(
                "Aligning needs a corpus and a folder. Set args.test and result_file."
            )
        self.align()

    def align(self) -> None:
        """Write the alignments. `run_align` calls this hook after checking the arguments."""
        corpus, out = str(self.args.test), str(self.args.result_file)
        recognizer, formats = self.load_recognizer(), ("ctm", "textgrid", "json")
        align_corpus(recognizer, corpus, out, formats, allow_commands=self.args.allow_commands)

    def load_recognizer(self) -> Recognizer:
        """Load `args.checkpoint_path`, or else the run's model, with the recipe's `decode`."""
        args, config = self.args, self.recipe.config
        model = args.checkpoint_path or args.output
        # The caller has named the family, so the model folder is trusted to import it.
        spec = self.recipe.model or open_model(model, args.allow_commands, config.family)
        return from_spec(spec, args.device, config.decode)
