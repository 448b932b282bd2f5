"""Writing tar files as WebDataset reads them."""

import hashlib
import re
import tarfile
from collections.abc import Mapping
from typing import IO
from urllib.parse import quote

# A member that this Unix group owns is named by `member_key`, which a reader must undo.
ESCAPED_GROUP = "harken"
# If dots make a key ambiguous, a PAX comment with this prefix states it. Other readers ignore that.
KEY_NOTE = "key="


def member_key(id: str) -> str:
    """Escape an id for a member's name: WebDataset ends a key at a dot and hides `__names__`."""
    return re.sub(r"\.|^_", lambda match: f"%{ord(match[0]):02X}", quote(id, safe=""))


class SampleWriter:
    """Appends samples to a stream. The same samples always give the same bytes."""

    def __init__(
        self, stream: IO[bytes], user: str = "", group: str = "", mode: int = 0o444
    ) -> None:
        self._stream, self._user, self._group, self._mode = stream, user, group, mode
        self._digest = hashlib.sha256()
        self.size = 0
        self._template = self._tarfile_header("", 0, {})
        self._template_sum = int(self._template[-tarfile.BLOCKSIZE :][148:154], 8)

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
        """Fill in the template where possible, since `tarfile` would take most of the time."""
        name, template = f"{key}.{field}", self._template
        is_dotted = "." in key or "." in field
        fits = name.isascii() and len(name) <= 100 and size < 8**11
        if is_dotted or not fits or len(template) != tarfile.BLOCKSIZE:
            notes = {"comment": KEY_NOTE + key} if is_dotted else {}
            return self._tarfile_header(name, size, notes)
        name_bytes, digits = name.encode(), b"%011o" % size
        checksum = self._template_sum + sum(name_bytes) + sum(digits) - 11 * ord("0")
        start = name_bytes.ljust(100, b"\0") + template[100:124] + digits
        return start + template[135:148] + b"%06o" % checksum + template[154:]

    def _tarfile_header(self, name: str, size: int, pax_headers: dict[str, str]) -> bytes:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.pax_headers = size, self._mode, pax_headers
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
