"""Aligning a corpus, and writing the times as CTM, TextGrid or JSON."""

import contextlib
import functools
import json
import re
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
from harken.evaluation.listing import AudioCount, Row, listing, pairs_of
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
    audio: AudioCount = 0,
    max_skipped: float = MAX_SKIPPED,
    allow_commands: bool = False,
    on_progress: Callable[[int], object] | None = None,
) -> tuple[list[tuple[str, float]], Tally]:
    """Align each utterance of a corpus with its text, and write the times into a new folder, `out`.

    Args:
        formats: any of `ctm`, `textgrid` and `json`.
        audio: the number of worst utterances whose audio is embedded in the report, or `all`.

    Returns:
        The ids with their alignment scores, worst first, and the tally of utterances.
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
            id, channel, score = utterance.id, utterance.channel or 0, alignment.score
            scores.append((id, score))
            ref, hyp = scored_words(utterance.text, "both"), scored_words(alignment.heard, "both")
            rows.append(Row(utterance, alignment.heard, pairs_of(ref, hyp), round(score, 3)))
            if "textgrid" in formats:
                files.write_text(folder / f"{file_name(id)}.TextGrid", as_textgrid(alignment))
            if "json" in formats:
                line = json.dumps({"id": id, **alignment.as_dict()}, ensure_ascii=False)
                stream("alignments.jsonl").write(f"{line}\n".encode())
            if "ctm" in formats:
                stream("words.ctm").write(as_ctm(alignment.words, id, channel).encode())
                stream("tokens.ctm").write(as_ctm(alignment.tokens, id, channel).encode())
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
    """Encode an id as a file name, so that its slashes and dots cannot choose a folder."""
    return files.shortened(re.sub(r"^\.", "%2E", quote(id, safe=" ")))


def as_textgrid(alignment: Alignment) -> str:
    """Format an alignment as a long Praat TextGrid, with a tier of words and one of tokens."""
    span = {"xmin": 0, "xmax": alignment.duration}
    tiers = []
    for name, words in {"words": alignment.words, "tokens": alignment.tokens}.items():
        # Rounding may put the last word's end past the recording's, which praatio refuses.
        clipped = ((start, min(end, alignment.duration), text) for text, start, end, _ in words)
        entries = [(start, end, text) for start, end, text in clipped if end > start]
        tiers.append({"class": "IntervalTier", "name": name, "entries": entries} | span)
    return getTextgridAsStr({"tiers": tiers} | span, "long_textgrid", includeBlankSpaces=True)
