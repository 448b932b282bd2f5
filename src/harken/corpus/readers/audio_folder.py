"""A folder of recordings, each beside a transcript or subtitles of the same name."""

from collections import defaultdict
from pathlib import Path

from harken import files
from harken.corpus.folders import files_of, id_of, is_audio, walk
from harken.corpus.readers import Items, Request, subtitles, textgrid
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import DataError, warn_once
from harken.text.normalisation import clean

TIMED = {".srt": subtitles.cues, ".vtt": subtitles.cues, ".textgrid": textgrid.cues}
_KINDS = (".txt", ".lab", *TIMED)  # the first that a recording has is its transcript
_LISTS = ".csv", ".tsv", ".xlsx", ".jsonl"
_NOT_TRANSCRIPTS = {"readme", "license", "licence", "notes", "copying"}


def read(path: Path, request: Request) -> Items | None:
    if path.is_dir():
        return every_recording(path, request) if has_transcribed_audio(path) else None
    if path.suffix.lower() not in TIMED:
        return None
    recordings = [each for each in files_of(path.parent) if is_audio(each)]
    owners = [audio for audio, own in _pairs([path, *recordings])[0] if own]
    if not owners:
        raise DataError(f"{path} has no recording of its name beside it. Put one there.")
    return _utterances(id_of(Path(owners[0].name)), owners[0], [path], request)


def has_transcribed_audio(root: Path) -> bool:
    return any(own for paths in walk(root) for _, own in _pairs(paths)[0])


def every_recording(root: Path, request: Request) -> Items:
    """An id is the path below `root` without its ending; the speaker is its first folder."""
    if request.need_text and has_transcribed_audio(root):
        for other in (each for each in files_of(root) if each.suffix.lower() in _LISTS):
            warn_once(
                f"{root} is read by the transcripts beside its recordings, not by {other.name}"
            )
    for paths in walk(root):
        pairs, unpaired = _pairs(paths)
        for audio, transcripts in pairs:
            yield from _utterances(id_of(audio.relative_to(root)), audio, transcripts, request)
        for path in unpaired:
            if (
                request.need_text or request.as_written
            ) and path.stem.lower() not in _NOT_TRANSCRIPTS:
                detail = f"{path} has no recording of its name. Add one."
                yield Problem(id_of(path.relative_to(root)), "missing audio", detail)


def _pairs(paths: list[Path]) -> tuple[list[tuple[Path, list[Path]]], list[Path]]:
    """Each recording with its transcripts of the first kind, and the transcripts of none."""
    recordings = {path: id_of(Path(path.name)) for path in paths if is_audio(path)}
    names = {files.loosely(name): name for name in recordings.values()}
    exact, found, unpaired = set(recordings.values()), defaultdict(list), []
    for path in paths:
        if (kind := path.suffix.lower()) in _KINDS:
            stem = id_of(Path(path.name))
            shorter, _, last = stem.rpartition(".")
            # As in talk.en.srt, talk.wav.txt and LibriTTS's talk.normalized.txt.
            may_shorten = kind in TIMED or is_audio(stem) or last == "normalized"
            owner = stem if stem in exact else names.get(files.loosely(stem))
            if owner := owner or (may_shorten and names.get(files.loosely(shorter))) or None:
                found[owner].append(((_KINDS.index(kind), len(stem) > len(owner)), path))
            elif last != "original":
                unpaired.append(path)
    return [
        (audio, [path for rank, path in found[name] if rank == min(found[name])[0]])
        for audio, name in recordings.items()
    ], unpaired


def _utterances(id: str, audio: Path, transcripts: list[Path], request: Request) -> Items:
    speaker = id.partition("/")[0] if "/" in id else None
    if not transcripts and request.need_text:
        detail = f"{audio.with_suffix('.txt')} does not exist. Write the words in it."
        yield Problem(id, "missing transcript", detail)
    elif not transcripts:
        yield Utterance(id=id, text="", source=audio, speaker=speaker)
    elif len(transcripts) > 1:
        detail = f"both {transcripts[0]} and {transcripts[1]} are its transcript. Move one away."
        yield Problem(id, "several transcripts", detail)
    else:
        try:
            if not (read_cues := TIMED.get(transcripts[0].suffix.lower())):
                text = files.read_text(transcripts[0])
                if request.as_written and not clean(text):
                    detail = f"{transcripts[0]} has no words. Add them, or remove the file."
                    yield Problem(id, "empty transcript", detail)
                else:
                    yield Utterance(id=id, text=text, source=audio, speaker=speaker)
                return
            cues = read_cues(transcripts[0], request)
        except DataError as error:
            yield Problem(id, "unreadable transcript", str(error))
            return
        for number, cue in enumerate(cues, 1):
            if cue.fault or (cue.end <= cue.start and not request.as_written):
                fault = cue.fault or "it does not end after it starts"
                detail = f"{transcripts[0]}, {cue.place}: {fault}. Correct it."
                yield Problem(f"{id}-{number:04}", "malformed line", detail)
            else:
                yield Utterance(
                    id=f"{id}-{number:04}",
                    text=cue.text,
                    source=audio,
                    speaker=cue.speaker or speaker,
                    place=f"{transcripts[0]}, {cue.place}",
                    start=cue.start,
                    duration=round(cue.end - cue.start, 6),
                )
