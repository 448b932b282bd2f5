"""Kaldi's `.conf` files: an option such as `--num-mel-bins=40` on each line."""

import os
import re
from pathlib import Path
from typing import Any

from harken import files
from harken.errors import ConfigError, warn_once

# These change no result, or only what Kaldi prints.
_IGNORED = {"verbose", "print_args", "debug_mel", "max_warnings"}
# Kaldi takes an empty value only for text, where it means that there is none.
_NAMES_TEXT = re.compile(
    r"(.*[._])?(config|utt2spk|utt2dur|map|dims|phones|stats|matrix|ubm|extractor|table|file)"
)


def read_conf(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The options, with underscores, ready for `harken.features.mfcc(..., **options)`.

    As in Kaldi, `#` starts a comment, a bare option is true, and the later of two holds. Several
    options may share a line. Kaldi follows `--config` only on its command line, not in a file.
    """
    options = read_options(path)
    if named := options.pop("config", None):
        warn_once(f"{path}: as in Kaldi, --config={named} has no effect here. Copy its lines in.")
    return options


def read_options(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Those of a file such as `cmvn_opts`, which Kaldi's scripts put on a command line."""
    options = {}
    for number, line in files.read_lines(Path(path)):
        for word in re.split(r"\s+(?=--)", line.partition("#")[0].strip()):
            if not word:
                continue
            if not (found := re.fullmatch(r"--([\w.-]+)\s*(?:=(.*))?", word)):
                raise ConfigError(
                    f"{path}, line {number}: {word[:80]!r} is not an option. Write --name=value."
                )
            name = found[1].lower().replace("-", "_")
            options[name] = True if found[2] is None else _value(found[2])
            if options[name] == "":
                if not _NAMES_TEXT.fullmatch(name):
                    raise ConfigError(
                        f"{path}, line {number}: {word} has no value. Give one, or remove it."
                    )
                del options[name]
    return {name: value for name, value in options.items() if name not in _IGNORED}


def _value(text: str) -> Any:
    text = re.sub(r"""^(["'])(.*)\1$""", r"\2", text.strip())
    if text.lower() in ("true", "t", "false", "f"):
        return text.lower().startswith("t")
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            pass
    return text


def write_conf(path: Path, options: dict[str, Any], remark: str = "") -> None:
    def shown(value: Any) -> str:
        return f"{value:.9g}" if isinstance(value, float) else str(value).lower()

    lines = (f"--{name.replace('_', '-')}={shown(value)}\n" for name, value in options.items())
    files.write_text(path, (remark and f"# {remark}\n") + "".join(lines))
