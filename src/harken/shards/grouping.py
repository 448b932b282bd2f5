"""Adjacent members with one stem are one sample.

WeNet ends a stem at the last dot, since ids hold dots; WebDataset at the first, since fields do.
Both are read: a stem ends at the last dot, and a lone file such as `x.meta.json` joins a neighbour
`x`. Our own writers note the key where there is doubt.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from harken.audio.decoding import SUFFIXES
from harken.errors import ShardError, UtteranceError
from harken.shards.storage import Unpacked, open_shard
from harken.shards.tar import ESCAPED_GROUP, KEY_NOTE
from harken.shards.tar_reader import MAX_MEMBER_BYTES, Member, read_members

_MOST_WAITING = 64
_ESCAPED = ESCAPED_GROUP.encode().ljust(32, b"\0")


class RawSample(NamedTuple):
    key: str
    fields: dict[str, Member]
    certain: bool = False  # nothing is to be guessed about its key

    def audio_fields(self) -> list[str]:
        return [field for field in self.fields if field.rpartition(".")[2] in SUFFIXES]


def split_name(name: str) -> tuple[str, str] | None:
    """A member's key and field, or None for what macOS and other programs add."""
    folder, slash, base = name.removeprefix("./").rpartition("/")
    if base.startswith(".") or "." not in base or "__MACOSX" in folder:
        return None
    stem, _, field = base.rpartition(".")
    if field == "gz" and "." in stem:
        stem, _, inner = stem.rpartition(".")
        field = f"{inner}.gz"
    return folder + slash + stem, field.lower()


def _key_and_field(member: Member, first_dot: bool) -> tuple[str, str, bool] | None:
    """And whether those are certain."""
    if not (parts := split_name(member.name)):
        return None
    if member.group == _ESCAPED:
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
        return any(
            member.group == _ESCAPED for member in itertools.islice(read_members(source, 0), 1)
        )


def read_samples(
    source: Unpacked, max_bytes: int = MAX_MEMBER_BYTES, first_dot: bool = False
) -> Iterator[RawSample | UtteranceError]:
    """Each sample, or what is wrong with it. A `ShardError` names the last whole one."""
    last = None
    try:
        for item in _join_strays(_by_stem(read_members(source, max_bytes), source.url, first_dot)):
            if isinstance(item, RawSample):
                last = item.key
            yield item
    except ShardError as error:
        lost = "Nothing in it was read." if last is None else f"All after {last!r} is lost."
        raise type(error)(f"{error} {lost}") from None


def _by_stem(
    members: Iterable[Member], url: str, first_dot: bool
) -> Iterator[RawSample | UtteranceError]:
    """A sample is whole only once the next one has begun, or the archive has ended well."""
    sample, refused = RawSample("", {}), None
    for member in members:
        if not (parts := _key_and_field(member, first_dot)):
            continue
        key, field, certain = parts
        if key == refused:
            continue
        if key != sample.key or field in sample.fields:
            if sample.fields:
                yield sample
            sample, refused = RawSample(key, {}, certain), None
        sample.fields[field] = member
        if member.data is None:
            detail = f"{url}: {member.name} {member.fault}. Pack it again."
            yield UtteranceError("refused member", detail, key)
            sample, refused = RawSample("", {}), key
    if sample.fields:
        yield sample


def _is_stray(sample: RawSample) -> bool:
    return len(sample.fields) == 1 and "." in sample.key and not sample.certain


def _adopt(owner: RawSample, stray: RawSample) -> bool:
    ((field, member),) = stray.fields.items()
    field = f"{stray.key[len(owner.key) + 1 :]}.{field}"
    if not stray.key.startswith(owner.key + ".") or field in owner.fields:
        return False
    if stray.audio_fields() and owner.fields.keys() & SUFFIXES:
        return False  # another utterance, which has lost its transcript
    owner.fields[field] = member
    return True


def _join_strays(
    items: Iterable[RawSample | UtteranceError],
) -> Iterator[RawSample | UtteranceError]:
    # The last sample, which later files may still join, and the strays that came after it.
    held: list[RawSample] = []
    try:
        for item in items:
            if isinstance(item, UtteranceError):
                yield from held
                held = []
                yield item
            elif held and _is_stray(item) and _adopt(held[0], item):
                continue
            elif (
                _is_stray(item) and len(held) < _MOST_WAITING and "." in item.key.rpartition("/")[2]
            ):
                held.append(item)
            elif (
                held and held[0].key == item.key and not held[0].fields.keys() & item.fields.keys()
            ):
                held[0].fields.update(item.fields)
            else:
                yield from [each for each in held if not (_is_stray(each) and _adopt(item, each))]
                held = [item]
    except ShardError:
        yield from held
        raise
    yield from held
