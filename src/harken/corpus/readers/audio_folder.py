"""A folder of recordings, each beside a transcript or subtitles of the same name."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from harken import files
from harken.corpus.folders import id_of, is_audio, visible_files, walk
from harken.corpus.readers import Items, ReadOptions, subtitles, textgrid
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import DataError, warn_once
from harken.text.normalisation import clean

CUE_READERS = {".srt": subtitles.cues, ".vtt": subtitles.cues, ".textgrid": textgrid.cues}
_TRANSCRIPT_SUFFIXES = (".txt", ".lab", *CUE_READERS)  # in order of preference
_LIST_SUFFIXES = ".csv", ".tsv", ".xlsx", ".jsonl"
_NOT_TRANSCRIPTS = {"readme", "license", "licence", "notes", "copying"}


def read(path: Path, options: ReadOptions) -> Items | None:
    if path.is_dir():
        return read_folder(path, options) if has_transcribed_audio(path) else None
    if path.suffix.lower() not in CUE_READERS:
        return None
    pairs, _ = _pair_up([path, *filter(is_audio, visible_files(path.parent))])
    for audio, transcripts in pairs.items():
        if transcripts:
            return _utterances(id_of(Path(audio.name)), audio, transcripts, options)
    raise DataError(f"{path} has no recording of its name beside it. Put one there.")


def has_transcribed_audio(root: Path) -> bool:
    return any(any(_pair_up(paths)[0].values()) for paths in walk(root))


def read_folder(root: Path, options: ReadOptions) -> Items:
    """An id is the path below `root` without its suffix; the speaker is its first folder."""
    if options.need_text and has_transcribed_audio(root):
        for path in visible_files(root):
            if path.suffix.lower() in _LIST_SUFFIXES:
                warn_once(
                    f"{root} is read by the transcripts beside its recordings, not by {path.name}"
                )
    for paths in walk(root):
        pairs, unpaired = _pair_up(paths)
        for audio, transcripts in pairs.items():
            yield from _utterances(id_of(audio.relative_to(root)), audio, transcripts, options)
        for path in unpaired if options.need_text or options.as_written else ():
            if path.stem.lower() not in _NOT_TRANSCRIPTS:
                detail = f"{path} has no recording of its name. Add one."
                yield Problem(id_of(path.relative_to(root)), "missing audio", detail)


def _pair_up(paths: list[Path]) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Each recording's transcripts of the best kind, and the transcripts without a recording."""
    names = {path: id_of(Path(path.name)) for path in paths if is_audio(path)}
    exact_names = set(names.values())
    loose_names = {files.fold_name(name): name for name in names.values()}
    ranked, unpaired = defaultdict(list), []
    for path in paths:
        if (suffix := path.suffix.lower()) not in _TRANSCRIPT_SUFFIXES:
            continue
        stem = id_of(Path(path.name))
        name = stem if stem in exact_names else loose_names.get(files.fold_name(stem))
        base, _, tag = stem.rpartition(".")
        # As in talk.en.srt, talk.wav.txt and LibriTTS's talk.normalized.txt.
        if not name and (suffix in CUE_READERS or is_audio(stem) or tag == "normalized"):
            name = loose_names.get(files.fold_name(base))
        if name:
            ranked[name].append(((_TRANSCRIPT_SUFFIXES.index(suffix), len(stem) > len(name)), path))
        elif tag != "original":
            unpaired.append(path)
    pairs = {
        audio: [path for rank, path in ranked[name] if rank == min(ranked[name])[0]]
        for audio, name in names.items()
    }
    return pairs, unpaired


def _utterances(id: str, audio: Path, transcripts: list[Path], options: ReadOptions) -> Items:
    speaker = id.partition("/")[0] if "/" in id else None
    whole = Utterance(id=id, text="", source=audio, speaker=speaker)
    if not transcripts and options.need_text:
        detail = f"{audio.with_suffix('.txt')} does not exist. Write the words in it."
        yield Problem(id, "missing transcript", detail)
    elif not transcripts:
        yield whole
    elif len(transcripts) > 1:
        detail = f"both {transcripts[0]} and {transcripts[1]} are its transcript. Move one away."
        yield Problem(id, "several transcripts", detail)
    else:
        try:
            yield from _read_transcript(transcripts[0], whole, options)
        except DataError as error:
            yield Problem(id, "unreadable transcript", str(error))


def _read_transcript(path: Path, whole: Utterance, options: ReadOptions) -> Items:
    """Plain text is the transcript of the `whole` recording; cues cut it into segments."""
    if not (read_cues := CUE_READERS.get(path.suffix.lower())):
        text = files.read_text(path)
        if options.as_written and not clean(text):
            detail = f"{path} has no words. Add them, or remove the file."
            yield Problem(whole.id, "empty transcript", detail)
        else:
            yield replace(whole, text=text)
        return
    for number, cue in enumerate(read_cues(path, options), 1):
        id, place = f"{whole.id}-{number:04}", f"{path}, {cue.place}"
        if cue.fault or (cue.end <= cue.start and not options.as_written):
            fault = cue.fault or "it does not end after it starts"
            yield Problem(id, "malformed line", f"{place}: {fault}. Correct it.")
        else:
            yield Utterance(
                id=id,
                text=cue.text,
                source=whole.source,
                speaker=cue.speaker or whole.speaker,
                place=place,
                start=cue.start,
                duration=round(cue.end - cue.start, 6),
            )
