"""Arguments and flags that several commands share."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

Corpus = Annotated[
    str,
    Argument(
        help="A folder of recordings and transcripts, a manifest, a table, a Kaldi data directory, "
        "or shards."
    ),
]
# Not a Path, which would drop the ./ that tells a folder from a hub id.
Model = Annotated[
    str,
    Argument(
        help="A model folder, a finished run, a hub id, or a Kaldi, WeNet or PaddleSpeech model."
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Jobs = Annotated[int | None, Option(min=1, help="Processes. [default: one for each core]")]
ModelJobs = Annotated[
    int | None, Option(min=1, help="Processes, which share a large model's weights. [default: 1]")
]
Ray = Annotated[
    str | None, Option(metavar="ADDRESS", help="Work on this Ray cluster: HOST:PORT, or auto.")
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Of a table or a Parquet file, by name or number; as in text=Satz or audio=2.",
    ),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace what this command wrote before, and nothing else.")
]
SpeakerModel = Annotated[
    Path | None, Option(help="The folder of the model of voices. [default: downloaded]")
]
Audio = Annotated[
    str,
    Option(metavar="N|all", help="Put the sound of the N worst utterances into the page itself."),
]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. [default: CUDA if there is one]")]
AllowCommands = Annotated[
    bool,
    Option(
        "--allow-commands",
        help="Run the commands in a wav.scp or shard list, and import a model's own family.",
    ),
]
Normalize = Annotated[
    Literal["auto", "none", "case", "punctuation", "both", "english"],
    Option(
        help="What to ignore. auto: case and punctuation that only one side has. english: also "
        "spellings and how numbers are written, as the Open ASR Leaderboard does.",
    ),
]
Replace = Annotated[
    Path | None,
    Option(metavar="FILE", help="Phrases that count as others, one a line, as in `okay = OK`."),
]
MaxSkipped = Annotated[
    float | None,
    Option(min=0, max=1, help="Stop if a larger share of the utterances is bad. [default: 0.2]"),
]
MaxSkippedInTests = Annotated[
    float | None,
    Option(min=0, max=1, help="The share of bad utterances that may be left out. [default: 0]"),
]


def given(**flags: object) -> dict[str, Any]:
    """The flags that the user gave, so that the library's defaults hold for the rest."""
    return {name: value for name, value in flags.items() if value is not None}


def audio_of(given: str) -> int | Literal["all"]:
    if given.isdecimal():
        return int(given)
    if given.lower() != "all":
        raise BadParameter("--audio is a number of utterances, or all.")
    return "all"


def columns_of(given: list[str] | None) -> dict[str, str]:
    if not all("=" in each for each in given or ()):
        raise BadParameter("--column is ROLE=NAME, as in text=Satz.")
    return {
        role.strip().lower(): name.strip()
        for role, _, name in (each.partition("=") for each in given or ())
    }


@contextlib.contextmanager
def using_columns(given: list[str] | None, *corpora: str | None) -> Iterator[None]:
    from harken.corpus.layouts import chosen_columns

    token = chosen_columns.set(dict.fromkeys(filter(None, corpora), columns_of(given)))
    try:
        yield
    finally:
        chosen_columns.reset(token)
