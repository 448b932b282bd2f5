"""`align`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import harken
from harken.cli import flags
from harken.cli.decoding_flags import Precision
from harken.cli.output import note, progress, result

_SHOWN = 10


def align(
    model: flags.Model,
    corpus: flags.Corpus,
    out: Annotated[Path, Option(help="A new folder for the times, scores.txt and report.html.")],
    format: Annotated[
        Literal["ctm", "textgrid", "json"], Option(help="Of the words' and the tokens' times.")
    ] = "ctm",
    audio: flags.Audio = "0",
    precision: Precision = None,
    device: flags.Device = None,
    max_skipped: flags.MaxSkipped = None,
    column: flags.Columns = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Find when each word of a corpus's transcripts is said, and which transcripts are wrong.

    Example: harken align run train.jsonl --out aligned --format textgrid
    """
    from harken.evaluation import align_corpus

    recognizer = harken.load(model, device, precision=precision, allow_commands=allow_commands)
    limits = flags.given(
        audio=flags.audio_of(audio), max_skipped=max_skipped, allow_commands=allow_commands
    )
    with flags.using_columns(column, corpus), progress("Aligning") as advance:
        scores, tally = align_corpus(
            recognizer, corpus, out, [format], on_progress=advance, **limits
        )
    note(tally.describe())
    note(f"Open {out / 'report.html'} in a browser.")
    worst = (f"{score:8.3f}  {id}" for id, score in scores[:_SHOWN])
    result("\n".join([f"Wrote {out}. The transcripts that fit worst (0 is perfect):", *worst]))
