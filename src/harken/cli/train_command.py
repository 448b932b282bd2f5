"""`train`, and the steps of it that `demo` shares."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from harken.cli import flags
from harken.cli.output import progress, result


def train(
    recipe: Annotated[
        str,
        Argument(
            metavar="PRESET|FILE.yaml",
            help="The recipe: a preset, or a YAML file of Harken, WeNet or PaddleSpeech. The "
            "presets are finetune; u2, ds2, transducer or lfmmi followed by -small, -medium or "
            "-base; and u2_st, u2_kaldi or lm followed by -small or -base.",
        ),
    ],
    train: Annotated[list[str], Option(help="A corpus to train on. Repeat it for several.")],
    out: Annotated[Path, Option(help="The folder for the checkpoints and the model.")],
    overrides: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=VALUE]...",
            help="Changes to the recipe's settings, such as train.epochs=20.",
        ),
    ] = None,
    dev: Annotated[
        str | None, Option(help="The corpus to validate on. [default: 5 % of --train]")
    ] = None,
    init: Annotated[
        str | None,
        Option(
            help="A model folder or a hub id to start from. Of a model of another family, only the "
            "encoder is taken."
        ),
    ] = None,
    device: flags.Device = None,
    column: flags.Columns = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Train a recogniser or a language model.

    Repeat the command with the same `--out` to resume an interrupted run.

    Example: harken train u2-small --train train.jsonl --dev dev.jsonl --out run
    """
    for word in overrides or ():
        if "=" not in word:
            raise BadParameter(f"{word!r} is not KEY=VALUE, and no --train is before it.")
    with flags.using_columns(column, *train, dev):
        is_recogniser = run_training(
            recipe, overrides or [], out, train, dev, device, allow_commands, init
        )
    if os.environ.get("RANK", "0") == "0":
        model = f"{'' if is_recogniser else 'MODEL --lm '}{shlex.quote(str(out))}"
        result(f"Trained. Test it with: harken test {model} CORPUS --out REPORT")


def spread_corpora(arguments: list[str]) -> list[str]:
    """Turn `--train a b`, as a shell pattern gives it, into `--train a --train b`."""
    spread: list[str] = []
    for word in arguments:
        is_corpus = ("://" in word or os.path.exists(word)) and not word.endswith(".yaml")  # noqa: PTH110
        if spread[-2:-1] == ["--train"] and is_corpus:
            spread.append("--train")
        spread.append(word)
    return spread


def run_training(
    source: str,
    overrides: list[str],
    out: Path,
    train: list[str],
    dev: str | None,
    device: str | None,
    allow_commands: bool = False,
    init: str | None = None,
) -> bool:
    """Train, and return whether the result is a recogniser rather than a language model."""
    from harken.training.config import Recipe

    # Before PyTorch loads, so that a typo fails at once.
    recipe = Recipe.load(source, overrides, init=init, allow_commands=allow_commands)

    from harken import tasks

    arguments = tasks.RunArguments(
        output=out, train=train, dev=dev, init=init, device=device, allow_commands=allow_commands
    )
    trainer = tasks.dynamic_import_trainer(recipe.config.model.trainer)(recipe, arguments)
    trainer.setup()
    with progress("Training", total=1) as trainer.on_step:
        trainer.run()
    return bool(recipe.config.model.searches)
