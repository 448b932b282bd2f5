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
        self.size = 0

    def write(self, key: str, fields: Mapping[str, bytes]) -> dict[str, int]:
        """Store each field as `key.field`, and return where each one's bytes start."""
        offsets = {}
        for field, payload in sorted(fields.items()):
            member = tarfile.TarInfo(f"{key}.{field}")
            member.size, member.mode = len(payload), self._mode
            member.uname, member.gname = self._user, self._group
            if "." in key or "." in field:
                member.pax_headers = {"comment": KEY_NOTE + key}
            self._append(member.tobuf(tarfile.PAX_FORMAT))
            offsets[field] = self.size
            self._append(payload)
            self._append(bytes(-len(payload) % tarfile.BLOCKSIZE))
        return offsets

    def finish(self) -> str:
        """End the archive and return its SHA-256."""
        self._append(bytes(2 * tarfile.BLOCKSIZE))
        return self._digest.hexdigest()

    def _append(self, data: bytes) -> None:
        self._stream.write(data)
        self._digest.update(data)
        self.size += len(data)
