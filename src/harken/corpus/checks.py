"""What is asked of the utterances of every layout."""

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
    seen, last = set(), None
    for item in items:
        if isinstance(item, Utterance):
            if last and _claim_one_file(last, item):
                warn_once(
                    f"{corpus} gives one whole file several transcripts. Give their start and end."
                )
            last = item
        if isinstance(item, Problem):
            yield item
        elif item.id in seen:
            yield Problem(
                item.id, "duplicate id", item.located(f"{corpus} has this id already. Rename one.")
            )
        elif "\ufffd" in item.text and need_text:
            detail = f"{item.place or corpus} has U+FFFD where a letter was lost. Correct it."
            yield Problem(item.id, "unreadable transcript", detail)
        elif (text := item.text if keep_lines else clean(item.text)) or keep_empty or not need_text:
            seen.add(item.id)
            translation = clean(item.translation) or None if item.translation else None
            is_clean = (text, translation) == (item.text, item.translation)
            yield (
                item if is_clean else dataclasses.replace(item, text=text, translation=translation)
            )
        else:
            yield Problem(
                item.id, "empty transcript", f"{item.place or corpus} gives it no words. Add them."
            )


def _claim_one_file(one: Utterance, other: Utterance) -> bool:
    is_whole = one.start is None and other.start is None and one.channel == other.channel
    return is_whole and one.text != other.text and one.source == other.source


def target_text(utterance: Utterance | Entry, target: str) -> str:
    """Its `text` or its `translation`, for a model that cannot do without that."""
    if not (text := utterance.text if target == "text" else utterance.translation):
        name = "transcript" if target == "text" else target
        raise UtteranceError(f"missing {name}", f"it has no {target!r}. Add one to the manifest.")
    return text
