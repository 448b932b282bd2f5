"""Telling voices apart, by the embeddings of short windows of speech."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.cluster import hierarchy

from harken.segment.timeline import Span

WINDOW_SECONDS, _HOP_SECONDS = 1.5, 0.5
_MOST_CLUSTERED = 3000  # windows: the time and memory of clustering grow with their square
_RELIABLE_SECONDS = 0.7  # a shorter window says little about its voice
_SAME_WINDOWS, _SAME_VOICES = 0.38, 0.7  # cosines: a mean between windows, and between centres
_FEWEST_WINDOWS, _LEAST_SHARE = 4, 0.005  # of a speaker
_REFINEMENTS = 5


def windows_of(speech: Span) -> list[Span]:
    """They overlap, and cover it evenly."""
    if (spare := speech.end - speech.start - WINDOW_SECONDS) <= 0:
        return [speech]
    starts = speech.start + np.linspace(0, spare, math.ceil(spare / _HOP_SECONDS) + 1)
    return [Span(start, start + WINDOW_SECONDS) for start in starts.tolist()]


def find_voices(embeddings: np.ndarray, windows: Sequence[Span], count: int | None) -> np.ndarray:
    """(windows, size) to (speakers, size), both of length 1. None finds how many there are."""
    is_reliable = np.array([end - start >= _RELIABLE_SECONDS for start, end in windows])
    points = embeddings[is_reliable] if is_reliable.sum() >= 2 * (count or 1) else embeddings
    points = points[:: math.ceil(len(points) / _MOST_CLUSTERED)]
    if len(points) == 1:
        return points
    tree = hierarchy.linkage(points, "average", "cosine")
    fewest = max(_FEWEST_WINDOWS, _LEAST_SHARE * len(points))
    groups = _groups(hierarchy.fcluster(tree, 1 - _SAME_WINDOWS, "distance"), fewest)
    while count and len(groups) < count:  # cut lower, until there are enough
        cuts = (hierarchy.fcluster(tree, n, "maxclust") for n in range(count, 4 * count))
        found = (_groups(labels, fewest) for labels in cuts)
        groups = next((own for own in found if len(own) >= count), [])
        if not groups and (fewest := fewest // 2) < 1:
            return points[:count]  # they are all the same
    sums = _merged([points[own].sum(0) for own in groups] or [points.sum(0)], count)
    for _ in range(_REFINEMENTS):
        nearest = (points @ _unit(sums).T).argmax(1)
        sums = np.array([points[nearest == at].sum(0) + 1e-6 * own for at, own in enumerate(sums)])
    return _unit(sums)


def _groups(labels: np.ndarray, fewest: float) -> list[np.ndarray]:
    """Smaller ones are mostly noises, and two people speaking at once."""
    found = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return [own for own in found if len(own) >= fewest]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _merged(vectors: list[np.ndarray], count: int | None) -> np.ndarray:
    """A group's centre is far less noisy than its windows, so it shows a voice that was split."""
    sums = np.array(vectors)
    while len(sums) > (count or 1):
        cosines = _unit(sums) @ _unit(sums).T - 2 * np.eye(len(sums))
        if not count and cosines.max() < _SAME_VOICES:
            break
        kept, other = np.unravel_index(cosines.argmax(), cosines.shape)
        sums[kept] += sums[other]
        sums = np.delete(sums, other, 0)
    return sums


def likeliest_speakers(scores: np.ndarray, change_costs: Sequence[float]) -> list[int]:
    """The best path through (words, speakers), with a cost for a change before each later word."""
    totals, sources = scores[0], []
    for own, cost in zip(scores[1:], change_costs, strict=True):
        stays = totals >= totals.max() - cost
        sources.append(np.where(stays, np.arange(len(totals)), totals.argmax()))
        totals = np.where(stays, totals, totals.max() - cost) + own
    path = [int(totals.argmax())]
    for source in reversed(sources):
        path.append(int(source[path[-1]]))
    return path[::-1]
