"""Matching a long reference to a hypothesis, where each may lack passages of the other.

The fewest edits alone would rather pair two unrelated passages than skip both. So short phrases
that both sides have are anchors, and only what lies between those is aligned by edits.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from harken.text.scoring import align

_MAX_LCS_WORDS = 20
_MAX_REPEATS = 16  # a more frequent phrase is a poor anchor, and slow to match


class Stretch(NamedTuple):
    """Word indices on both sides: one matching word, or everything between two matches."""

    reference: range
    hypothesis: range
    is_equal: bool


def anchors(ref: Sequence[Hashable], hyp: Sequence[Hashable], size: int) -> list[tuple[int, int]]:
    """Find the starts of the longest chain of `size`-item phrases that both have in one order."""
    starts = defaultdict(list)
    for j in range(len(hyp) - size + 1):
        starts[tuple(hyp[j : j + size])].append(j)
    ends: list[int] = []  # for each length of chain, the earliest index in `hyp` where one ends
    chains: list[tuple] = []
    for i in range(len(ref) - size + 1):
        candidates = starts.get(tuple(ref[i : i + size]), [])
        for j in reversed(candidates) if len(candidates) <= _MAX_REPEATS else ():
            length = bisect.bisect_left(ends, j)
            if ends[length : length + 1] != [j]:
                ends[length : length + 1] = [j]
                chains[length : length + 1] = [(i, j, chains[length - 1] if length else ())]
    pairs, chain = [], chains[-1] if chains else ()
    while chain:
        pairs.append(chain[:2])
        chain = chain[2]
    return pairs[::-1]


def match(ref: Sequence[str], hyp: Sequence[str]) -> Iterator[Stretch]:
    """Yield stretches that cover both sides in order. No word may be empty."""
    ref_start = hyp_start = 0
    for i, j in (*_equal_words(ref, hyp), (len(ref), len(hyp))):
        if (i, j) != (ref_start, hyp_start):
            yield Stretch(range(ref_start, i), range(hyp_start, j), False)
        if i < len(ref):
            yield Stretch(range(i, i + 1), range(j, j + 1), True)
        ref_start, hyp_start = i + 1, j + 1


def _equal_words(ref: Sequence[str], hyp: Sequence[str]) -> Iterator[tuple[int, int]]:
    points = [(0, 0), *anchors(ref, hyp, 3), (len(ref), len(hyp))]
    for (i, j), (ref_end, hyp_end) in itertools.pairwise(points):
        # Pair the anchor's own words first, so that the alignment below cannot separate them.
        while i < ref_end and j < hyp_end and ref[i] == hyp[j]:
            yield i, j
            i, j = i + 1, j + 1
        sides = ref[i:ref_end], hyp[j:hyp_end]
        if max(map(len, sides)) <= _MAX_LCS_WORDS:  # edit distance would trade a match for two gaps
            for block in LCSseq.opcodes(*sides).as_matching_blocks():
                yield from ((i + block.a + n, j + block.b + n) for n in range(block.size))
            continue
        for ref_word, hyp_word in align(*sides):
            if ref_word == hyp_word:
                yield i, j
            i, j = i + bool(ref_word), j + bool(hyp_word)
