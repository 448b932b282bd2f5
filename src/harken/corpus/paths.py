"""Finding the recordings that a list names."""

import os
from collections.abc import Sequence
from pathlib import Path


def locate(name: str, folders: Sequence[Path]) -> Path:
    """`name` in the first of `folders` that has it; in the first of all, if none has."""
    # A list written on Windows has backslashes, which elsewhere are letters of a name.
    for spelling in dict.fromkeys([name, name.replace("\\", "/")]):
        for folder in folders:
            path = folder / os.path.expanduser(spelling)  # noqa: PTH111 (never raises)
            if os.path.exists(path):  # noqa: PTH110 (never raises)
                return path
    return folders[0] / name
