"""Speaker diarisation, by clustering the embeddings of short windows of speech."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.cluster import hierarchy

from harken.segment.timeline import Span

WINDOW_SECONDS, _HOP_SECONDS = 1.5, 0.5
_MAX_CLUSTERED = 3000  # windows: the time and memory of clustering grow with their square
_RELIABLE_SECONDS = 0.7  # a shorter window says little about its speaker
_LINKAGE_COSINE, _MERGE_COSINE = 0.38, 0.7  # for one speaker: between windows, between centroids
_MIN_WINDOWS, _MIN_SHARE = 4, 0.005  # for a cluster to count as a speaker
_KMEANS_STEPS = 5


def windows_of(speech: Span) -> list[Span]:
    """Cover a span of speech evenly with overlapping windows."""
    if (spare := speech.end - speech.start - WINDOW_SECONDS) <= 0:
        return [speech]
    starts = speech.start + np.linspace(0, spare, math.ceil(spare / _HOP_SECONDS) + 1)
    return [Span(start, start + WINDOW_SECONDS) for start in starts.tolist()]


def cluster_speakers(
    embeddings: np.ndarray, windows: Sequence[Span], count: int | None
) -> np.ndarray:
    """Cluster unit (windows, size) into unit (speakers, size) centroids. None estimates `count`."""
    is_reliable = np.array([end - start >= _RELIABLE_SECONDS for start, end in windows])
    points = embeddings[is_reliable] if is_reliable.sum() >= 2 * (count or 1) else embeddings
    points = points[:: math.ceil(len(points) / _MAX_CLUSTERED)]
    if len(points) == 1:
        return points
    tree = hierarchy.linkage(points, "average", "cosine")
    min_size = max(_MIN_WINDOWS, _MIN_SHARE * len(points))
    groups = _large_clusters(hierarchy.fcluster(tree, 1 - _LINKAGE_COSINE, "distance"), min_size)
    while count and len(groups) < count:  # cut lower, until there are enough
        cuts = (hierarchy.fcluster(tree, n, "maxclust") for n in range(count, 4 * count))
        candidates = (_large_clusters(labels, min_size) for labels in cuts)
        groups = next((each for each in candidates if len(each) >= count), [])
        if not groups and (min_size := min_size // 2) < 1:
            return points[:count]  # the windows are all alike
    sums = _merge_clusters([points[group].sum(0) for group in groups] or [points.sum(0)], count)
    for _ in range(_KMEANS_STEPS):
        nearest = (points @ _unit(sums).T).argmax(1)
        sums = np.array([points[nearest == n].sum(0) + 1e-6 * old for n, old in enumerate(sums)])
    return _unit(sums)


def _large_clusters(labels: np.ndarray, min_size: float) -> list[np.ndarray]:
    """List the members of each large cluster. Small ones are mostly noise or overlapped speech."""
    clusters = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return [members for members in clusters if len(members) >= min_size]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def _merge_clusters(vectors: list[np.ndarray], count: int | None) -> np.ndarray:
    """Merge the closest clusters. Centroids, being less noisy than windows, show false splits."""
    sums = np.array(vectors)
    while len(sums) > (count or 1):
        cosines = _unit(sums) @ _unit(sums).T - 2 * np.eye(len(sums))
        if not count and cosines.max() < _MERGE_COSINE:
            break
        kept, other = np.unravel_index(cosines.argmax(), cosines.shape)
        sums[kept] += sums[other]
        sums = np.delete(sums, other, 0)
    return sums


def likeliest_speakers(scores: np.ndarray, change_costs: Sequence[float]) -> list[int]:
    """Find the Viterbi path through (words, speakers), given the cost of a change between words."""
    totals, backpointers = scores[0], []
    for word_scores, cost in zip(scores[1:], change_costs, strict=True):
        stays = totals >= totals.max() - cost
        backpointers.append(np.where(stays, np.arange(len(totals)), totals.argmax()))
        totals = np.where(stays, totals, totals.max() - cost) + word_scores
    path = [int(totals.argmax())]
    for previous in reversed(backpointers):
        path.append(int(previous[path[-1]]))
    return path[::-1]
