"""Recordings that are named by their ids, and lists of `id words…` lines."""

from collections.abc import Callable, Iterable
from pathlib import Path

from harken.corpus.readers import Items, Request
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance


def paired(
    recordings: Iterable[Path],
    lines: Iterable[tuple[Path, int, str, str]],
    request: Request,
    speaker_of: Callable[[Path], str | None],
    is_whole: bool = True,
) -> Items:
    """From each line's file, number, id and words. Only of a whole corpus must all have audio."""
    texts: dict[str, tuple[str, Path, int]] = {}
    for path, number, id, words in lines:
        if texts.setdefault(id, (words, path, number))[2] != number:
            yield Problem(id, "duplicate id", f"{path}, line {number} repeats it. Remove one.")
    unheard = dict(texts) if is_whole else {}
    for path in recordings:
        unheard.pop(id := path.stem, None)
        if id in texts or not request.need_text:
            text = texts[id][0] if id in texts else ""
            yield Utterance(id=id, text=text, source=path, speaker=speaker_of(path))
        else:
            yield Problem(id, "missing transcript", f"No line has the words of {path}. Add one.")
    for id, (_, path, number) in unheard.items():
        yield Problem(id, "missing audio", f"{path}, line {number} has no recording. Add one.")
