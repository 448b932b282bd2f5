"""The diarisation error rate (DER) of one RTTM file against another."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harken import files
from harken.errors import DataError
from harken.recognizer import Turn

COLLAR_SECONDS = 0.25
_OTHER_KINDS = "SEGMENT NOSCORE NO_RT_METADATA LEXEME NON-LEX NON-SPEECH FILLER EDIT IP SU CB A/P"
_OTHER_KINDS += " SPKR-INFO"


def is_rttm(path: Path) -> bool:
    return ".rttm" in map(str.lower, path.suffixes)


def read_rttm(path: Path) -> dict[str, list[Turn]]:
    """Each recording's turns, which have no text."""
    found: dict[str, list[Turn]] = {}
    for number, kind, rest in files.read_keyed_lines(path):
        if kind.startswith((";", "#")) or kind.upper() in _OTHER_KINDS.split():
            continue
        fields = rest.split()
        try:
            start, length = map(float, fields[2:4])
        except ValueError:
            start = length = math.nan
        is_turn = kind.upper() == "SPEAKER" and 7 <= len(fields) <= 9
        if not (is_turn and 0 <= start < math.inf and 0 <= length < math.inf):
            raise DataError(
                f"{path}, line {number}: this is no turn of an RTTM file. Write `SPEAKER "
                "recording 1 start length <NA> <NA> name <NA> <NA>`, with spaces between the "
                "fields and none in them, and with times in seconds such as 1.5."
            )
        found.setdefault(fields[0], []).append(Turn(fields[6], start, start + length, ""))
    return found


def _covered(spans: Sequence[tuple[float, float]], edges: np.ndarray) -> np.ndarray:
    """For each interval between two edges, whether a span covers it."""
    starts, ends = np.sort(np.reshape(spans, (-1, 2)), 0).T
    return np.searchsorted(starts, edges[:-1], "right") > np.searchsorted(ends, edges[:-1], "right")


def _activity(turns: Sequence[Turn], edges: np.ndarray) -> np.ndarray:
    """(speakers, intervals)."""
    speakers: dict[str, list[tuple[float, float]]] = {}
    for turn in turns:
        speakers.setdefault(turn.speaker, []).append((turn.start, turn.end))
    rows = [_covered(own, edges) for own in speakers.values()]
    return np.array(rows, int).reshape(len(rows), max(0, len(edges) - 1))


def errors_of(reference: Sequence[Turn], found: Sequence[Turn], collar: float) -> dict[str, float]:
    """Seconds of `speech`, and of each kind of error, with the speakers matched at best."""
    from scipy.optimize import linear_sum_assignment  # slow to load

    boundaries = (time for turn in reference if turn.end > turn.start for time in turn[1:3])
    collars = [(time - collar, time + collar) for time in boundaries]
    edges = np.unique([*collars, *(turn[1:3] for turn in (*reference, *found))])
    seconds = np.diff(edges) * ~_covered(collars, edges)
    true, heard = _activity(reference, edges), _activity(found, edges)
    shared = (true * seconds) @ heard.T
    right = shared[linear_sum_assignment(shared, maximize=True)].sum()
    excess = heard.sum(0) - true.sum(0)
    return {
        "speech": float(true.sum(0) @ seconds),
        "missed": float(np.maximum(-excess, 0) @ seconds),
        "false_alarm": float(np.maximum(excess, 0) @ seconds),
        "confusion": max(0.0, float(np.minimum(true.sum(0), heard.sum(0)) @ seconds - right)),
    }


def score_turns(
    reference: str | Path, hypothesis: str | Path, collar: float = COLLAR_SECONDS
) -> dict[str, Any]:
    """The `der` in percent, its parts in seconds, and the recordings that are `missing`.

    Args:
        collar: the seconds on either side of each of the reference's boundaries that do not count.
    """
    true, heard = read_rttm(Path(reference)), read_rttm(Path(hypothesis))
    if strangers := [name for name in heard if name not in true]:
        raise DataError(
            f"{hypothesis}: {len(strangers)} of its recordings are not in {reference}, such as "
            f"{strangers[:5]}. Give files of the same recordings, the reference first."
        )
    total = Counter[str]()
    for name, turns in true.items():
        total.update(errors_of(turns, heard.get(name, []), collar))
    if not total["speech"]:
        raise DataError(f"{reference} has no speech outside the collars. Check it, and --collar.")
    der = 100 * (total.total() - total["speech"]) / total["speech"]
    missing = [name for name in true if name not in heard]
    return {"der": der, **total, "collar": collar, "recordings": len(true), "missing": missing}
