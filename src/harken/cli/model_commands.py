"""`test` and `score`."""

import signal
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from harken import files
from harken.cli import flags
from harken.cli.decoding_flags import files_of, options_of, with_decoding_flags
from harken.cli.output import (
    PARTIAL,
    describe_comparison,
    describe_score,
    describe_turns,
    note,
    progress,
    result,
    result_json,
)
from harken.cli.signals import handling_signals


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
    normalize: flags.Normalize = "auto",
    replace: flags.Replace = None,
    tester: Annotated[
        str | None,
        Option(metavar="MODULE:CLASS", help="A Tester of your own. [default: the family's]"),
    ] = None,
    out: Annotated[
        Path | None, Option(help="A folder for hyp.txt, ref.txt and report.html.")
    ] = None,
    audio: flags.Audio = "0",
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
    device: flags.Device = None,
    max_skipped: flags.MaxSkippedInTests = None,
    column: flags.Columns = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Transcribe a corpus and measure the error rates.

    Example: harken test run test.jsonl --out report
    """
    from harken import tasks
    from harken.evaluation import report, tuning, write_results
    from harken.models.opening import open_to_decode

    sounds = flags.audio_of(audio)
    inputs = [corpus, tune, replace, *files_of(decoding)]
    with (
        flags.using_columns(column, corpus, tune),
        files.Outputs("test", inputs, overwrite) as outputs,
    ):
        if out:
            outputs.folder(out, report.FILES)
        spec = open_to_decode(model, options := options_of(decoding), allow_commands)
        limits = flags.given(
            normalize=normalize,
            replace=replace,
            max_skipped=max_skipped,
            allow_commands=allow_commands,
        )
        arguments = tasks.RunArguments(output=model, test=corpus, device=device, **limits)
        kind = tasks.dynamic_import_tester(tester or spec.description.tester)
        (task := kind(tasks.Recipe.of(spec, options), arguments)).setup()
        if tune:
            if Path(tune).resolve() == Path(corpus).resolve():
                note("The weights are tuned on the test set itself, so its WER will flatter.")
            with progress("Tuning") as advance:
                tuning.tune(task.recognizer, tune, on_progress=advance, **limits)
        with progress("Testing") as task.on_progress:
            evaluation = task.run_test()
        if out:
            write_results(evaluation, model, out, sounds)
    note(evaluation.tally.describe())
    if empty := [each.id for each in evaluation.utterances if not each.text]:
        note(
            f"{len(empty):,} references, such as {empty[0]!r}, are empty. Each word that was "
            "heard there counts as inserted."
        )
    if partial := evaluation.partial:
        note(f"In {len(partial):,} utterances, such as {partial[0]!r}, {PARTIAL}")
    summary = evaluation.summary()
    if json:
        result_json(summary)
    else:
        result(f"{describe_score(summary)}\nreal-time factor {summary['rtf']:.4f}")
    if out:
        note(f"Open {out / 'report.html'} in a browser.")


def score(
    ref: Annotated[Path, Argument(help="The references: an id and its words on each line.")],
    hyp: Annotated[Path, Argument(help="The hypotheses, in the same form and in any order.")],
    against: Annotated[
        Path | None,
        Option(metavar="HYP", help="Another system's hypotheses: is the difference luck?"),
    ] = None,
    normalize: flags.Normalize = "auto",
    replace: flags.Replace = None,
    collar: Annotated[
        float | None,
        Option(min=0, max=10, help="For RTTM: seconds forgiven beside a boundary. [default: 0.25]"),
    ] = None,
    json: flags.Json = False,
) -> None:
    """Measure the error rates of a file of transcripts, or compare two.

    Two .rttm files give the diarisation error rate (DER) instead.

    Example: harken score report/ref.txt report/hyp.txt
    """
    from harken.evaluation import diarization, score_files

    if diarization.is_rttm(ref) or diarization.is_rttm(hyp):
        if against or replace or normalize != "auto":
            raise BadParameter("RTTM files take neither --against nor --normalize nor --replace.")
        summary = diarization.score_turns(ref, hyp, **flags.given(collar=collar))
        if missing := summary["missing"]:
            note(f"{hyp} lacks {len(missing)} recordings, such as {missing[:5]}; they are missed.")
        if json:
            result_json(summary)
        else:
            result(describe_turns(summary))
        return
    if collar is not None:
        raise BadParameter("--collar is for files whose names end in .rttm.")
    # Python cannot interrupt the library's edit distance, and there is no file to leave whole.
    with handling_signals(signal.SIG_DFL, signal.SIGINT, signal.SIGTERM):
        summary = score_files(ref, hyp, against=against, normalize=normalize, replace=replace)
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
