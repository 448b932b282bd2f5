"""Recordings that a run has more than once: with two transcripts, or in its dev set too."""

from typing import Literal

from harken.errors import DataError, UtteranceError
from harken.shards.index import Entry
from harken.training.corpora import Split, recording_of

Policy = Literal["refuse", "drop", "keep"]


def without_conflicts(split: Split, policy: Policy) -> Split:
    """Neither of two transcripts of one recording can be trusted."""
    if policy == "keep":
        return split
    first: dict[int, tuple[str, int]] = {}
    rivals: dict[int, tuple[str, str]] = {}
    for entry in split.entries():
        id, text = first.setdefault(recording_of(entry), (entry.id, hash(entry.text)))
        if text != hash(entry.text):
            rivals.setdefault(recording_of(entry), (id, entry.id))
    if rivals and policy == "refuse":
        one, other = next(iter(rivals.values()))
        raise DataError(
            f"{split.name}: {one!r} and {other!r} are the same recording with different "
            f"transcripts ({len(rivals):,} recordings are like that). Keep one transcript, or give "
            "each its start and end. To leave them all out, add data.duplicates=drop."
        )

    def keep(entry: Entry) -> bool:
        if ids := rivals.get(recording_of(entry)):
            detail = f"{ids[0]!r} and {ids[1]!r} are the same recording. Keep one transcript."
            raise UtteranceError("several transcripts", detail)
        return True

    return split.select(keep) if rivals else split


def without_dev_recordings(train: Split, dev: Split, policy: Policy) -> Split:
    """A dev WER on recordings that were trained on would flatter, and pick the wrong epochs."""
    if policy == "keep":
        return train
    in_dev = {recording_of(entry): entry.id for entry in dev.entries()}
    shared = [entry for entry in train.entries() if recording_of(entry) in in_dev]
    if shared and policy == "refuse":
        raise DataError(
            f"{len(shared):,} recordings of {train.name}, such as {shared[0].id!r}, are in the dev "
            f"set {dev.name} too. Give other --dev data, or none. To leave them out of training, "
            "add data.duplicates=drop."
        )

    def keep(entry: Entry) -> bool:
        if twin := in_dev.get(recording_of(entry)):
            raise UtteranceError("in the dev set", f"it is the same recording as {twin!r} there.")
        return True

    return train.select(keep) if shared else train
