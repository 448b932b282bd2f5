"""`demo`: the whole job, on synthetic speech that ships in the package."""

import shlex
import shutil
import sys
from importlib import resources
from pathlib import Path
from typing import Annotated

from typer import Option

import harken
from harken import files
from harken.cli import flags
from harken.cli.output import describe_score, note, result
from harken.cli.train_command import run_training

_EXAMPLES = 5
_NEXT_STEPS = """
Look at the errors: {report}

Now with your own data, such as a folder in which each clip.wav has its words in clip.txt:
  {harken} inspect my-data
  {harken} train u2-small --train my-data --out my-run
  {harken} test my-run my-test-data --out my-report
  {harken} transcribe my-run recording.wav"""


def demo(
    out: Annotated[Path, Option(help="The folder for the model and its report.")] = Path(
        "harken-demo"
    ),
    device: flags.Device = None,
) -> None:
    """Train and test a small model on synthetic speech.

    The speech comes with Harken, and the test uses voices that were not in training.

    Example: harken demo --out my-first-run
    """
    from harken.evaluation import evaluate, report, write_results

    for name in report.FILES:
        files.Outputs("test", overwrite=True).check(out / "test" / name)
    corpus = Path(str(resources.files("harken"))) / "demo_corpus"
    note("Training on synthetic speech. This takes about two minutes on two cores.")
    train, dev = str(corpus / "train.jsonl"), str(corpus / "dev.jsonl")
    run_training(str(corpus / "recipe.yaml"), [], out, [train], dev, device)
    with files.Outputs("test", overwrite=True) as outputs:
        outputs.folder(out / "test", report.FILES)
        evaluation = evaluate(harken.load(out, device), corpus / "test.jsonl")
        write_results(evaluation, out, out / "test")
    result("\nOn synthetic voices that the model has not heard:\n")
    pairs = list(zip(evaluation.utterances, evaluation.hypotheses, strict=True))
    for utterance, hypothesis in pairs[:: len(pairs) // _EXAMPLES][:_EXAMPLES]:
        result(f"  said:  {utterance.text}\n  heard: {hypothesis}\n")
    result(describe_score(evaluation.summary()))
    result(_NEXT_STEPS.format(report=out / "test" / "report.html", harken=_command()))


def _command() -> str:
    """The command that starts Harken here. After `make demo`, `harken` is not on the PATH."""
    return "harken" if shutil.which("harken") else f"{shlex.quote(sys.executable)} -m harken"
