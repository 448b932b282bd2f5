"""`transcribe`."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from harken import files
from harken.cli import flags
from harken.cli.decoding_flags import files_of, options_of, with_decoding_flags
from harken.cli.model_argument import split_off_model
from harken.cli.output import PARTIAL, audio_progress, note, result
from harken.cli.transcript_files import TranscriptFiles, ids_of, names_of
from harken.cli.transcript_text import Format, Writer
from harken.errors import ConfigError, DataError

if TYPE_CHECKING:
    from harken.evaluation.bulk import Transcriber
    from harken.recognizer.recognizer import Speakers

_CORPUS_FILES = {"text": "hyp.txt", "json": "hyp.jsonl", "ctm": "hyp.ctm"}


@with_decoding_flags
def transcribe(
    arguments: Annotated[
        list[str],
        Argument(
            metavar="[MODEL] AUDIO...",
            help="Recordings of any length, folders of them, or - for standard input; or else one "
            "manifest, table, Kaldi data directory or set of shards. A model's folder or hub id "
            "may come first; without one, the default model is used.",
        ),
    ],
    decoding: dict[str, Any] | None = None,
    format: Annotated[
        Format, Option(help="Text, a line of JSON, subtitles, a line a word, or a line a turn.")
    ] = "text",
    out: Annotated[
        Path | None,
        Option(
            help="A folder for a file for each recording, or one for a corpus. [default: print]"
        ),
    ] = None,
    overwrite: flags.Overwrite = False,
    nbest: Annotated[
        int | None, Option(min=1, max=1000, help="Readings of a graph to list, with --format json.")
    ] = None,
    channel: Annotated[
        str | None, Option(metavar="N|each", help="Counted from 0. [default: all, mixed]")
    ] = None,
    track: Annotated[
        int | None,
        Option(min=0, help="Of a video's audio tracks, from 0. [default: the one that plays]"),
    ] = None,
    speakers: Annotated[
        str | None,
        Option(
            metavar="channels|auto|N",
            help="Say who spoke: one person on each channel, or any number or N by their voices.",
        ),
    ] = None,
    speaker_model: flags.SpeakerModel = None,
    line_width: Annotated[
        int | None, Option(help="Of subtitles, in characters. [default: 42]")
    ] = None,
    lines: Annotated[int | None, Option(help="In a subtitle. [default: 2]")] = None,
    cue_seconds: Annotated[float | None, Option(help="The longest subtitle. [default: 7]")] = None,
    jobs: flags.ModelJobs = None,
    ray: flags.Ray = None,
    device: flags.Device = None,
    column: flags.Columns = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Print the words of recordings; after each file's name and a tab, if there are several.

    Example: harken transcribe talk.m4a --format srt
    """
    from harken.corpus.layouts import is_listed
    from harken.evaluation.bulk import Transcriber
    from harken.recognizer import SubtitleLimits

    if nbest and format != "json":
        raise typer.BadParameter("--nbest needs --format json.")
    if channel not in (None, "each") and not (channel and channel.isdecimal()):
        raise typer.BadParameter("--channel is a number from 0, or each.")
    limits = flags.given(line_width=line_width, lines=lines, cue_seconds=cue_seconds)
    if limits and format not in ("srt", "vtt"):
        raise typer.BadParameter("The limits of subtitles need --format srt or --format vtt.")
    writer = Writer(format, SubtitleLimits.parse(limits, "the flags"))
    who = _speakers(speakers or ("auto" if format == "rttm" or speaker_model else None), channel)
    model, audio = split_off_model(arguments)
    if "-" in audio and (ray or (jobs or 1) > 1):
        raise typer.BadParameter("Standard input takes neither --jobs nor --ray.")
    options = options_of((decoding or {}) | flags.given(nbest=nbest))
    transcriber = Transcriber(
        model,
        device,
        options,
        allow_commands,
        jobs,
        ray,
        track,
        format != "text",
        who,
        speaker_model,
    )
    if len(audio) > 1 or not is_listed(audio[0]):
        names = names_of([Path(each) for each in audio])
        if format in ("srt", "vtt") and not out and (len(names) > 1 or channel == "each"):
            raise typer.BadParameter(
                "Subtitles of several recordings or channels need --out FOLDER."
            )
        if not out:
            is_several = len(names) > 1 or any(Path(each).is_dir() for each in audio)
            raise typer.Exit(_print(transcriber, names, writer, channel, is_several))
        # Its own files of an unfinished recording are replaced; `to_do` guards the finished ones.
        with files.Outputs(
            "transcribe", [*names, *files_of(decoding), *filter(None, [speaker_model])], True
        ) as outputs:
            outputs.folder(out)
            status = _write(transcriber, names, writer, channel, out, overwrite, outputs)
        raise typer.Exit(status)
    if channel or who or track is not None or format not in _CORPUS_FILES:
        raise typer.BadParameter(
            "A corpus takes no --channel, --speakers or --track, and gives text, json or ctm. "
            "Name its recordings, or their folder, instead."
        )
    with (
        flags.using_columns(column, audio[0]),
        files.Outputs("transcribe", [*audio, *files_of(decoding)], overwrite) as outputs,
    ):
        work = outputs.folder(out, [_CORPUS_FILES[format]]) if out else None
        status = _corpus(transcriber, audio[0], writer, out and out / _CORPUS_FILES[format], work)
    raise typer.Exit(status)


