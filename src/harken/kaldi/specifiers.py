"""Kaldi's rspecifiers and wspecifiers, such as `ark,t:-` and `ark,scp:feats.ark,feats.scp`."""

import os
from typing import NamedTuple

from harken.errors import ConfigError

# The options about order and prefetching (o, s, cs, bg) are only hints, and are ignored.
_READ_OPTIONS = {"b", "t", "o", "no", "p", "np", "s", "ns", "cs", "ncs", "bg"}
_WRITE_OPTIONS = {"b", "t", "f", "nf", "p"}


class Specifier(NamedTuple):
    archive: str | None
    script: str | None
    text: bool = False
    flush: bool = False
    permissive: bool = False


def is_specifier(name: str) -> bool:
    options, colon, _ = name.partition(":")
    return bool(colon) and bool({"ark", "scp"} & set(options.replace(",", " ").split()))


def parse(specifier: str, *, writing: bool) -> Specifier:
    specifier = os.fspath(specifier)
    example = "ark,scp:feats.ark,feats.scp" if writing else "scp:feats.scp or ark:feats.ark"

    def invalid(cause: str) -> ConfigError:
        return ConfigError(f"{specifier!r} {cause}. Write it as in {example}.")

    if not is_specifier(specifier):
        raise invalid("does not say whether it is an archive or a script")
    head, _, name = specifier.partition(":")
    options, name = head.replace(",", " ").split(), name.strip()
    kinds = [option for option in options if option in ("ark", "scp")]
    if unknown := set(options) - {*kinds} - (_WRITE_OPTIONS if writing else _READ_OPTIONS):
        raise invalid(f"has the unknown option {min(unknown)!r}")
    if writing and kinds == ["ark", "scp"]:
        archive, _, script = name.partition(",")
        if not script or archive in ("", "-") or archive.startswith("|"):
            raise invalid("needs two names, of which the first is a file")
        if os.path.realpath(archive) == os.path.realpath(script):
            raise invalid("names one file twice")
        names: tuple[str | None, str | None] = archive, script
    elif len(kinds) == 1:
        names = (name, None) if kinds == ["ark"] else (None, name)
    elif writing:
        raise invalid("must have ark before scp")
    else:
        raise invalid("must have just one of ark and scp")

    def is_on(on: str, off: str) -> bool:
        return [off, *(option for option in options if option in (on, off))][-1] == on

    return Specifier(*names, is_on("t", "b"), is_on("f", "nf"), is_on("p", "np"))
