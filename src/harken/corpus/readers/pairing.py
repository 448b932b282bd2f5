"""Pairing recordings that are named by their ids with lines of the form `id words…`."""

from collections.abc import Callable, Iterable
from pathlib import Path

from harken.corpus.readers import Items, ReadOptions
from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance


def paired(
    recordings: Iterable[Path],
    lines: Iterable[tuple[Path, int, str, str]],
    options: ReadOptions,
    speaker_of: Callable[[Path], str | None],
    is_whole: bool = True,
) -> Items:
    """A line is (file, number, id, words). Unless `is_whole`, lines may lack their audio."""
    texts: dict[str, tuple[str, Path, int]] = {}
    for path, number, id, words in lines:
        if id in texts:
            yield Problem(id, "duplicate id", f"{path}, line {number} repeats it. Remove one.")
        texts.setdefault(id, (words, path, number))
    unpaired = dict(texts) if is_whole else {}
    for path in recordings:
        id = path.stem
        unpaired.pop(id, None)
        if id in texts or not options.need_text:
            text = texts[id][0] if id in texts else ""
            yield Utterance(id=id, text=text, source=path, speaker=speaker_of(path))
        else:
            yield Problem(id, "missing transcript", f"No line has the words of {path}. Add one.")
    for id, (_, path, number) in unpaired.items():
        yield Problem(id, "missing audio", f"{path}, line {number} has no recording. Add one.")
