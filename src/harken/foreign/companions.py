"""The files beside a WeNet or PaddleSpeech checkpoint: its settings, tokens and statistics."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from harken import files
from harken.errors import DataError
from harken.kaldi import read_object
from harken.text import Tokenizer
from harken.text.tokenizer import BLANK, END, SPACE, UNKNOWN, Units

Cmvn = tuple[np.ndarray, np.ndarray]  # the mean and the inverse standard deviation
_MIN_VARIANCE = 1e-20


def find(folders: Sequence[Path], configured: object, *patterns: str) -> Path | None:
    """Find a configured path by its file name, since released paths are stale, or else by glob."""
    path = PurePosixPath(str(configured or "").replace("\\", "/"))
    names = [path.name, str(path)] if configured else []
    for name in names:
        for folder in folders:
            if (folder / name).is_file():
                return folder / name
    for pattern in patterns:
        if len(matches := [file for file in folders[0].glob(pattern) if file.is_file()]) == 1:
            return matches[0]
    return None


def require(folders: Sequence[Path], what: str, configured: object, *patterns: str) -> Path:
    if not (path := find(folders, configured, *patterns)):
        name = PurePosixPath(str(configured or patterns[0])).name
        raise DataError(f"{folders[0]} lacks {name}, {what}. Copy it there.")
    return path


def make_tokenizer(
    tokens: Sequence[str], end_id: int, units: Units, pieces: Path | None, where: object
) -> Tokenizer:
    names = {"<UNK>": UNKNOWN, END: "<eos>"} | ({"▁": SPACE} if units == "characters" else {})
    renamed = [names.get(token, token) for token in tokens]
    if not 0 < end_id < len(renamed) or BLANK in renamed[1:]:
        raise DataError(f"{where}: the blank must be the first token, and the end another one.")
    renamed[0], renamed[end_id] = BLANK, END
    try:
        return Tokenizer(units, renamed, (pieces.read_bytes() or b"empty") if pieces else None)
    except RuntimeError:
        raise DataError(f"{pieces} is no SentencePiece model. Copy it again.") from None


def read_statistics(source: Path | Mapping[str, Any], bins: int, where: object) -> Cmvn:
    """Read CMVN statistics, stored as JSON or as Kaldi's matrix."""
    if isinstance(source, Path):
        where = source
        with files.open_binary(source) as stream:
            is_json = b"{" in stream.read(16)
    try:
        if isinstance(source, Path) and not is_json:
            matrix = read_object(source, "matrix").astype(float)
            sums, count = matrix[:, :-1], matrix[0, -1]
        else:
            stored = json.loads(files.read_text(source)) if isinstance(source, Path) else source
            sums = np.array([stored["mean_stat"], stored["var_stat"]], float)
            count = float(stored["frame_num"])
        if sums.shape != (2, bins) or not (count > 0 and np.isfinite(sums).all()):
            raise ValueError
    except (ValueError, KeyError, TypeError, IndexError):
        raise DataError(
            f"{where}: expected mean_stat, var_stat and frame_num for {bins} bins. Use the files "
            "of one model together."
        ) from None
    mean, square = sums / count
    return mean, (square - mean**2).clip(min=_MIN_VARIANCE) ** -0.5


def inner_normalisation(
    weights: dict[str, Any], path: Path, bins: int, folders: Sequence[Path], configured: object
) -> list[Cmvn]:
    """Pop the global CMVN from the weights, or else read it from the `configured` file."""
    names = [f"encoder.global_cmvn.{name}" for name in ("mean", "istd")]
    if not any(name in weights for name in names):
        source = configured and require(
            folders, "the features' statistics", configured, "global_cmvn"
        )
        return [read_statistics(source, bins, path)] if isinstance(source, Path) else []
    for name in names:
        if name not in weights or list(weights[name].shape) != [bins]:
            raise DataError(
                f"{path} lacks {name} for {bins} bins. Use the files of one model together."
            )
    mean, scale = (weights.pop(name).double().numpy() for name in names)
    return [(mean, scale)]


def normalisation_weights(steps: Sequence[Cmvn], bins: int) -> dict[str, np.ndarray]:
    """Compose successive normalisations into the weights of an encoder's single one."""
    mean, scale = np.zeros(bins), np.ones(bins)
    for step_mean, step_scale in steps:
        mean, scale = mean + step_mean / scale, scale * step_scale
    return {"encoder.normalisation.mean": mean, "encoder.normalisation.inverse_deviation": scale}
