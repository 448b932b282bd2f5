"""`transcribe`."""

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from harken import files
from harken.cli import flags
from harken.cli.decoding_flags import load, with_decoding_flags
from harken.cli.output import PARTIAL, note, result
from harken.errors import ConfigError, DataError

if TYPE_CHECKING:
    from harken.recognizer import Transcript

Format = Literal["text", "json", "srt", "vtt", "ctm"]
_STANDARD_INPUT = Path("-")


@with_decoding_flags
def transcribe(
    model: flags.Model,
    audio: Annotated[
        list[Path],
        Argument(help="Recordings of any length, folders of them, or - for standard input."),
    ],
    decoding: dict[str, Any] | None = None,
    format: Annotated[
        Format, Option(help="A line of text or of JSON for each file, subtitles, or a line a word.")
    ] = "text",
    out: Annotated[
        Path | None, Option(help="A folder for a file for each recording. [default: print]")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace files in --out. [default: keep them, and go on]")
    ] = False,
    nbest: Annotated[
        int | None, Option(min=1, max=1000, help="Readings of a graph to list, with --format json.")
    ] = None,
    channel: Annotated[
        str | None, Option(metavar="N|each", help="Counted from 0. [default: all, mixed]")
    ] = None,
    device: flags.Device = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Print the words of recordings; after each file's name and a tab, if there are several.

    Example: harken transcribe run talk.mp3 --format srt
    """
    if nbest and format != "json":
        raise typer.BadParameter("--nbest needs --format json.")
    if channel not in (None, "each") and not (channel and channel.isdecimal()):
        raise typer.BadParameter("--channel is a number from 0, or each.")
    recordings = _recordings(audio)
    is_several = len(recordings) > 1 or any(path.is_dir() for path in audio)
    if format in ("srt", "vtt") and not out and (len(recordings) > 1 or channel == "each"):
        raise typer.BadParameter("Subtitles of several recordings or channels need --out FOLDER.")
    targets = _targets(recordings, out) if out else {}
    recognizer = load(model, device, allow_commands, (decoding or {}) | flags.given(nbest=nbest))
    if format == "ctm" and not recognizer.has_word_times:
        raise ConfigError("This model has no word times. Choose another --format.")
    ending, failed, kept = ".txt" if format == "text" else f".{format}", False, 0

    def target(path: Path, number: int | None) -> Path:
        return Path(f"{targets[path]}{f'.{number}' * (channel == 'each')}{ending}")

    for path in recordings:
        try:
            with _channels(path, channel) as (source, numbers):
                for number in numbers:
                    if out and not overwrite and target(path, number).exists():
                        kept += 1
                        continue
                    transcript = recognizer.transcribe(source, channel=number)
                    if not transcript.is_complete:
                        note(f"{path}: {PARTIAL}")
                    text = _render(transcript, format, path, number)
                    if out:
                        files.write_text(target(path, number), text)
                    elif text:
                        labels = [path] * is_several + [number] * (channel == "each")
                        result(_label(labels) * (format == "text") + text.removesuffix("\n"))
        except BrokenPipeError:
            raise
        except (DataError, OSError) as error:
            note(f"error: {error}" if str(path) in str(error) else f"error: {path}: {error}")
            failed = True
    if kept:
        note(f"{out} has {kept:,} of the files already. They are kept; --overwrite replaces them.")
    raise typer.Exit(int(failed))


def _label(labels: list[Any]) -> str:
    return "".join(str(each).replace("\t", " ").replace("\n", " ") + "\t" for each in labels)


def _recordings(paths: list[Path]) -> dict[Path, Path]:
    """Each with its name below the folder that was given. A folder without any stands as it is."""
    from harken.corpus.audio_folder import is_audio, walk

    found = {}
    for path in paths:
        inside = [each for names in walk(path) for each in names] if path.is_dir() else []
        found |= {each: each.relative_to(path) for each in inside if is_audio(each)} or {
            path: Path(_name(path))
        }
    return found


def _name(path: Path) -> str:
    return "stdin" if path == _STANDARD_INPUT else path.absolute().name or "root"


def _targets(recordings: dict[Path, Path], out: Path) -> dict[Path, Path]:
    """Without their endings."""
    owners: dict[Path, Path] = {}
    for path, name in recordings.items():
        target = out / name.with_suffix("")
        if (other := owners.setdefault(target, path)) != path:
            raise DataError(f"{other} and {path} would both write {target}. Rename one.")
    out.mkdir(parents=True, exist_ok=True)  # fail before the work, not after it
    return {path: target for target, path in owners.items()}


@contextlib.contextmanager
def _channels(path: Path, channel: str | None) -> Iterator[tuple[Any, Sequence[int | None]]]:
    """What can be transcribed again and again, and the channels that are wanted of it."""
    from harken.audio.blocks import on_disk, opened

    if path.is_dir():
        raise DataError(f"{path} holds no recordings. Check the folder.")
    with contextlib.ExitStack() as stack:
        source: Any = path
        if path == _STANDARD_INPUT:
            source = stack.enter_context(on_disk(sys.stdin.buffer))
        elif path.is_fifo():
            source = stack.enter_context(on_disk(stack.enter_context(path.open("rb"))))
        numbers: Any = [int(channel) if channel and channel.isdecimal() else None]
        if channel == "each":
            with opened(source, str(path)) as recording:
                numbers = range(next((each.shape[1] for each in recording.blocks), 1))
        yield source, numbers


def _render(transcript: "Transcript", format: Format, path: Path, channel: int | None) -> str:
    from harken.recognizer import formats

    if format == "json":
        named = {"file": str(path)} | flags.given(channel=channel)
        return json.dumps(named | transcript.as_dict()) + "\n"
    if format == "ctm":
        return formats.as_ctm(transcript.words or (), Path(_name(path)).stem, channel or 0)
    if format == "text":
        return f"{transcript.text}\n"
    return (formats.as_srt if format == "srt" else formats.as_vtt)(formats.cues_of(transcript))
