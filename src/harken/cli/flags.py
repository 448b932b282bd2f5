"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

Corpus = Annotated[
    str,
    Argument(
        help="A JSON-lines manifest, a Kaldi data directory, audio with .txt files, or shards."
    ),
]
Model = Annotated[
    Path,
    Argument(
        help="A model folder, a finished run, a hub id, or a Kaldi, WeNet or PaddleSpeech model."
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Jobs = Annotated[int | None, Option(min=1, help="Processes. [default: one for each core]")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. [default: CUDA if there is one]")]
AllowCommands = Annotated[
    bool,
    Option(
        "--allow-commands",
        help="Run the commands in a wav.scp or shard list, and import a model's own family.",
    ),
]
Normalize = Annotated[
    Literal["none", "case", "punctuation", "both"],
    Option(
        "--normalize", "--normalise", help="What to ignore, in references and hypotheses alike."
    ),
]
MaxSkipped = Annotated[
    float | None,
    Option(min=0, max=1, help="Stop if a larger share of the utterances is bad. [default: 0.2]"),
]


def given(**flags: object) -> dict[str, Any]:
    """The flags that the user gave, so that the library's defaults hold for the rest."""
    return {name: value for name, value in flags.items() if value is not None}
