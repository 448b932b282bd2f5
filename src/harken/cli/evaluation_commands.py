"""The commands that measure a model or a corpus: `test`, `score`, `compare` and `align`."""

import signal
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

import harken
from harken import files
from harken.cli import flags
from harken.cli.decoding_flags import (
    Language,
    Precision,
    decode_options,
    input_files,
    with_decoding_flags,
)
from harken.cli.output import (
    PARTIAL_PATH,
    describe_comparison,
    describe_score,
    describe_turns,
    handling_signals,
    note,
    progress,
    result,
)

_WORST_SHOWN = 10


@with_decoding_flags
def test(
    model: flags.Model,
    corpus: flags.Corpus,
    decoding: dict[str, Any] | None = None,
    tune: Annotated[
        str | None,
        Option(
            metavar="DEV",
            help="First tune --alpha and --beta on this corpus, and store them with the model.",
        ),
    ] = None,
    normalize: flags.Normalize = "auto",
    replace: flags.Replace = None,
    tester: Annotated[
        str | None,
        Option(metavar="MODULE:CLASS", help="Test with your own subclass of harken.tasks.Tester."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write hyp.txt, ref.txt and report.html to this folder.")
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

    The word and character error rates (WER and CER) are printed with confidence intervals.

    Example: harken test run test.jsonl --out report
    """
    from harken import tasks
    from harken.evaluation import report, tuning, write_results
    from harken.models.opening import open_to_decode

    embedded_audio = flags.parse_audio(audio)
    inputs = [corpus, tune, replace, *input_files(decoding)]
    with (
        flags.using_columns(column, corpus, tune),
        files.Outputs("test", inputs, overwrite) as outputs,
    ):
        if out:
            outputs.folder(out, report.FILES)
        options = decode_options(decoding)
        spec = open_to_decode(model, options, allow_commands)
        scoring = flags.specified(
            normalize=normalize,
            replace=replace,
            max_skipped=max_skipped,
            allow_commands=allow_commands,
        )
        arguments = tasks.RunArguments(output=model, test=corpus, device=device, **scoring)
        tester_class = tasks.dynamic_import_tester(tester or spec.description.tester)
        task = tester_class(tasks.Recipe.of(spec, options), arguments)
        task.setup()
        if tune:
            if Path(tune).resolve() == Path(corpus).resolve():
                note("The weights are tuned on the test set itself, so its WER will flatter.")
            with progress("Tuning") as advance:
                tuning.tune(task.recognizer, tune, on_progress=advance, **scoring)
        with progress("Testing") as task.on_progress:
            evaluation = task.run_test()
        if out:
            write_results(evaluation, model, out, embedded_audio)
    note(evaluation.tally.describe())
    if empty := [each.id for each in evaluation.utterances if not each.text]:
        note(
            f"{len(empty):,} references, such as {empty[0]!r}, are empty. Each word that was "
            "heard there counts as inserted."
        )
    if partial := evaluation.partial:
        note(f"In {len(partial):,} utterances, such as {partial[0]!r}, {PARTIAL_PATH}")
    summary = evaluation.summary()
    if json:
        result(dumps(summary))
    else:
        result(f"{describe_score(summary)}\nreal-time factor {summary['rtf']:.4f}")
    if out:
        note(f"Open {out / 'report.html'} in a browser.")


def score(
    ref: Annotated[Path, Argument(help="The references: on each line, an id and its words.")],
    hyp: Annotated[Path, Argument(help="The hypotheses, in the same form and in any order.")],
    against: Annotated[
        Path | None,
        Option(
            metavar="HYP", help="Compare with another system's hypotheses, and test the difference."
        ),
    ] = None,
    normalize: flags.Normalize = "auto",
    replace: flags.Replace = None,
    collar: Annotated[
        float | None,
        Option(
            min=0,
            max=10,
            help="For RTTM files, the seconds that are not scored on each side of a boundary. "
            "[default: 0.25]",
        ),
    ] = None,
    json: flags.Json = False,
) -> None:
    """Measure the error rates of a file of transcripts.

    Two .rttm files of speakers' turns give the diarisation error rate (DER) instead.

    Example: harken score report/ref.txt report/hyp.txt
    """
    from harken.evaluation import diarization, score_files

    if diarization.is_rttm(ref) or diarization.is_rttm(hyp):
        if against or replace or normalize != "auto":
            raise BadParameter("RTTM files take neither --against nor --normalize nor --replace.")
        summary = diarization.score_turns(ref, hyp, **flags.specified(collar=collar))
        if missing := summary["missing"]:
            note(f"{hyp} lacks {len(missing)} recordings, such as {missing[:5]}; they are missed.")
        result(dumps(summary) if json else describe_turns(summary))
        return
    if collar is not None:
        raise BadParameter("--collar is for files whose names end in .rttm.")
    # A Python handler could not interrupt the native edit distance, and no file needs cleaning up.
    with handling_signals(signal.SIG_DFL, signal.SIGINT, signal.SIGTERM):
        summary = score_files(ref, hyp, against=against, normalize=normalize, replace=replace)
    for path, scores in ((hyp, summary), (against, summary.get("against", {}))):
        if missing := scores.get("missing"):
            note(
                f"{path} lacks {len(missing)} ids, such as {missing[:5]}; their words count as "
                "deleted."
            )
    if json:
        result(dumps(summary))
    elif against:
        result(describe_comparison(str(hyp), str(against), summary))
    else:
        result(describe_score(summary))


@with_decoding_flags
def compare(
    corpus: flags.Corpus,
    models: Annotated[
        list[str], Argument(metavar="MODEL...", help="Two or more models, as for harken test.")
    ],
    decoding: dict[str, Any] | None = None,
    normalize: flags.Normalize = "auto",
    replace: flags.Replace = None,
    column: flags.Columns = None,
    out: Annotated[Path | None, Option(help="Write report.html to this folder.")] = None,
    audio: flags.Audio = "0",
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
    device: flags.Device = None,
    max_skipped: flags.MaxSkippedInTests = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Test several models on one corpus, and compare them.

    A significance test tells whether each difference in error rate may be chance.

    Example: harken compare test.jsonl nvidia/parakeet-tdt-0.6b-v3 tuned --out comparison
    """
    from harken.evaluation.comparison import PAGE, compare_models

    embedded_audio = flags.parse_audio(audio)
    if len(models) < 2:
        raise BadParameter("Give the corpus and then two models or more. `harken test` takes one.")
    with (
        flags.using_columns(column, corpus),
        files.Outputs("compare", [corpus, replace, *input_files(decoding)], overwrite) as outputs,
    ):
        if out:
            outputs.folder(out, [PAGE])
        options = flags.specified(max_skipped=max_skipped, allow_commands=allow_commands)
        comparison = compare_models(
            corpus,
            models,
            decode_options(decoding),
            device,
            normalize=normalize,
            replacements=replace,
            **options,
        )
        if out:
            comparison.write_page(out / PAGE, embedded_audio)
    note(comparison.results[0].evaluation.tally.describe())
    if json:
        result(dumps(comparison.summary))
    else:
        method = "{rule}; a difference is tested by redrawing whole {redrawn}"
        result(f"{_format_table(comparison.table())}\n{method.format(**comparison.summary)}")
    if out:
        note(f"Open {out / PAGE} in a browser.")


def _format_table(rows: list[list[str]]) -> str:
    first, *middle, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, figures, middle), verdict])
        for name, *figures, verdict in rows
    )


