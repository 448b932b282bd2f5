"""`test`, `transcribe` and `score`."""

import enum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import harken
from harken.cli import flags
from harken.cli.output import describe_score, note, progress, result, result_json


class Format(enum.StrEnum):
    text = "text"
    json = "json"


def _load(
    model: Path, device: str | None, allow_commands: bool, **decoding: object
) -> "harken.Recognizer":
    # -1 is how WeNet's users say "no limit".
    values = {key: None if value == -1 else value for key, value in flags.given(**decoding).items()}
    options = harken.DecodeOptions.parse(values, "the decoding flags")
    return harken.load(model, device, options, allow_commands=allow_commands)


def test(
    model: flags.Model,
    corpus: flags.Corpus,
    method: flags.Method = None,
    beam: flags.Beam = None,
    chunk: flags.Chunk = None,
    left_chunks: flags.LeftChunks = None,
    out: Annotated[
        Path | None, Option(help="A folder for hyp.txt, ref.txt and report.html.")
    ] = None,
    json: flags.Json = False,
    device: flags.Device = None,
    max_skipped: flags.MaxSkipped = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Transcribe a corpus and measure the error rates.

    Example: harken test run test.jsonl --out report
    """
    from harken.evaluation import evaluate, write_results

    recognizer = _load(
        model,
        device,
        allow_commands,
        method=method,
        beam=beam,
        chunk=chunk,
        left_chunks=left_chunks,
    )
    if out:
        out.mkdir(parents=True, exist_ok=True)  # fail before the work, not after it
    with progress("Testing") as advance:
        evaluation = evaluate(
            recognizer,
            corpus,
            allow_commands=allow_commands,
            on_progress=advance,
            **flags.given(max_skipped=max_skipped),
        )
    note(evaluation.tally.describe())
    summary = evaluation.summary()
    if json:
        result_json(summary)
    else:
        result(f"{describe_score(summary)}\nreal-time factor {summary['rtf']:.4f}")
    if out:
        write_results(evaluation, model, out)
        note(f"Open {out / 'report.html'} in a browser.")


def transcribe(
    model: flags.Model,
    audio: Annotated[list[Path], Argument(help="Recordings of up to five minutes each.")],
    method: flags.Method = None,
    beam: flags.Beam = None,
    chunk: flags.Chunk = None,
    left_chunks: flags.LeftChunks = None,
    format: Annotated[
        Format, Option(help="A line of text or of JSON for each file.")
    ] = Format.text,
    channel: Annotated[
        int | None, Option(min=0, help="Counted from 0. [default: all, mixed]")
    ] = None,
    device: flags.Device = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Print the words of recordings; after each file's name and a tab, if there are several.

    Example: harken transcribe run hello.wav
    """
    recognizer = _load(
        model,
        device,
        allow_commands,
        method=method,
        beam=beam,
        chunk=chunk,
        left_chunks=left_chunks,
    )
    failed = False
    for path in audio:
        try:
            words = recognizer.transcribe(*harken.audio.read(path, channel=channel)).text
        except harken.HarkenError as error:
            note(f"error: {error}" if str(path) in str(error) else f"error: {path}: {error}")
            failed = True
            continue
        if format is Format.json:
            result_json({"file": str(path), "text": words})
        else:
            result(f"{path}\t{words}" if len(audio) > 1 else words)
    raise typer.Exit(int(failed))


def score(
    ref: Annotated[Path, Argument(help="The references: an id and its words on each line.")],
    hyp: Annotated[Path, Argument(help="The hypotheses, in the same form and in any order.")],
    json: flags.Json = False,
) -> None:
    """Measure the error rates of a file of transcripts.

    Example: harken score report/ref.txt report/hyp.txt
    """
    from harken.evaluation import score_files

    summary = score_files(ref, hyp)
    if missing := summary["missing"]:
        note(
            f"{hyp} lacks {len(missing)} ids, such as {missing[:5]}; their words count as deleted."
        )
    if json:
        result_json(summary)
    else:
        result(describe_score(summary))
