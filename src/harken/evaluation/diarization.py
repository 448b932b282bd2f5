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
    """Read each recording's turns, which have no text."""
    turns: dict[str, list[Turn]] = {}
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
        turns.setdefault(fields[0], []).append(Turn(fields[6], start, start + length, ""))
    return turns


def _covered(spans: Sequence[tuple[float, float]], edges: np.ndarray) -> np.ndarray:
    """Return whether a span covers each interval between two edges."""
    starts, ends = np.sort(np.reshape(spans, (-1, 2)), 0).T
    return np.searchsorted(starts, edges[:-1], "right") > np.searchsorted(ends, edges[:-1], "right")


def _activity(turns: Sequence[Turn], edges: np.ndarray) -> np.ndarray:
    """Return a (speakers, intervals) array that is 1 where the speaker is active."""
    speakers: dict[str, list[tuple[float, float]]] = {}
    for turn in turns:
        speakers.setdefault(turn.speaker, []).append((turn.start, turn.end))
    rows = [_covered(spans, edges) for spans in speakers.values()]
    return np.array(rows, int).reshape(len(rows), max(0, len(edges) - 1))


def errors_of(
    reference: Sequence[Turn], hypothesis: Sequence[Turn], collar: float
) -> dict[str, float]:
    """Return the seconds of `speech` and of each kind of error, under the best speaker mapping."""
    from scipy.optimize import linear_sum_assignment  # slow to load

    boundaries = (time for turn in reference if turn.end > turn.start for time in turn[1:3])
    collars = [(time - collar, time + collar) for time in boundaries]
    edges = np.unique([*collars, *(turn[1:3] for turn in (*reference, *hypothesis))])
    seconds = np.diff(edges) * ~_covered(collars, edges)
    ref, hyp = _activity(reference, edges), _activity(hypothesis, edges)
    overlap = (ref * seconds) @ hyp.T
    correct = overlap[linear_sum_assignment(overlap, maximize=True)].sum()
    excess = hyp.sum(0) - ref.sum(0)
    return {
        "speech": float(ref.sum(0) @ seconds),
        "missed": float(np.maximum(-excess, 0) @ seconds),
        "false_alarm": float(np.maximum(excess, 0) @ seconds),
        "confusion": max(0.0, float(np.minimum(ref.sum(0), hyp.sum(0)) @ seconds - correct)),
    }


def score_turns(
    reference: str | Path, hypothesis: str | Path, collar: float = COLLAR_SECONDS
) -> dict[str, Any]:
    """Compute the diarisation error rate of one RTTM file against a reference one.

    Args:
        collar: the seconds on either side of each reference boundary that are not scored.

    Returns:
        The `der` in percent, its parts in seconds, and the recordings that are `missing`.
    """
    ref, hyp = read_rttm(Path(reference)), read_rttm(Path(hypothesis))
    if unknown := [name for name in hyp if name not in ref]:
        raise DataError(
            f"{hypothesis}: {len(unknown)} of its recordings are not in {reference}, such as "
            f"{unknown[:5]}. Give files of the same recordings, the reference first."
        )
    total = Counter[str]()
    for name, turns in ref.items():
        total.update(errors_of(turns, hyp.get(name, []), collar))
    if not total["speech"]:
        raise DataError(f"{reference} has no speech outside the collars. Check it, and --collar.")
    der = 100 * (total.total() - total["speech"]) / total["speech"]
    missing = [name for name in ref if name not in hyp]
    return {"der": der, **total, "collar": collar, "recordings": len(ref), "missing": missing}
