"""Aligning a corpus, and the files that this gives."""

import contextlib
import functools
import json
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Literal, get_args
from urllib.parse import quote

from praatio.utilities.textgrid_io import getTextgridAsStr

from harken import files
from harken.corpus.clips import ClipLoader
from harken.corpus.layouts import Corpus
from harken.corpus.tally import MAX_SKIPPED, SKIPPED_FILE, Problem, Tally
from harken.corpus.utterance import Utterance
from harken.errors import ConfigError, UtteranceError
from harken.evaluation.inputs import in_decoding_order, items_of, pieces_of
from harken.evaluation.listing import Audio, Row, listing, pairs_of
from harken.evaluation.transcripts import as_line
from harken.pages import write_page
from harken.recognizer import Alignment, Recognizer
from harken.recognizer.formats import as_ctm
from harken.redaction import redacted
from harken.text.scoring import scored_words

Format = Literal["ctm", "textgrid", "json"]
SCORES_FILE = "scores.txt"


def align_corpus(
    recognizer: Recognizer,
    corpus: Corpus,
    out: str | Path,
    formats: Collection[str] = ("ctm",),
    *,
    audio: Audio = 0,
    max_skipped: float = MAX_SKIPPED,
    allow_commands: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> tuple[list[tuple[str, float]], Tally]:
    """Write the times into the new folder `out`. Gives the ids with their scores, worst first.

    Its page holds the sound of so many of the worst as `audio` says, or of `all`.
    """
    if not set(formats) <= set(get_args(Format)):
        raise ConfigError(f"formats is {formats!r}. Give a list of: {', '.join(get_args(Format))}.")
    recognizer.spec.description.check_aligns()
    tally, scores, rows = Tally(), [], []
    with (
        files.new_folder(Path(out), "align", [SCORES_FILE]) as folder,
        contextlib.ExitStack() as stack,
    ):
        stream = functools.cache(lambda name: stack.enter_context((folder / name).open("wb")))
        for utterance, alignment in _alignments(recognizer, corpus, tally, allow_commands):
            id, channel = utterance.id, utterance.channel or 0
            scores.append((id, alignment.score))
            sides = (scored_words(each, "both") for each in (utterance.text, alignment.heard))
            rows.append(
                Row(utterance, alignment.heard, pairs_of(*sides), round(alignment.score, 3))
            )
            if "textgrid" in formats:
                files.write_text(folder / f"{file_name(id)}.TextGrid", as_textgrid(alignment))
            if "json" in formats:
                line = json.dumps({"id": id, **alignment.as_dict()}, ensure_ascii=False)
                stream("alignments.jsonl").write(f"{line}\n".encode())
            for tier in ("words", "tokens") * ("ctm" in formats):
                stream(f"{tier}.ctm").write(as_ctm(getattr(alignment, tier), id, channel).encode())
            if on_progress:
                on_progress(len(scores))
        tally.check(corpus, max_skipped, "--max-skipped")
        scores.sort(key=lambda pair: pair[1])
        lines = (f"{as_line(id, f'{score:.3f}')}\n" for id, score in scores)
        files.write_text(folder / SCORES_FILE, "".join(lines))
        tally.write(folder / SKIPPED_FILE)
        write_page(
            folder / "report.html",
            "alignment.html",
            corpus=redacted(corpus),
            model=recognizer.spec.folder or recognizer.spec.weights_file.parent,
            precision=recognizer.backend.precision,
            counts=tally.counts(),
            problems=tally.problems,
            all_problems=SKIPPED_FILE,
            listing=listing(rows, Path(out), audio),
        )
    return scores, tally


def _alignments(
    recognizer: Recognizer, corpus: Corpus, tally: Tally, allow_commands: bool
) -> Iterator[tuple[Utterance, Alignment]]:
    loader, items = ClipLoader(), items_of(recognizer, corpus, allow_commands)
    for _, item in in_decoding_order(items, by_speaker=False):
        if isinstance(item, Problem):
            tally.problems.append(item)
            continue
        try:
            pieces = functools.partial(pieces_of, item, loader, recognizer)
            alignment = recognizer.align_pieces(pieces, item.text)
        except UtteranceError as error:
            tally.problems.append(Problem.of(error, item.id))
            continue
        tally.used += 1
        yield item, alignment


def file_name(id: str) -> str:
    """An id may have slashes and dots, and must not choose a folder."""
    return files.shortened(quote(id, safe=" ").replace(".", "%2E", id.startswith(".")))


def as_textgrid(alignment: Alignment) -> str:
    """Praat's long text form, with a tier of words and one of tokens."""
    span = {"xmin": 0, "xmax": alignment.duration}
    tiers = []
    for name, words in {"words": alignment.words, "tokens": alignment.tokens}.items():
        entries = [(start, end, text) for text, start, end, _ in words if end > start]
        tiers.append({"class": "IntervalTier", "name": name, "entries": entries} | span)
    return getTextgridAsStr({"tiers": tiers} | span, "long_textgrid", includeBlankSpaces=True)