def _speakers(given: str | None, channel: str | None) -> "Speakers | None":
    match given and given.strip().lower():
        case None:
            return None
        case "auto":
            return "auto"
        case "channels" if channel:
            raise typer.BadParameter("--speakers channels takes all channels. Leave --channel out.")
        case "channels":
            return "channels"
        case number if number.isdecimal() and int(number):
            return int(number)
    raise typer.BadParameter("--speakers is channels, auto, or the number of speakers.")


def _check_format(transcriber: "Transcriber", format: Format) -> None:
    if not transcriber.recognizer.has_word_times and format == "ctm":
        raise ConfigError("This model has no word times. Choose another --format.")


def _corpus(
    transcriber: "Transcriber", corpus: str, writer: Writer, target: Path | None, work: Path | None
) -> int:
    from harken.corpus.journal import journal_in
    from harken.corpus.tally import Problem, Tally, describe_problems
    from harken.evaluation.transcripts import as_line

    _check_format(transcriber, writer.format)
    tally = Tally()
    writing = files.atomic_write(target) if target else contextlib.nullcontext()
    with journal_in(work) as journal, writing as stream, audio_progress(None) as advance:
        for item in transcriber.corpus(corpus, journal):
            if isinstance(item, Problem):
                tally.problems.append(item)
                continue
            id, channel, transcript = item
            tally.used += 1
            advance(transcript.duration or 0)
            text = writer.text(transcript, {"id": id}, id, channel)
            text = f"{as_line(id, transcript.text)}\n" if writer.format == "text" else text
            if stream:
                stream.write(text.encode())
            elif text:
                result(text.removesuffix("\n"))
        tally.check(corpus, 1, "")
    note(f"{tally.counts()}\n{describe_problems(tally.problems, len(tally.problems))}".rstrip())
    return int(bool(tally.problems))


def _texts(
    transcriber: "Transcriber",
    paths: list[Path],
    names: dict[Path, Path],
    writer: Writer,
    channel: str | None,
) -> Iterator[tuple[Path, dict[int | None, str]]]:
    """Each usable recording's text by channel. The others' faults are printed."""
    _check_format(transcriber, writer.format)
    ids, choice = ids_of(names), int(channel) if channel and channel != "each" else channel
    for path, found in _with_progress(transcriber, paths, choice):
        if isinstance(found, str):
            note(f"error: {found}")
            continue
        if not all(transcript.is_complete for _, transcript in found):
            note(f"{path}: {PARTIAL}")
        if not any(transcript.text for _, transcript in found):
            note(f"{path}: no speech was found.")
        about = {"file": str(path)}
        yield path, {at: writer.text(said, about, ids[path], at) for at, said in found}


def _with_progress(
    transcriber: "Transcriber", paths: list[Path], channel: int | str | None
) -> Iterator[tuple[Path, Any]]:
    # Only a terminal shows the bar, for which each file's header must be read.
    left = {path: transcriber.seconds_of(path) if sys.stderr.isatty() else 0 for path in paths}
    with audio_progress(sum(left.values())) as advance:

        def advance_in(path: Path, seconds: float) -> None:
            left[path] -= seconds
            advance(seconds)

        for path, found in zip(
            paths, transcriber.recordings(paths, channel, advance_in), strict=True
        ):
            advance_in(path, max(0, left[path]))
            yield path, found


def _print(
    transcriber: "Transcriber",
    names: dict[Path, Path],
    writer: Writer,
    channel: str | None,
    is_several: bool,
) -> int:
    done = 0
    for path, texts in _texts(transcriber, list(names), names, writer, channel):
        done += 1
        for number, text in texts.items():
            labels = [path] * is_several + [number] * (channel == "each")
            label = _label(labels) * (writer.format == "text")
            if text:
                result(label + text.removesuffix("\n").replace("\n", f"\n{label}"))
    return int(done < len(names))


def _write(
    transcriber: "Transcriber",
    names: dict[Path, Path],
    writer: Writer,
    channel: str | None,
    out: Path,
    overwrite: bool,
    outputs: files.Outputs,
) -> int:
    suffix = f".{'txt' if writer.format == 'text' else writer.format}"
    settings = transcriber.key(channel, writer.limits)
    targets = TranscriptFiles(names, out, suffix, channel == "each", settings, outputs)
    wanted, done = targets.to_do(overwrite), 0
    if kept := len(names) - len(wanted):
        note(f"{out} has {kept:,} of the files already. They are kept; --overwrite replaces them.")
    for path, texts in _texts(transcriber, wanted, names, writer, channel):
        try:
            targets.write(path, texts)
            done += 1
        except DataError as error:
            note(f"error: {error}")
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            note(f"error: {error.filename}: {error.strerror}. Move it away.")
    note(f"Wrote {done:,} of {len(wanted):,} transcripts to {out}.")
    return int(done < len(wanted))


def _label(labels: list[Any]) -> str:
    return "".join(str(each).replace("\t", " ").replace("\n", " ") + "\t" for each in labels)
