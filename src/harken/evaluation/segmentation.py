"""Making a corpus from long recordings, with loose transcripts or with none."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from harken import files
from harken.corpus.clips import ClipLoader, source_name
from harken.corpus.journal import journal_in
from harken.corpus.layouts import Corpus, scan
from harken.corpus.tally import SKIPPED_FILE, Problem, Tally
from harken.corpus.utterance import Utterance
from harken.errors import UtteranceError
from harken.evaluation.alignments import file_name
from harken.evaluation.bulk import Transcriber
from harken.pages import media, write_page
from harken.recognizer import Transcript
from harken.recognizer.cutting import Cut, cut_recording
from harken.redaction import redacted
from harken.text.raw_transcripts import WrittenWord, words_of
from harken.text.scripts import split_words

MANIFEST, DROPPED, PAGE = "manifest.jsonl", "dropped.jsonl", "report.html"
FILES = MANIFEST, DROPPED, SKIPPED_FILE, PAGE
_MAX_SHOWN = 300


class _Recording(NamedTuple):
    whole: Utterance
    written: list[WrittenWord]


class CorpusCut(NamedTuple):
    """A cut of the recording at `path`, which is relative to the output folder."""

    id: str
    path: str
    channel: int | None
    is_model_labelled: bool
    cut: Cut

    @property
    def url(self) -> str:
        return media.link(self.path, self.cut.start, self.cut.end)

    def as_record(self) -> dict[str, Any]:
        """Return its JSON line. A dropped cut has other keys, so that none is read as a corpus."""
        cut = self.cut
        if cut.reason:
            record = {"recording": self.path, **cut._asdict()}
        else:
            record = {
                "id": self.id,
                "audio_filepath": self.path,
                "offset": cut.start,
                "duration": round(cut.end - cut.start, 3),
                "text": cut.text,
                "speaker": cut.speaker,
                "score": cut.score,
                "model_labelled": self.is_model_labelled,
            }
        record["channel"] = self.channel
        return {key: value for key, value in record.items() if value is not None}


@dataclass
class Segmentation:
    """The kept and dropped cuts, and a tally of the recordings."""

    kept: list[CorpusCut] = field(default_factory=list)
    dropped: list[CorpusCut] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)

    def summary(self) -> dict[str, Any]:
        """Total the cuts. Words are counted in the transcripts, or else in the model's text."""

        def totals(group: Iterable[CorpusCut]) -> dict[str, Any]:
            cuts = [each.cut for each in group]
            return {
                "count": len(cuts),
                "minutes": sum(cut.end - cut.start for cut in cuts) / 60,
                "words": sum(len(split_words(cut.text)) for cut in cuts),
            }

        reasons = Counter(each.cut.reason for each in self.dropped).most_common()
        return {
            "kept": totals(self.kept),
            "model_labelled": totals(each for each in self.kept if each.is_model_labelled),
            "dropped": {
                reason: totals(each for each in self.dropped if each.cut.reason == reason)
                for reason, _ in reasons
            },
            "problems": [problem._asdict() for problem in self.tally.problems],
        }


def segment_corpus(
    transcriber: Transcriber,
    corpus: Corpus,
    out: Path,
    outputs: files.Outputs,
    on_progress: Callable[[float], None] | None = None,
) -> Segmentation:
    """Write the `FILES` into `out`. `on_progress` takes the seconds done since its last call."""
    work, result = outputs.folder(out, FILES), Segmentation()
    items = scan(corpus, transcriber.allow_commands, as_written=True)
    recordings = _recordings(items, result.tally)
    if recordings:
        transcriber.recognizer.spec.description.check_aligns()
    with journal_in(work) as journal:
        transcripts = transcriber.whole([each.whole for each in recordings], journal, on_progress)
        for recording, transcript in zip(recordings, transcripts, strict=True):
            if isinstance(transcript, Problem):
                result.tally.problems.append(transcript)
                continue
            try:
                cuts = list(_corpus_cuts(recording, transcript, transcriber, out, outputs))
            except UtteranceError as error:
                detail = f"{source_name(recording.whole.source)}: {error.detail}"
                result.tally.problems.append(Problem(recording.whole.id, error.reason, detail))
                continue
            result.tally.used += 1
            result.kept += (each for each in cuts if not each.cut.reason)
            result.dropped += (each for each in cuts if each.cut.reason)
        result.tally.check(corpus, 1, "")
        result.kept = list(_with_uniform_names(result.kept))
        _write(result, out, redacted(corpus))
    return result


