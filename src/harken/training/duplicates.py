"""Handling recordings that have two transcripts, or that are also in the dev set."""

from typing import Literal

from harken.errors import DataError, UtteranceError
from harken.shards.index import Entry
from harken.training.corpora import Split, audio_hash

Policy = Literal["refuse", "drop", "keep"]


def without_conflicts(split: Split, policy: Policy) -> Split:
    """Refuse or drop recordings with two different transcripts, as neither can be trusted."""
    if policy == "keep":
        return split
    first: dict[int, tuple[str, int]] = {}
    conflicts: dict[int, tuple[str, str]] = {}
    for entry in split.entries():
        id, text_hash = first.setdefault(audio_hash(entry), (entry.id, hash(entry.text)))
        if text_hash != hash(entry.text):
            conflicts.setdefault(audio_hash(entry), (id, entry.id))
    if conflicts and policy == "refuse":
        one, other = next(iter(conflicts.values()))
        raise DataError(
            f"{split.name}: {one!r} and {other!r} are the same recording with different "
            f"transcripts ({len(conflicts):,} recordings are like that). Keep one transcript, or "
            "give each its start and end. To leave them all out, add data.duplicates=drop."
        )

    def keep(entry: Entry) -> bool:
        if ids := conflicts.get(audio_hash(entry)):
            detail = f"{ids[0]!r} and {ids[1]!r} are the same recording. Keep one transcript."
            raise UtteranceError("several transcripts", detail)
        return True

    return split.select(keep) if conflicts else split


def without_dev_recordings(train: Split, dev: Split, policy: Policy) -> Split:
    """Refuse or drop training copies of dev recordings, which would make the dev WER too low."""
    if policy == "keep":
        return train
    in_dev = {audio_hash(entry): entry.id for entry in dev.entries()}
    shared = [entry for entry in train.entries() if audio_hash(entry) in in_dev]
    if shared and policy == "refuse":
        raise DataError(
            f"{len(shared):,} recordings of {train.name}, such as {shared[0].id!r}, are in the dev "
            f"set {dev.name} too. Give other --dev data, or none. To leave them out of training, "
            "add data.duplicates=drop."
        )

    def keep(entry: Entry) -> bool:
        if dev_id := in_dev.get(audio_hash(entry)):
            raise UtteranceError("in the dev set", f"it is the same recording as {dev_id!r} there.")
        return True

    return train.select(keep) if shared else train
