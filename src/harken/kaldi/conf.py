"""Kaldi's `.conf` files: an option such as `--num-mel-bins=40` on each line."""

import os
import re
from pathlib import Path
from typing import Any

from harken import files
from harken.errors import ConfigError, warn_once

# These change no result, or only what Kaldi prints.
_IGNORED = {"verbose", "print_args", "debug_mel", "max_warnings"}
# Kaldi takes an empty value only for options that are strings, where it means "unset".
_STRING_OPTION = re.compile(
    r"(.*[._])?(config|utt2spk|utt2dur|map|dims|phones|stats|matrix|ubm|extractor|table|file)"
)


def read_conf(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a Kaldi `.conf` file as keyword arguments, such as for `harken.features.mfcc`.

    Hyphens become underscores. As in Kaldi, `#` starts a comment, a bare option is true, the later
    of two holds, and `--config` inside a file is not followed. Several options may share a line.
    """
    options = read_options(path)
    if included := options.pop("config", None):
        warn_once(
            f"{path}: as in Kaldi, --config={included} has no effect here. Copy its lines in."
        )
    return options


def read_options(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a file such as `cmvn_opts`, whose options Kaldi's scripts put on a command line."""
    options = {}
    for number, line in files.read_lines(Path(path)):
        for word in re.split(r"\s+(?=--)", line.partition("#")[0].strip()):
            if not word:
                continue
            if not (match := re.fullmatch(r"--([\w.-]+)\s*(?:=(.*))?", word)):
                raise ConfigError(
                    f"{path}, line {number}: {word[:80]!r} is not an option. Write --name=value."
                )
            name = match[1].lower().replace("-", "_")
            options[name] = True if match[2] is None else _parse_value(match[2])
            if options[name] == "":
                if not _STRING_OPTION.fullmatch(name):
                    raise ConfigError(
                        f"{path}, line {number}: {word} has no value. Give one, or remove it."
                    )
                del options[name]
    return {name: value for name, value in options.items() if name not in _IGNORED}


def _parse_value(text: str) -> Any:
    text = re.sub(r"""^(["'])(.*)\1$""", r"\2", text.strip())
    if text.lower() in ("true", "t", "false", "f"):
        return text.lower().startswith("t")
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            pass
    return text


def write_conf(path: Path, options: dict[str, Any], comment: str = "") -> None:
    def formatted(value: Any) -> str:
        return f"{value:.9g}" if isinstance(value, float) else str(value).lower()

    lines = (f"--{name.replace('_', '-')}={formatted(value)}\n" for name, value in options.items())
    files.write_text(path, (comment and f"# {comment}\n") + "".join(lines))
