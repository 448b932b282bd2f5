"""The checksums of a model folder's weights, which reveal a damaged copy."""

import json
from pathlib import Path

from harken import files
from harken.errors import DataError

FORMAT = 1
FILE = "checksums.json"
# Settings and word lists may be edited, and a graph is too large to read whole at each start.
_WEIGHT_SUFFIXES = ".safetensors", ".onnx", ".mdl", ".ie", ".dubm", ".mat"


def write(folder: Path) -> None:
    names = (name for name in files.files_below(folder) if name.suffix in _WEIGHT_SUFFIXES)
    sums = {name.as_posix(): files.checksum(folder / name) for name in names}
    files.write_text(folder / FILE, json.dumps({"format": FORMAT, "xxh3": sums}, indent=1) + "\n")


def verify(folder: Path) -> None:
    """Raise if a file is missing or differs from its checksum. A folder without any passes."""
    if not (path := folder / FILE).exists():
        return
    try:
        stored = json.loads(files.read_text(path))
        version, expected = stored["format"], dict(stored.get("xxh3", {}))
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{path} is damaged. Copy the folder again.") from None
    files.check_format(path, version, FORMAT)
    for name, checksum in expected.items():
        if not files.is_file(folder / name):
            raise DataError(f"{folder} lacks {name}. Copy the whole folder again.")
        if files.checksum(folder / name) != checksum:
            raise DataError(
                f"{folder / name} is damaged: it differs from its checksum. Copy it again. If you "
                f"changed it on purpose, delete {path}."
            )
