"""Matching a long transcript to what was heard, where each may lack passages of the other.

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

_FEW_WORDS = 20
_MOST_REPEATS = 16  # a commoner phrase says little about where it is, and costs much


class Stretch(NamedTuple):
    """Places on both sides: of one word that they share, or of all between two such words."""

    written: range
    heard: range
    is_equal: bool


def anchors(
    written: Sequence[Hashable], heard: Sequence[Hashable], size: int
) -> list[tuple[int, int]]:
    """The starts of the longest chain of phrases of `size` items that both have in one order."""
    places = defaultdict(list)
    for at in range(len(heard) - size + 1):
        places[tuple(heard[at : at + size])].append(at)
    ends: list[int] = []  # for each length of chain, the earliest place in `heard` where one ends
    chains: list[tuple] = []
    for at in range(len(written) - size + 1):
        own = places.get(tuple(written[at : at + size]), [])
        for other in reversed(own) if len(own) <= _MOST_REPEATS else ():
            length = bisect.bisect_left(ends, other)
            if ends[length : length + 1] != [other]:
                ends[length : length + 1] = [other]
                chains[length : length + 1] = [(at, other, chains[length - 1] if length else ())]
    found, chain = [], chains[-1] if chains else ()
    while chain:
        found.append(chain[:2])
        chain = chain[2]
    return found[::-1]


def match(written: Sequence[str], heard: Sequence[str]) -> Iterator[Stretch]:
    """All of both, in order. No word may be empty."""
    first = other_first = 0
    for at, other in (*_equal_words(written, heard), (len(written), len(heard))):
        if (at, other) != (first, other_first):
            yield Stretch(range(first, at), range(other_first, other), False)
        if at < len(written):
            yield Stretch(range(at, at + 1), range(other, other + 1), True)
        first, other_first = at + 1, other + 1


def _equal_words(written: Sequence[str], heard: Sequence[str]) -> Iterator[tuple[int, int]]:
    points = [(0, 0), *anchors(written, heard, 3), (len(written), len(heard))]
    for (at, other), (end, other_end) in itertools.pairwise(points):
        # Both begin with an anchor's words, which no other pairing may take from each other.
        while at < end and other < other_end and written[at] == heard[other]:
            yield at, other
            at, other = at + 1, other + 1
        one, two = written[at:end], heard[other:other_end]
        if max(len(one), len(two)) <= _FEW_WORDS:  # edits would give up a word to save two gaps
            for block in LCSseq.opcodes(one, two).as_matching_blocks():
                yield from ((at + block.a + n, other + block.b + n) for n in range(block.size))
            continue
        for word, other_word in align(one, two):
            if word == other_word:
                yield at, other
            at, other = at + bool(word), other + bool(other_word)
