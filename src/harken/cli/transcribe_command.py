"""`transcribe`, for recordings and for a corpus."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Exit, Option

from harken import files
from harken.cli import flags
from harken.cli.decoding_flags import decode_options, input_files, with_decoding_flags
from harken.cli.model_argument import split_off_model
from harken.cli.output import PARTIAL_PATH, audio_progress, note, result
from harken.cli.transcript_files import Format, Formatter, TranscriptFiles, ids_of, names_of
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
            "manifest, table, Kaldi data directory or set of shards. A model folder or a hub id "
            "may come first; without one, the default model is used.",
        ),
    ],
    decoding: dict[str, Any] | None = None,
    format: Annotated[
        Format,
        Option(
            help="The output format. srt and vtt are subtitles, ctm has the time of each word, and "
            "rttm has the speakers' turns."
        ),
    ] = "text",
    out: Annotated[
        Path | None,
        Option(
            help="Write a file for each recording, or one for a corpus, to this folder instead of "
            "printing."
        ),
    ] = None,
    overwrite: flags.Overwrite = False,
    nbest: Annotated[
        int | None,
        Option(
            min=1,
            max=1000,
            help="List this many hypotheses of a graph search. Needs --format json.",
        ),
    ] = None,
    channel: Annotated[
        str | None,
        Option(
            metavar="N|each",
            help="The channel to transcribe, from 0, or each in turn. [default: all, mixed]",
        ),
    ] = None,
    track: Annotated[
        int | None,
        Option(
            min=0, help="The audio track of a video, counted from 0. [default: the one that plays]"
        ),
    ] = None,
    speakers: Annotated[
        str | None,
        Option(
            metavar="channels|auto|N",
            help="Label the speakers. channels takes each channel for one person; auto tells them "
            "apart by voice; a number does so for that many speakers.",
        ),
    ] = None,
    speaker_model: flags.SpeakerModel = None,
    line_width: Annotated[
        int | None, Option(help="The most characters in a line of a subtitle. [default: 42]")
    ] = None,
    lines: Annotated[int | None, Option(help="The most lines in a subtitle. [default: 2]")] = None,
    cue_seconds: Annotated[
        float | None, Option(help="The most seconds that a subtitle lasts. [default: 7]")
    ] = None,
    jobs: flags.ModelJobs = None,
    ray: flags.Ray = None,
    device: flags.Device = None,
    column: flags.Columns = None,
    allow_commands: flags.AllowCommands = False,
) -> None:
    """Transcribe recordings or a corpus.

    The words are printed. With several recordings, each line starts with a file's name and a tab.

    Example: harken transcribe talk.m4a --format srt
    """
    from harken.corpus.layouts import is_listed
    from harken.evaluation.bulk import Transcriber
    from harken.recognizer import SubtitleLimits

    if nbest and format != "json":
        raise BadParameter("--nbest needs --format json.")
    if channel not in (None, "each") and not (channel and channel.isdecimal()):
        raise BadParameter("--channel is a number from 0, or each.")
    limits = flags.specified(line_width=line_width, lines=lines, cue_seconds=cue_seconds)
    if limits and format not in ("srt", "vtt"):
        raise BadParameter("The limits of subtitles need --format srt or --format vtt.")
    formatter = Formatter(format, SubtitleLimits.parse(limits, "the flags"))
    if not speakers and (format == "rttm" or speaker_model):
        speakers = "auto"
    diarization = _parse_speakers(speakers or None, channel)
    model, audio = split_off_model(arguments)
    if "-" in audio and (ray or (jobs or 1) > 1):
        raise BadParameter("Standard input takes neither --jobs nor --ray.")
    options = decode_options((decoding or {}) | flags.specified(nbest=nbest))
    timed = format != "text"
    transcriber = Transcriber(
        model, device, options, allow_commands, jobs, ray, track, timed, diarization, speaker_model
    )
    if len(audio) > 1 or not is_listed(audio[0]):
        names = names_of([Path(each) for each in audio])
        if format in ("srt", "vtt") and not out and (len(names) > 1 or channel == "each"):
            raise BadParameter("Subtitles of several recordings or channels need --out FOLDER.")
        recordings = _Recordings(transcriber, names, formatter, channel)
        if not out:
            is_several = len(names) > 1 or any(Path(each).is_dir() for each in audio)
            raise Exit(recordings.print(with_paths=is_several))
        inputs = [*names, *input_files(decoding), speaker_model]
        # An unfinished recording's files are replaced. `TranscriptFiles` guards the finished ones.
        with files.Outputs("transcribe", inputs, overwrite=True) as outputs:
            outputs.folder(out)
            status = recordings.write(out, overwrite, outputs)
        raise Exit(status)
    if channel or diarization or track is not None or format not in _CORPUS_FILES:
        raise BadParameter(
            "A corpus takes no --channel, --speakers or --track, and gives text, json or ctm. "
            "Name its recordings, or their folder, instead."
        )
    with (
        flags.using_columns(column, audio[0]),
        files.Outputs("transcribe", [*audio, *input_files(decoding)], overwrite) as outputs,
    ):
        target = out / _CORPUS_FILES[format] if out else None
        work = outputs.folder(out, [_CORPUS_FILES[format]]) if out else None
        status = _transcribe_corpus(transcriber, audio[0], formatter, target, work)
    raise Exit(status)


def _parse_speakers(text: str | None, channel: str | None) -> "Speakers | None":
    match text and text.strip().lower():
        case None:
            return None
        case "auto":
            return "auto"
        case "channels" if channel:
            raise BadParameter("--speakers channels takes all channels. Leave --channel out.")
        case "channels":
            return "channels"
        case number if number.isdecimal() and int(number):
            return int(number)
    raise BadParameter("--speakers is channels, auto, or the number of speakers.")


def _check_format(transcriber: "Transcriber", format: Format) -> None:
    if not transcriber.recognizer.has_word_times and format == "ctm":
        raise ConfigError("This model has no word times. Choose another --format.")


def _transcribe_corpus(
    transcriber: "Transcriber",
    corpus: str,
    formatter: Formatter,
    target: Path | None,
    work: Path | None,
) -> int:
    from harken.corpus.journal import journal_in
    from harken.corpus.tally import Problem, Tally, describe_problems
    from harken.evaluation.transcripts import as_line

    _check_format(transcriber, formatter.format)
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
            if formatter.format == "text":
                text = f"{as_line(id, transcript.text)}\n"
            else:
                text = formatter.text(transcript, {"id": id}, id, channel)
            if stream:
                stream.write(text.encode())
            elif text:
                result(text.removesuffix("\n"))
        tally.check(corpus, 1, "")
    note(f"{tally.counts()}\n{describe_problems(tally.problems, len(tally.problems))}".rstrip())
    return int(bool(tally.problems))


@dataclass(frozen=True)
class _Recordings:
    """Transcribes the recordings in `names`. `print` and `write` return the exit status."""

    transcriber: "Transcriber"
    names: dict[Path, Path]
    formatter: Formatter
    channel: str | None

    def print(self, with_paths: bool) -> int:
        done = 0
        for path, texts in self._texts(list(self.names)):
            done += 1
            for channel, text in texts.items():
                prefix = ""
                if self.formatter.format == "text":
                    prefix += _as_cell(path) if with_paths else ""
                    prefix += _as_cell(channel) if self.channel == "each" else ""
                if text:
                    result(prefix + text.removesuffix("\n").replace("\n", f"\n{prefix}"))
        return int(done < len(self.names))

    def write(self, out: Path, overwrite: bool, outputs: files.Outputs) -> int:
        suffix = ".txt" if self.formatter.format == "text" else f".{self.formatter.format}"
        key = self.transcriber.key(self.channel, self.formatter.limits)
        targets = TranscriptFiles(self.names, out, suffix, self.channel == "each", key, outputs)
        pending, done = targets.pending_recordings(overwrite), 0
        if kept := len(self.names) - len(pending):
            remedy = "They are kept; --overwrite replaces them."
            note(f"{out} has {kept:,} of the files already. {remedy}")
        for path, texts in self._texts(pending):
            try:
                targets.write(path, texts)
                done += 1
            except DataError as error:
                note(f"error: {error}")
            except (NotADirectoryError, FileExistsError, PermissionError) as error:
                note(f"error: {error.filename}: {error.strerror}. Move it away.")
        note(f"Wrote {done:,} of {len(pending):,} transcripts to {out}.")
        return int(done < len(pending))

    def _texts(self, paths: list[Path]) -> Iterator[tuple[Path, dict[int | None, str]]]:
        """Yield each usable recording's text by channel, and print the errors of the others."""
        _check_format(self.transcriber, self.formatter.format)
        ids = ids_of(self.names)
        choice = int(self.channel) if self.channel and self.channel != "each" else self.channel
        for path, outcome in _with_progress(self.transcriber, paths, choice):
            if isinstance(outcome, str):
                note(f"error: {outcome}")
                continue
            if not all(transcript.is_complete for _, transcript in outcome):
                note(f"{path}: {PARTIAL_PATH}")
            if not any(transcript.text for _, transcript in outcome):
                note(f"{path}: no words were recognised.")
            texts = {
                channel: self.formatter.text(transcript, {"file": str(path)}, ids[path], channel)
                for channel, transcript in outcome
            }
            yield path, texts


def _with_progress(
    transcriber: "Transcriber", paths: list[Path], channel: int | str | None
) -> Iterator[tuple[Path, Any]]:
    # The bar's total takes a read of each file's header, and only a terminal shows the bar.
    left = {path: transcriber.seconds_of(path) if sys.stderr.isatty() else 0 for path in paths}
    with audio_progress(sum(left.values())) as advance:

        def advance_in(path: Path, seconds: float) -> None:
            left[path] -= seconds
            advance(seconds)

        outcomes = transcriber.recordings(paths, channel, advance_in)
        for path, outcome in zip(paths, outcomes, strict=True):
            advance_in(path, max(0, left[path]))
            yield path, outcome


def _as_cell(value: object) -> str:
    return str(value).replace("\t", " ").replace("\n", " ") + "\t"
