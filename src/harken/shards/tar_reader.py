"""Reading tar members sequentially, in the ustar, GNU and PAX formats.

`tarfile` takes a truncation or a bad header for the archive's end, and is many times slower.
"""

from collections.abc import Iterator
from typing import NamedTuple

from harken.errors import ShardError
from harken.shards.storage import TarStream

MAX_MEMBER_BYTES = 2**30
_MAX_EXTENSION_BYTES = 2**20
_BLOCK, _CHUNK = 512, 2**20
_ZEROS = bytes(_BLOCK)
_FILE_TYPES, _FOLDER, _PAX, _LONG_NAME = b"07\0", ord("5"), ord("x"), ord("L")
_EXTENSION_TYPES = b"xgLKV"


class Member(NamedTuple):
    """A file of the archive. If it has no `data`, `fault` says why."""

    name: str
    offset: int
    data: bytes | None
    group: bytes
    comment: bytes
    fault: str = ""


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for sizes of 8 GiB and more
        return int.from_bytes(field[1:])
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _has_valid_checksum(header: bytes) -> bool:
    """A header's checksum is the sum of its bytes, with its own field counted as spaces."""
    stated = header[148:156]
    return _number(stated) == sum(header) - sum(stated) + 8 * ord(" ")


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _pax_records(data: bytes) -> dict[bytes, bytes]:
    records, start = {}, 0
    while start < len(data):
        space = data.index(b" ", start)
        end = start + int(data[start:space])
        if not space < end <= len(data):
            raise ValueError
        key, _, value = data[space + 1 : end - 1].partition(b"=")
        records[key], start = value, end
    return records


def _read_exactly(source: TarStream, count: int) -> bytes:
    data = source.read(count)
    if len(data) < count:
        raise ShardError(f"{source.url} is cut short at byte {source.position:,}. Copy it again.")
    return data


def _damaged(source: TarStream, what: str) -> ShardError:
    return ShardError(f"{source.url} has {what} before byte {source.position:,}. Copy it again.")


def read_members(source: TarStream, max_bytes: int = MAX_MEMBER_BYTES) -> Iterator[Member]:
    """Yield the files, and check the stream to its end. One over `max_bytes` has no `data`."""
    extended: dict[bytes, bytes] = {}
    while (header := _read_exactly(source, _BLOCK)) != _ZEROS:
        kind = header[156]
        try:
            size = int(extended.get(b"size") or _number(header[124:136]))
            if size < 0 or not _has_valid_checksum(header):
                raise ValueError
            if kind in _EXTENSION_TYPES:
                if size > _MAX_EXTENSION_BYTES:
                    raise ValueError
                extension = _read_exactly(source, size + -size % _BLOCK)[:size]
                if kind == _PAX:
                    extended |= _pax_records(extension)
                elif kind == _LONG_NAME:
                    extended[b"path"] = extension.rstrip(b"\0")
                continue
        except ShardError:
            raise
        except ValueError:
            what = "no tar header" if source.position == _BLOCK else "a damaged header"
            raise _damaged(source, what) from None
        name = (extended.get(b"path") or _name(header)).decode(errors="backslashreplace")
        sparse = extended and any(key.startswith(b"GNU.sparse") for key in extended)
        is_file = kind in _FILE_TYPES and not sparse
        offset, group, comment = source.position, header[297:329], extended.get(b"comment", b"")
        extended = {}
        if is_file and size <= max_bytes:
            data = _read_exactly(source, size)
            _read_exactly(source, -size % _BLOCK)
            yield Member(name, offset, data, group, comment)
        elif kind != _FOLDER:
            too_large = f"has {size:,} bytes; the limit is {max_bytes:,}"
            fault = too_large if is_file else "is a link or a special file"
            yield Member(name, offset, None, group, comment, fault)
            padded = size + -size % _BLOCK
            for start in range(0, padded, _CHUNK):
                _read_exactly(source, min(_CHUNK, padded - start))
    _check_end(source, bool(extended))


def _check_end(source: TarStream, header_expected: bool) -> None:
    """Two zero blocks end an archive. A header that was wiped looks like the first of them."""
    rest = _read_exactly(source, _BLOCK)
    while rest:
        if header_expected or rest.count(0) < len(rest):
            raise _damaged(source, "a wiped header, or data after its end,")
        rest = source.read(_CHUNK)
    _read_exactly(source, -source.position % _BLOCK)
