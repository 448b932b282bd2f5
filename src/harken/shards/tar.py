"""Writing tar files as WebDataset reads them."""

import hashlib
import re
import tarfile
from collections.abc import Mapping
from typing import IO
from urllib.parse import quote

# Members of this group have a `member_key` for a name, which a reader turns back into the id.
ESCAPED_GROUP = "harken"
# Where dots leave it open where a key ends, a comment that other readers ignore says so.
KEY_NOTE = "key="


def member_key(id: str) -> str:
    """An id as a member's name. WebDataset ends the key at a dot and hides `__names__`."""
    return re.sub(r"\.|^_", lambda found: f"%{ord(found[0]):02X}", quote(id, safe=""))


class SampleWriter:
    """Appends samples to a stream. The same samples always give the same bytes."""

    def __init__(
        self, stream: IO[bytes], user: str = "", group: str = "", mode: int = 0o444
    ) -> None:
        self._stream, self._user, self._group, self._mode = stream, user, group, mode
        self._digest = hashlib.sha256()
        self.size, self._blank = 0, self._described("", 0, {})
        self._blank_sum = int(self._blank[-tarfile.BLOCKSIZE :][148:154], 8)

    def write(self, key: str, fields: Mapping[str, bytes]) -> dict[str, int]:
        """Store each field as `key.field`, and return where each one's bytes start."""
        offsets = {}
        for field, payload in sorted(fields.items()):
            self._append(self._header(key, field, len(payload)))
            offsets[field] = self.size
            self._append(payload)
            self._append(bytes(-len(payload) % tarfile.BLOCKSIZE))
        return offsets

    def _header(self, key: str, field: str, size: int) -> bytes:
        """`tarfile` takes longer over a header than all else, so a plain one is filled in here."""
        name, is_dotted = f"{key}.{field}", "." in key or "." in field
        fits = name.isascii() and len(name) <= 100 and size < 8**11
        if is_dotted or not fits or len(self._blank) != tarfile.BLOCKSIZE:
            return self._described(name, size, {"comment": KEY_NOTE + key} if is_dotted else {})
        own = name.encode().ljust(100, b"\0"), b"%011o" % size
        checksum = b"%06o" % (self._blank_sum + sum(name.encode()) + sum(own[1]) - 11 * ord("0"))
        blank = self._blank
        return b"".join((own[0], blank[100:124], own[1], blank[135:148], checksum, blank[154:]))

    def _described(self, name: str, size: int, notes: dict[str, str]) -> bytes:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.pax_headers = size, self._mode, notes
        member.uname, member.gname = self._user, self._group
        return member.tobuf(tarfile.PAX_FORMAT)

    def finish(self) -> str:
        """End the archive and return its SHA-256."""
        self._append(bytes(2 * tarfile.BLOCKSIZE))
        return self._digest.hexdigest()

    def _append(self, data: bytes) -> None:
        self._stream.write(data)
        self._digest.update(data)
        self.size += len(data)
