"""`test`, `transcribe` and `score`."""

import enum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import harken
from harken.cli import flags
from harken.cli.decoding_flags import load, with_decoding_flags
from harken.cli.output import (
    describe_comparison,
    describe_score,
    note,
    progress,
    result,
    result_json,
)
from harken.errors import ConfigError, DataError

_PARTIAL = "no path reached the graph's end. The best partial one is given; try a wider --beam."


class Format(enum.StrEnum):
    text = "text"
    json = "json"
    ctm = "ctm"


@with_decoding_flags
def test(
    model: flags.Model,
    corpus: flags.Corpus,
    decoding: dict[str, Any] | None = None,
    tune: Annotated[
        str | None,
        Option(
            metavar="DEV", help="First choose --alpha and --beta on this corpus, and store them."
        ),
    ] = None,
    normalize: flags.Normalize = "none",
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
    from harken.evaluation import evaluate, tuning, write_results

    recognizer = load(model, device, allow_commands, decoding)
    if out:
        out.mkdir(parents=True, exist_ok=True)  # fail before the work, not after it
    limits = flags.given(
        normalize=normalize, max_skipped=max_skipped, allow_commands=allow_commands
    )
    if tune:
        if Path(tune).resolve() == Path(corpus).resolve():
            note("The weights are tuned on the test set itself, so its error rate will flatter.")
        with progress("Tuning") as advance:
            tuning.tune(recognizer, tune, on_progress=advance, **limits)
    with progress("Testing") as advance:
        evaluation = evaluate(recognizer, corpus, on_progress=advance, **limits)
    note(evaluation.tally.describe())
    if partial := evaluation.partial:
        note(f"In {len(partial):,} utterances, such as {partial[0]!r}, {_PARTIAL}")
    summary = evaluation.summary()
    if json:
        result_json(summary)
    else:
        result(f"{describe_score(summary)}\nreal-time factor {summary['rtf']:.4f}")
    if out:
        write_results(evaluation, model, out)
        note(f"Open {out / 'report.html'} in a browser.")


@with_decoding_flags
def transcribe(
    model: flags.Model,
    audio: Annotated[list[Path], Argument(help="Recordings of up to five minutes each.")],
    decoding: dict[str, Any] | None = None,
    format: Annotated[
        Format, Option(help="A line of text or of JSON for each file, or a line for each word.")
    ] = Format.text,
    nbest: Annotated[
        int | None, Option(min=1, max=1000, help="Readings of a graph to list, with --format json.")
    ] = None,
    channel: Annotated[
        int | None, Option(min=0, help="Counted from 0. [default: all, mixed]")
    ] = None,
    device: flags.Device = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Print the words of recordings; after each file's name and a tab, if there are several.

    Example: harken transcribe run hello.wav
    """
    if nbest and format is not Format.json:
        raise typer.BadParameter("--nbest needs --format json.")
    recognizer = load(model, device, allow_commands, (decoding or {}) | flags.given(nbest=nbest))
    if format is Format.ctm and not recognizer.decoder.graph:
        raise ConfigError("Only graph_search gives word times. Choose it as --method, with --lm.")
    failed = False
    for path in audio:
        try:
            transcript = recognizer.transcribe(*harken.audio.read(path, channel=channel))
        except DataError as error:
            note(f"error: {error}" if str(path) in str(error) else f"error: {path}: {error}")
            failed = True
            continue
        if not transcript.is_complete:
            note(f"{path}: {_PARTIAL}")
        if format is Format.json:
            result_json({"file": str(path)} | transcript.as_dict())
        elif format is Format.ctm:
            for line in transcript.as_ctm(path.stem, channel or 0):
                result(line)
        else:
            result(f"{path}\t{transcript.text}" if len(audio) > 1 else transcript.text)
    raise typer.Exit(int(failed))


def score(
    ref: Annotated[Path, Argument(help="The references: an id and its words on each line.")],
    hyp: Annotated[Path, Argument(help="The hypotheses, in the same form and in any order.")],
    against: Annotated[
        Path | None,
        Option(metavar="HYP", help="Another system's hypotheses: is the difference luck?"),
    ] = None,
    normalize: flags.Normalize = "none",
    json: flags.Json = False,
) -> None:
    """Measure the error rates of a file of transcripts, or compare two.

    Example: harken score report/ref.txt report/hyp.txt
    """
    from harken.evaluation import score_files

    summary = score_files(ref, hyp, against=against, normalize=normalize)
    for path, own in ((hyp, summary), (against, summary.get("against", {}))):
        if missing := own.get("missing"):
            note(
                f"{path} lacks {len(missing)} ids, such as {missing[:5]}; their words count as "
                "deleted."
            )
    if json:
        result_json(summary)
    elif against:
        result(describe_comparison(str(hyp), str(against), summary))
    else:
        result(describe_score(summary))