def _recordings(items: Iterable[Utterance | Problem], tally: Tally) -> list[_Recording]:
    """Join each recording's subtitles or segments, in order of time, into one transcript."""
    by_recording: dict[object, list[Utterance]] = {}
    for item in items:
        if isinstance(item, Problem):
            tally.problems.append(item)
        else:
            by_recording.setdefault((item.source, item.effective_channel), []).append(item)
    recordings, id_counts = [], Counter[str]()
    for parts in by_recording.values():
        parts.sort(key=lambda part: part.start or 0)
        id = (parts[0].start is not None and parts[0].id.rpartition("-")[0]) or parts[0].id
        id_counts[id] += 1
        if id_counts[id] > 1:
            id += f"-({id_counts[id]})"
        whole = replace(parts[0], id=id, text="", start=None, duration=None)
        written = words_of((part.text, part.speaker) for part in parts)
        if any(part.text.strip() for part in parts) and not written:
            detail = f"that of {source_name(whole.source)} has no words. Add them, or remove it."
            tally.problems.append(Problem(id, "empty transcript", detail))
        else:
            recordings.append(_Recording(whole, written))
    return recordings


def _corpus_cuts(
    recording: _Recording,
    transcript: Transcript,
    transcriber: Transcriber,
    out: Path,
    outputs: files.Outputs,
) -> Iterator[CorpusCut]:
    whole, written = recording
    language = transcriber.recognizer.decoder.spoken_form_language(transcript.language)
    cuts = cut_recording(written, transcript, language, whole.speaker)
    path, channel = whole.source, whole.effective_channel
    if not isinstance(path, Path):  # a manifest can only name files
        if isinstance(clip := ClipLoader().load(whole), Problem):
            raise UtteranceError(clip.reason, clip.detail)
        suffix, data = clip.as_file()
        path, channel = out / "audio" / f"{file_name(whole.id)}.{suffix}", None
        if not (path.is_file() and path.read_bytes() == data):
            outputs.claim(path)
            files.write_bytes(path, data)
    relative = media.Links(out).relative(path)
    for number, cut in enumerate(cuts, 1):
        yield CorpusCut(f"{whole.id}-{number:04}", relative, channel, not written, cut)


def _with_uniform_names(kept: Iterable[CorpusCut]) -> Iterator[CorpusCut]:
    """Spell each name in one case, or `Ann` could be in a training set and `ANN` in a test set."""
    spellings: dict[str, str] = {}
    for item in kept:
        name = item.cut.speaker
        name = name and spellings.setdefault(name.casefold(), name)
        yield item._replace(cut=item.cut._replace(speaker=name))


def _write(result: Segmentation, out: Path, corpus: str) -> None:
    result.tally.write(out / SKIPPED_FILE)
    longest_dropped = sorted(result.dropped, key=lambda each: -len(each.cut.text + each.cut.heard))
    write_page(
        out / PAGE,
        "segments.html",
        corpus=corpus,
        summary=result.summary(),
        counts=result.tally.counts(),
        problems=result.tally.problems,
        all_problems=SKIPPED_FILE,
        kept=sorted(result.kept, key=lambda each: each.cut.score)[:_MAX_SHOWN],
        dropped=longest_dropped[:_MAX_SHOWN],
        dropped_count=len(result.dropped),
    )
    for name, cuts in ((DROPPED, result.dropped), (MANIFEST, result.kept)):
        lines = "".join(f"{json.dumps(each.as_record(), ensure_ascii=False)}\n" for each in cuts)
        files.write_bytes(out / name, lines.encode(errors="backslashreplace"))
