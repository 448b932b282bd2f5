"""Kaldi's names for tables, such as `ark,t:-` and `ark,scp:feats.ark,feats.scp`."""

import os
from typing import NamedTuple

from harken.errors import ConfigError

# Those about order and prefetching are promises and hints, of which we need none.
_READING = {"b", "t", "o", "no", "p", "np", "s", "ns", "cs", "ncs", "bg"}
_WRITING = {"b", "t", "f", "nf", "p"}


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

    def refusal(cause: str) -> ConfigError:
        return ConfigError(f"{specifier!r} {cause}. Write it as in {example}.")

    if not is_specifier(specifier):
        raise refusal("does not say whether it is an archive or a script")
    head, _, name = specifier.partition(":")
    options, name = head.replace(",", " ").split(), name.strip()
    kinds = [option for option in options if option in ("ark", "scp")]
    if unknown := set(options) - {*kinds} - (_WRITING if writing else _READING):
        raise refusal(f"has the unknown option {min(unknown)!r}")
    if writing and kinds == ["ark", "scp"]:
        archive, _, script = name.partition(",")
        if not script or archive in ("", "-") or archive.startswith("|"):
            raise refusal("needs two names, of which the first is a file")
        if os.path.realpath(archive) == os.path.realpath(script):
            raise refusal("names one file twice")
        names: tuple[str | None, str | None] = archive, script
    elif len(kinds) == 1:
        names = (name, None) if kinds == ["ark"] else (None, name)
    else:
        raise refusal(
            "must have ark before scp" if writing else "must have just one of ark and scp"
        )

    def last(on: str, off: str) -> bool:
        return [off, *(option for option in options if option in (on, off))][-1] == on

    return Specifier(*names, last("t", "b"), last("f", "nf"), last("p", "np"))
