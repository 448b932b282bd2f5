"""The checks that the utterances of every layout must pass."""

import dataclasses
from collections.abc import Iterator

from harken.corpus.tally import Problem
from harken.corpus.utterance import Utterance
from harken.errors import UtteranceError, warn_once
from harken.shards.index import Entry
from harken.shards.urls import Location
from harken.text.normalisation import clean


def checked(
    items: Iterator[Utterance | Problem],
    corpus: Location,
    need_text: bool = True,
    keep_empty: bool = False,
    keep_lines: bool = False,
) -> Iterator[Utterance | Problem]:
    """Clean each text, and turn empty ones and repeated ids into problems."""
    seen, previous = set(), None
    for item in items:
        if isinstance(item, Problem):
            yield item
            continue
        if previous and _share_a_whole_file(previous, item):
            warn_once(
                f"{corpus} gives one whole file several transcripts. Give their start and end."
            )
        previous = item
        text = item.text if keep_lines else clean(item.text)
        if item.id in seen:
            detail = item.located(f"{corpus} has this id already. Rename one.")
            yield Problem(item.id, "duplicate id", detail)
        elif "\ufffd" in item.text and need_text:
            detail = f"{item.place or corpus} has U+FFFD where a letter was lost. Correct it."
            yield Problem(item.id, "unreadable transcript", detail)
        elif need_text and not text and not keep_empty:
            detail = f"{item.place or corpus} gives it no words. Add them."
            yield Problem(item.id, "empty transcript", detail)
        else:
            seen.add(item.id)
            translation = (clean(item.translation) or None) if item.translation else None
            if (text, translation) != (item.text, item.translation):
                item = dataclasses.replace(item, text=text, translation=translation)
            yield item


def _share_a_whole_file(first: Utterance, second: Utterance) -> bool:
    are_whole = first.start is None and second.start is None and first.channel == second.channel
    return are_whole and first.text != second.text and first.source == second.source


def target_text(utterance: Utterance | Entry, target: str) -> str:
    """The utterance's `text` or `translation`, as `target` says. An empty one is an error."""
    if not (text := utterance.text if target == "text" else utterance.translation):
        name = "transcript" if target == "text" else target
        raise UtteranceError(f"missing {name}", f"it has no {target!r}. Add one to the manifest.")
    return text
