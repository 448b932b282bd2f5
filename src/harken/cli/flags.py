"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Corpus = Annotated[
    str,
    Argument(
        help="A JSON-lines manifest, a Kaldi data directory, audio with .txt files, or shards."
    ),
]
Model = Annotated[Path, Argument(help="A model folder, or the folder of a finished run.")]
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
MaxSkipped = Annotated[
    float | None,
    Option(min=0, max=1, help="Stop if a larger share of the utterances is bad. [default: 0.2]"),
]
Method = Annotated[
    str | None,
    Option(
        help="A search of the model's family, such as attention_rescoring, joint_ctc_attention, "
        "ctc_greedy_search or transducer_greedy_search. [default: the model's]"
    ),
]
Beam = Annotated[
    int | None, Option(min=1, max=1000, help="Hypotheses kept. [default: the model's]")
]
Chunk = Annotated[
    int | None,
    Option(
        min=-1, help="Encoder frames in a chunk, as when streaming; -1 for the whole utterance."
    ),
]
LeftChunks = Annotated[
    int | None, Option(min=-1, help="Earlier chunks that a frame sees; -1 for all.")
]


def given(**flags: object) -> dict[str, Any]:
    """The flags that the user gave, so that the library's defaults hold for the rest."""
    return {name: value for name, value in flags.items() if value is not None}
