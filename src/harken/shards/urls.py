"""The names of shards: paths, URLs, `pipe:` commands, and patterns of them."""

import functools
import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, urlsplit

from braceexpand import braceexpand

from harken.errors import DataError

Location = str | os.PathLike[str]
PIPE = "pipe:"
_SCHEME = re.compile(r"[a-zA-Z][\w+.-]+://")


def is_remote(url: str) -> bool:
    return bool(_SCHEME.match(url)) and not url.startswith("file:")


def is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


@functools.lru_cache(256)  # the loader asks for each utterance
def local_path(url: str) -> Path | None:
    """The file that `url` names, if it is on this machine."""
    if is_remote(url) or url.startswith(PIPE):
        return None
    return Path(re.sub("^file:(//)?", "", url))


def resolved(url: str) -> Path | str:
    """The real path of a local file, however it is spelt. Any other URL is returned as it is."""
    return path.resolve() if (path := local_path(url)) else url


def is_tar(url: str) -> bool:
    name = urlsplit(url).path if is_remote(url) else url
    return name.lower().endswith((".tar", ".tar.gz", ".tgz"))


def join(folder: str, name: str) -> str:
    """`name` inside `folder`, unless it is absolute. A URL's query stays at the end."""
    if _SCHEME.match(name) or name.startswith("/"):
        return name
    base, mark, query = folder.partition("?") if is_remote(folder) else (folder, "", "")
    return f"{base.rstrip('/')}/{name}{mark}{query}"


def join_escaped(folder: str, name: str) -> str:
    """The URL of a file that the index in `folder` names. Existing %-escapes are kept."""
    if is_http(folder) and not _SCHEME.match(name):
        name = re.sub("%25([0-9A-Fa-f]{2})", r"%\1", quote(os.fsencode(name)))
    return join(folder, name)


def expand(patterns: Location | Iterable[Location]) -> list[str]:
    """Split at `::`, expand braces such as `{000..009}`, and match `*` among local files."""
    if not isinstance(patterns, str | os.PathLike):
        return [url for pattern in patterns for url in expand(pattern)]
    text, urls = os.fspath(patterns), []
    # Inside brackets, `::` belongs to an IPv6 address.
    for pattern in re.split(r"::(?![\w:.]*\])", text):
        try:
            names = list(braceexpand(pattern, escape=False))
        except ValueError:
            raise DataError(f"{text}: a brace is not closed. Write {{000..009}}.") from None
        for name in names:
            path = local_path(name)
            matches = sorted(glob.glob(str(path))) if path and "*" in name else []  # noqa: PTH207
            urls += matches or [name]
    return urls


def refuse_commands(urls: Iterable[str], where: object) -> None:
    """Raise `DataError` at a `pipe:` URL. A data file, `where`, must not run programs."""
    for url in urls:
        if url.startswith(PIPE):
            raise DataError(
                f"{where} holds the command {url!r}. If you trust it, pass --allow-commands "
                "(in Python, allow_commands=True)."
            )


def pipe_cleaner(spec: str) -> str:
    """Return the URL inside a `pipe:` command, or `spec` itself if there is none."""
    match = re.search(_SCHEME.pattern + r"""[^\s'"]+""", spec) if spec.startswith(PIPE) else None
    return match[0] if match else spec
