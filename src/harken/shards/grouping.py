"""Grouping tar members into samples: adjacent members with the same stem make one.

WeNet ends a stem at the last dot, since its ids hold dots; WebDataset at the first, since its
fields do. To read both, a stem ends at the last dot, and a stray file such as `x.meta.json` then
joins a neighbouring sample `x`. Our own writers record the key wherever it is ambiguous.
"""

import contextlib
from collections.abc import Iterable, Iterator
from posixpath import basename
from typing import NamedTuple
from urllib.parse import unquote

from harken.audio.decoding import SUFFIXES
from harken.errors import ShardError, UtteranceError
from harken.shards.storage import TarStream, open_shard
from harken.shards.tar import ESCAPED_GROUP, KEY_NOTE
from harken.shards.tar_reader import MAX_MEMBER_BYTES, Member, read_members

_MAX_PENDING = 64
_ESCAPED_GROUP_FIELD = ESCAPED_GROUP.encode().ljust(32, b"\0")


class RawSample(NamedTuple):
    key: str
    fields: dict[str, Member]
    is_key_exact: bool = False  # the key is known, and not guessed from the dots in a name

    def audio_fields(self) -> list[str]:
        return [field for field in self.fields if field.rpartition(".")[2] in SUFFIXES]


def split_name(name: str) -> tuple[str, str] | None:
    """A member's key and field; None for hidden files and others that belong to no sample."""
    folder, slash, base = name.removeprefix("./").rpartition("/")
    if base.startswith(".") or "." not in base or "__MACOSX" in folder:
        return None
    stem, _, field = base.rpartition(".")
    if field == "gz" and "." in stem:
        stem, _, inner = stem.rpartition(".")
        field = f"{inner}.gz"
    return folder + slash + stem, field.lower()


def _key_and_field(member: Member, first_dot: bool) -> tuple[str, str, bool] | None:
    """A member's key, its field, and whether the key is exact."""
    if not (parts := split_name(member.name)):
        return None
    if member.group == _ESCAPED_GROUP_FIELD:
        return unquote(parts[0]), parts[1], True
    if member.comment.startswith(KEY_NOTE.encode()):
        key = member.comment.decode(errors="backslashreplace").removeprefix(KEY_NOTE)
        if member.name.startswith(f"{key}."):
            return key, member.name[len(key) + 1 :].lower(), True
    if first_dot:
        folder, slash, base = member.name.removeprefix("./").rpartition("/")
        stem, _, field = base.partition(".")
        return folder + slash + stem, field.lower(), True
    return *parts, False


def is_packed_by_us(url: str) -> bool:
    with contextlib.closing(open_shard(url)) as source:
        first = next(read_members(source, 0), None)
    return first is not None and first.group == _ESCAPED_GROUP_FIELD


def read_samples(
    source: TarStream, max_bytes: int = MAX_MEMBER_BYTES, first_dot: bool = False
) -> Iterator[RawSample | UtteranceError]:
    """Yield each sample, or its error. A `ShardError` names the last sample that was complete."""
    last_key = None
    try:
        for item in _join_strays(_by_key(read_members(source, max_bytes), source.url, first_dot)):
            if isinstance(item, RawSample):
                last_key = item.key
            yield item
    except ShardError as error:
        lost = "Nothing in it was read." if last_key is None else f"All after {last_key!r} is lost."
        raise type(error)(f"{error} {lost}") from None


def _by_key(
    members: Iterable[Member], url: str, first_dot: bool
) -> Iterator[RawSample | UtteranceError]:
    """A sample is yielded only once the next has begun, or the archive has ended properly."""
    sample, refused_key = RawSample("", {}), None
    for member in members:
        if not (parts := _key_and_field(member, first_dot)):
            continue
        key, field, is_key_exact = parts
        if key == refused_key:
            continue
        if key != sample.key or field in sample.fields:
            if sample.fields:
                yield sample
            sample, refused_key = RawSample(key, {}, is_key_exact), None
        sample.fields[field] = member
        if member.data is None:
            detail = f"{url}: {member.name} {member.fault}. Pack it again."
            yield UtteranceError("refused member", detail, key)
            sample, refused_key = RawSample("", {}), key
    if sample.fields:
        yield sample


def _is_stray(sample: RawSample) -> bool:
    return len(sample.fields) == 1 and "." in sample.key and not sample.is_key_exact


def _are_parts_of_one(first: RawSample, second: RawSample) -> bool:
    return first.key == second.key and first.fields.keys().isdisjoint(second.fields)


def _try_join(sample: RawSample, stray: RawSample) -> bool:
    """Make the stray's file a field of `sample`, if its name extends that sample's key."""
    ((field, member),) = stray.fields.items()
    field = f"{stray.key[len(sample.key) + 1 :]}.{field}"
    if not stray.key.startswith(sample.key + ".") or field in sample.fields:
        return False
    if stray.audio_fields() and sample.fields.keys() & SUFFIXES:
        return False  # another utterance, which has lost its transcript
    sample.fields[field] = member
    return True


def _join_strays(
    items: Iterable[RawSample | UtteranceError],
) -> Iterator[RawSample | UtteranceError]:
    # The last sample, which later files may still join, and the strays that came after it.
    pending: list[RawSample] = []
    try:
        for item in items:
            if isinstance(item, UtteranceError):
                yield from pending
                pending = []
                yield item
            elif pending and _is_stray(item) and _try_join(pending[0], item):
                continue
            elif _is_stray(item) and len(pending) < _MAX_PENDING and "." in basename(item.key):
                pending.append(item)
            elif pending and _are_parts_of_one(pending[0], item):
                pending[0].fields.update(item.fields)
            else:
                yield from [old for old in pending if not (_is_stray(old) and _try_join(item, old))]
                pending = [item]
    except ShardError:
        yield from pending
        raise
    yield from pending
