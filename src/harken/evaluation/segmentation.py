"""Long recordings with loose transcripts, or with none, to a corpus."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from harken import files
from harken.corpus.clips import ClipLoader, name_of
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
from harken.text.loose import WrittenWord, words_of
from harken.text.scripts import split_words

MANIFEST, DROPPED, PAGE = "manifest.jsonl", "dropped.jsonl", "report.html"
FILES = MANIFEST, DROPPED, SKIPPED_FILE, PAGE
_MOST_SHOWN = 300


class _Recording(NamedTuple):
    whole: Utterance
    written: list[WrittenWord]


class Placed(NamedTuple):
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
        """What is dropped has other keys, so that nobody takes its list for a corpus."""
        cut = self.cut
        if cut.reason:
            own = {"recording": self.path, **cut._asdict()}
        else:
            own = {
                "id": self.id,
                "audio_filepath": self.path,
                "offset": cut.start,
                "duration": round(cut.end - cut.start, 3),
                "text": cut.text,
                "speaker": cut.speaker,
                "score": cut.score,
                "model_labelled": self.is_model_labelled,
            }
        return {
            key: value
            for key, value in (own | {"channel": self.channel}).items()
            if value is not None
        }


@dataclass
class Segmentation:
    """`tally` counts recordings."""

    kept: list[Placed] = field(default_factory=list)
    dropped: list[Placed] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)

    def summary(self) -> dict[str, Any]:
        """Words are those of the transcripts, or the model's where there was none."""

        def totals(own: Iterable[Placed]) -> dict[str, Any]:
            cuts = [each.cut for each in own]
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
    """Write the `FILES` into `out`. `on_progress` takes the further seconds that are done."""
    work, found = outputs.folder(out, FILES), Segmentation()
    recordings = _recordings(scan(corpus, transcriber.allow_commands, as_written=True), found.tally)
    if recordings:
        transcriber.recognizer.spec.description.check_aligns()
    with journal_in(work) as journal:
        heard = transcriber.whole([each.whole for each in recordings], journal, on_progress)
        for recording, said in zip(recordings, heard, strict=True):
            try:
                if isinstance(said, Problem):
                    found.tally.problems.append(said)
                    continue
                cuts = list(_placed(recording, said, transcriber, out, outputs))
            except UtteranceError as error:
                detail = f"{name_of(recording.whole.source)}: {error.detail}"
                found.tally.problems.append(Problem(recording.whole.id, error.reason, detail))
                continue
            found.tally.used += 1
            found.kept += (each for each in cuts if not each.cut.reason)
            found.dropped += (each for each in cuts if each.cut.reason)
        found.tally.check(corpus, 1, "")
        found.kept = list(_with_one_spelling_of_names(found.kept))
        _write(found, out, redacted(corpus))
    return found


def _recordings(items: Iterable[Utterance | Problem], tally: Tally) -> list[_Recording]:
    """A recording's subtitles or segments make one transcript. Their times give only its order."""
    parts: dict[object, list[Utterance]] = {}
    for item in items:
        if isinstance(item, Problem):
            tally.problems.append(item)
        else:
            parts.setdefault((item.source, item.heard_channel), []).append(item)
    found, ids = [], Counter[str]()
    for own in parts.values():
        own.sort(key=lambda part: part.start or 0)
        id = (own[0].start is not None and own[0].id.rpartition("-")[0]) or own[0].id
        ids[id] += 1
        id += f"-({ids[id]})" * (ids[id] > 1)
        whole = replace(own[0], id=id, text="", start=None, duration=None)
        written = words_of((part.text, part.speaker) for part in own)
        if any(part.text.strip() for part in own) and not written:
            detail = f"that of {name_of(whole.source)} has no words. Add them, or remove it."
            tally.problems.append(Problem(id, "empty transcript", detail))
        else:
            found.append(_Recording(whole, written))
    return found


def _placed(
    recording: _Recording,
    said: Transcript,
    transcriber: Transcriber,
    out: Path,
    outputs: files.Outputs,
) -> Iterator[Placed]:
    whole, written = recording
    language = transcriber.recognizer.decoder.language_of(said)
    cuts = cut_recording(written, said, language, whole.speaker)
    path, channel = whole.source, whole.heard_channel
    if not isinstance(path, Path):  # a manifest can only name files
        if isinstance(clip := ClipLoader().load(whole), Problem):
            raise UtteranceError(clip.reason, clip.detail)
        (suffix, data), channel = clip.as_file(), None
        path = out / "audio" / f"{file_name(whole.id)}.{suffix}"
        if not (path.is_file() and path.read_bytes() == data):
            outputs.claim(path)
            files.write_bytes(path, data)
    relative = media.Links(out).relative(path)
    for number, cut in enumerate(cuts, 1):
        yield Placed(f"{whole.id}-{number:04}", relative, channel, not written, cut)


def _with_one_spelling_of_names(kept: Iterable[Placed]) -> Iterator[Placed]:
    """Or `Ann` could be in a training set, and `ANN` in its test set."""
    first: dict[str, str] = {}
    for each in kept:
        name = each.cut.speaker and first.setdefault(each.cut.speaker.casefold(), each.cut.speaker)
        yield each._replace(cut=each.cut._replace(speaker=name))


def _write(found: Segmentation, out: Path, corpus: str) -> None:
    found.tally.write(out / SKIPPED_FILE)
    write_page(
        out / PAGE,
        "segments.html",
        corpus=corpus,
        summary=found.summary(),
        counts=found.tally.counts(),
        kept=sorted(found.kept, key=lambda each: each.cut.score)[:_MOST_SHOWN],
        dropped=sorted(found.dropped, key=lambda each: -len(each.cut.text + each.cut.heard))[
            :_MOST_SHOWN
        ],
        dropped_count=len(found.dropped),
    )
    for name, own in ((DROPPED, found.dropped), (MANIFEST, found.kept)):
        lines = "".join(f"{json.dumps(each.as_record(), ensure_ascii=False)}\n" for each in own)
        files.write_bytes(out / name, lines.encode(errors="backslashreplace"))
