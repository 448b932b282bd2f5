"""Arguments and flags that several commands share."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

Corpus = Annotated[
    str,
    Argument(
        help="The corpus: a folder of recordings and transcripts, a manifest, a table, a Kaldi "
        "data directory, or shards."
    ),
]
# Not a Path, which would drop the ./ that tells a folder from a hub id.
Model = Annotated[
    str,
    Argument(
        help="The model: a model folder, a finished run, a Hugging Face hub id, or a model of "
        "Kaldi, WeNet or PaddleSpeech."
    ),
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Jobs = Annotated[
    int | None, Option(min=1, help="The number of processes. [default: one for each core]")
]
ModelJobs = Annotated[
    int | None, Option(min=1, help="The number of processes that run the model. [default: 1]")
]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on the Ray cluster at this HOST:PORT, or auto.")
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Say which column of a table has a role, by name or by number from 1, as in "
        "text=Sentence or audio=2. Repeat it for several roles.",
    ),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace this command's earlier output, and no other file.")
]
SpeakerModel = Annotated[
    Path | None,
    Option(help="A folder with the model that tells speakers apart. [default: downloaded]"),
]
Audio = Annotated[
    str, Option(metavar="N|all", help="Embed the audio of the N worst utterances in the report.")
]
Device = Annotated[
    str | None, Option(help="Run on cpu, cuda or cuda:N. [default: CUDA if there is a GPU]")
]
AllowCommands = Annotated[
    bool,
    Option(
        "--allow-commands",
        help="Run the commands in a wav.scp or a list of shards, and any code that a model folder "
        "names. Use it only for files that you trust.",
    ),
]
Normalize = Annotated[
    Literal["auto", "none", "case", "punctuation", "both", "english"],
    Option(
        help="The differences that scoring ignores. auto ignores case or punctuation if only one "
        "side has it. english also ignores spelling variants and how numbers are written, as the "
        "Open ASR Leaderboard does."
    ),
]
Replace = Annotated[
    Path | None,
    Option(metavar="FILE", help="A file of phrases to score as equal, in lines such as okay = OK."),
]
MaxSkipped = Annotated[
    float | None,
    Option(min=0, max=1, help="Stop if over this share of utterances is unusable. [default: 0.2]"),
]
MaxSkippedInTests = Annotated[
    float | None,
    Option(min=0, max=1, help="Stop if over this share of utterances is unusable. [default: 0]"),
]


def specified(**flags: object) -> dict[str, Any]:
    """Only the flags that the user gave, so that the library's defaults hold for the rest."""
    return {name: value for name, value in flags.items() if value is not None}


def parse_audio(text: str) -> int | Literal["all"]:
    if text.isdecimal():
        return int(text)
    if text.lower() != "all":
        raise BadParameter("--audio is a number of utterances, or all.")
    return "all"


def parse_columns(choices: list[str] | None) -> dict[str, str]:
    parts = [choice.partition("=") for choice in choices or ()]
    if not all(equals for _, equals, _ in parts):
        raise BadParameter("--column is ROLE=NAME, as in text=Satz.")
    return {role.strip().lower(): name.strip() for role, _, name in parts}


@contextlib.contextmanager
def using_columns(choices: list[str] | None, *corpora: str | None) -> Iterator[None]:
    from harken.corpus.layouts import chosen_columns

    token = chosen_columns.set(dict.fromkeys(filter(None, corpora), parse_columns(choices)))
    try:
        yield
    finally:
        chosen_columns.reset(token)
