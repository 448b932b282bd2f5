"""`transcribe`."""

import contextlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from harken import files
from harken.cli import flags
from harken.cli.decoding_flags import options_of, with_decoding_flags
from harken.cli.output import PARTIAL, note, result
from harken.errors import ConfigError, DataError

if TYPE_CHECKING:
    from harken.evaluation.bulk import Transcriber
    from harken.recognizer import Transcript

Format = Literal["text", "json", "srt", "vtt", "ctm"]
_CORPUS_FILES = {"text": "hyp.txt", "json": "hyp.jsonl", "ctm": "hyp.ctm"}


@with_decoding_flags
def transcribe(
    model: flags.Model,
    audio: Annotated[
        list[str],
        Argument(
            help="Recordings of any length, folders of them, or - for standard input; or else one "
            "manifest, table, Kaldi data directory or set of shards."
        ),
    ],
    decoding: dict[str, Any] | None = None,
    format: Annotated[
        Format, Option(help="A line of text or of JSON for each file, subtitles, or a line a word.")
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
    jobs: Annotated[
        int | None, Option(min=1, help="Processes, each with a copy of the model. [default: 1]")
    ] = None,
    ray: flags.Ray = None,
    device: flags.Device = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Print the words of recordings; after each file's name and a tab, if there are several.

    Example: harken transcribe run talk.mp3 --format srt
    """
    from harken.corpus.layouts import is_listed
    from harken.evaluation.bulk import Transcriber

    if nbest and format != "json":
        raise typer.BadParameter("--nbest needs --format json.")
    if channel not in (None, "each") and not (channel and channel.isdecimal()):
        raise typer.BadParameter("--channel is a number from 0, or each.")
    if "-" in audio and (ray or (jobs or 1) > 1):
        raise typer.BadParameter("Standard input takes neither --jobs nor --ray.")
    options = options_of((decoding or {}) | flags.given(nbest=nbest))
    transcriber = Transcriber(model, device, options, allow_commands, jobs, ray)
    if len(audio) > 1 or not is_listed(audio[0]):
        paths = [Path(each) for each in audio]
        raise typer.Exit(_recordings(transcriber, paths, format, channel, out, overwrite))
    if channel or format not in _CORPUS_FILES:
        raise typer.BadParameter("A corpus takes no --channel, and gives text, json or ctm.")
    if target := out and out / _CORPUS_FILES[format]:
        flags.check_new([target], overwrite)
    raise typer.Exit(_corpus(transcriber, audio[0], format, target))


def _check_format(transcriber: "Transcriber", format: Format) -> None:
    if not transcriber.recognizer.has_word_times and format == "ctm":
        raise ConfigError("This model has no word times. Choose another --format.")


def _corpus(transcriber: "Transcriber", corpus: str, format: Format, target: Path | None) -> int:
    from harken.corpus.journal import journal_beside
    from harken.corpus.tally import Problem, Tally, describe_problems
    from harken.evaluation.transcripts import as_line

    _check_format(transcriber, format)
    tally = Tally()
    writing = files.atomic_write(target) if target else contextlib.nullcontext()
    with journal_beside(target) as journal, writing as stream:
        for item in transcriber.corpus(corpus, journal):
            if isinstance(item, Problem):
                tally.problems.append(item)
                continue
            id, channel, transcript = item
            tally.used += 1
            text = _render(transcript, format, {"id": id}, as_line(id, ""), channel)
            text = f"{as_line(id, transcript.text)}\n" if format == "text" else text
            if stream:
                stream.write(text.encode())
            elif text:
                result(text.removesuffix("\n"))
        tally.check(corpus, 1, "")
    note(f"{tally.counts()}\n{describe_problems(tally.problems, len(tally.problems))}".rstrip())
    return int(bool(tally.problems))


def _recordings(
    transcriber: "Transcriber",
    paths: list[Path],
    format: Format,
    channel: str | None,
    out: Path | None,
    overwrite: bool,
) -> int:
    names, is_each = _names(paths), channel == "each"
    is_several = len(names) > 1 or any(path.is_dir() for path in paths)
    if format in ("srt", "vtt") and not out and (len(names) > 1 or is_each):
        raise typer.BadParameter("Subtitles of several recordings or channels need --out FOLDER.")
    stems, failed = _stems(names, out) if out else {}, False
    _check_format(transcriber, format)

    def target(path: Path, number: int | None) -> Path:
        return Path(
            f"{stems[path]}{f'.{number}' * is_each}.{'txt' if format == 'text' else format}"
        )

    def is_kept(path: Path, number: int | None) -> bool:
        return bool(out) and not overwrite and target(path, number).exists()

    wanted = [path for path in names if not is_kept(path, 0)]
    if kept := len(names) - len(wanted):
        note(f"{out} has {kept:,} of the files already. They are kept; --overwrite replaces them.")
    choice = int(channel) if channel and not is_each else channel
    for path, found in zip(wanted, transcriber.recordings(wanted, choice), strict=True):
        if isinstance(found, str):
            note(f"error: {found}")
            failed = True
            continue
        # The first channel's file marks a recording as done, so it is written last.
        for number, transcript in reversed(found) if out else found:
            if not transcript.is_complete:
                note(f"{path}: {PARTIAL}")
            text = _render(transcript, format, {"file": str(path)}, names[path].stem, number)
            if not out and text:
                labels = [path] * is_several + [number] * is_each
                result(_label(labels) * (format == "text") + text.removesuffix("\n"))
            elif out and not is_kept(path, number):
                try:
                    files.write_text(target(path, number), text)
                except (IsADirectoryError, FileExistsError, PermissionError) as error:
                    note(f"error: {target(path, number)}: {error.strerror}. Move it away.")
                    failed = True
    return int(failed)


def _label(labels: list[Any]) -> str:
    return "".join(str(each).replace("\t", " ").replace("\n", " ") + "\t" for each in labels)


def _names(paths: list[Path]) -> dict[Path, Path]:
    """Each recording's name below the folder that was given. An empty folder stands as it is."""
    from harken.corpus.folders import recordings

    found: dict[Path, Path] = {}
    for path in paths:
        inside = (
            {each: each.relative_to(path) for each in recordings(path)} if path.is_dir() else {}
        )
        found |= inside or {
            path: Path("stdin" if path == Path("-") else path.name.strip(".") or "_")
        }
    return found


def _stems(names: dict[Path, Path], out: Path) -> dict[Path, Path]:
    owners: dict[Path, Path] = {}
    for path, name in names.items():
        stem = out / name.with_suffix("")
        if (other := owners.setdefault(stem, path)) != path:
            raise DataError(f"{other} and {path} would both write {stem}. Rename one.")
    out.mkdir(parents=True, exist_ok=True)  # fail before the work, not after it
    return {path: stem for stem, path in owners.items()}


def _render(
    transcript: "Transcript", format: Format, about: dict[str, str], name: str, channel: int | None
) -> str:
    from harken.recognizer import formats

    if format == "json":
        return json.dumps(about | flags.given(channel=channel) | transcript.as_dict()) + "\n"
    if format == "ctm":
        return formats.as_ctm(transcript.words or (), name, channel or 0)
    if format == "text":
        return f"{transcript.text}\n"
    return (formats.as_srt if format == "srt" else formats.as_vtt)(formats.cues_of(transcript))