def align(
    model: flags.Model,
    corpus: flags.Corpus,
    out: Annotated[
        Path, Option(help="A new folder for the alignments, scores.txt and report.html.")
    ],
    format: Annotated[
        Literal["ctm", "textgrid", "json"],
        Option(help="The file format of the word and token times."),
    ] = "ctm",
    audio: flags.Audio = "0",
    language: Language = None,
    precision: Precision = None,
    device: flags.Device = None,
    max_skipped: flags.MaxSkipped = None,
    column: flags.Columns = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Find the time of each word in a corpus's transcripts.

    Each transcript also gets a score for how well it fits its audio, which shows the wrong ones.

    Example: harken align run train.jsonl --out aligned --format textgrid
    """
    from harken.evaluation import align_corpus

    decoding = decode_options(flags.specified(language=language, precision=precision))
    recognizer = harken.load(model, device, decoding, allow_commands=allow_commands)
    options = flags.specified(
        audio=flags.parse_audio(audio), max_skipped=max_skipped, allow_commands=allow_commands
    )
    with flags.using_columns(column, corpus), progress("Aligning") as advance:
        scores, tally = align_corpus(
            recognizer, corpus, out, [format], on_progress=advance, **options
        )
    note(tally.describe())
    note(f"Open {out / 'report.html'} in a browser.")
    worst = (f"{score:8.3f}  {id}" for id, score in scores[:_WORST_SHOWN])
    result("\n".join([f"Wrote {out}. The transcripts that fit worst (0 is perfect):", *worst]))
