"""The two files of a graph that Kaldi composes as it decodes: `HCLr.fst` and `Gr.fst`."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harken.kaldi import fst
from harken.kaldi.mapped_fst import MappedFile, MappedFst, map_fst, states_in_place
from harken.kaldi.symbols import MAX_SYMBOLS
from harken.text.ngrams import find

_ADD_ON_MARK = struct.pack("<i", 446681434)


class LookaheadFst(NamedTuple):
    """State s may next give the labels in `ranges[firsts[s] : firsts[s + 1]]`.

    Attributes:
        end_label: stands for reaching a final state.
    """

    fst: MappedFst
    firsts: np.ndarray
    ranges: np.ndarray
    end_label: int


def read_lookahead(path: Path) -> LookaheadFst:
    """OpenFst's type `olabel_lookahead`: a const FST, and then each state's ranges."""
    from harken.kaldi.fst_kernel import read_ranges  # loads Numba

    file = MappedFile.open(path)
    file.header(("olabel_lookahead",))
    file.expect(_ADD_ON_MARK, "the mark of an FST with look-ahead")
    mapped = states_in_place(file, file.header(("const",))[0])
    # It has additions: none for input labels, and one that is for output labels.
    file.expect(b"\1\0\1\0", "look-ahead on output labels")
    if file.number("?", "a flag"):
        file.items(file.number("<i8", "a number of labels"), "<i8", "relabelled words")
    end_label, states = file.number("<i4", "a label"), file.number("<i8", "a number of states")
    cells = file.items((len(file.data) - file.offset) // 4, "<i4", "ranges")
    firsts = np.zeros(len(mapped.final_costs) + 1, np.int64)
    ranges = np.empty((len(cells) // 2, 2), np.int32)
    if states != len(mapped.final_costs) or not read_ranges(cells, firsts, ranges):
        file.fail("its look-ahead is cut short or damaged. Copy the file again.")
    return LookaheadFst(mapped, firsts, ranges[: firsts[-1]].copy(), end_label)


def read_words(path: Path) -> list[str] | None:
    """The output symbols that a binary FST holds, by number. One that it leaves out is empty."""
    file = MappedFile.open(path)
    if (table := file.header(("ngram", "vector", "const"))[1]) is None:
        return None
    if not 0 <= table[:, 2].min(initial=0) <= table[:, 2].max(initial=0) < MAX_SYMBOLS:
        file.fail("its words have impossible numbers. Copy the file again.")
    words = [""] * (1 + int(table[:, 2].max(initial=0)))
    for start, end, number in table.tolist():
        words[number] = file.data[start:end].decode(errors="replace")
    return words


def read_grammar(path: Path) -> fst.Fst:
    """Of any type that `map_fst` reads, or of the type `ngram`."""
    file = MappedFile.open(path)
    if not file.data[:13].endswith(b"ngram"):
        return map_fst(path).copied()
    file.header(("ngram",))
    states, count, final_count = (file.number("<i8", "a count") for _ in range(3))
    # The histories are a tree, latest word first. It is written level by level, as a 1 for each
    # child of a node and then a 0; and so are the numbers of their n-grams.
    tree, continues, is_final = (
        np.unpackbits(file.items((size + 63) // 64 * 8, "u1", "bits"), bitorder="little")[:size]
        for size in (2 * states + 1, count + states + 1, states)
    )
    oldest_words, words = (file.items(size, "<i4", "words") for size in (states + 1, count))
    backoffs, finals, costs = (
        file.items(size, "<f4", "costs") for size in (states + 1, final_count, count)
    )
    parents, sources = (
        np.flatnonzero(each) - np.arange(np.count_nonzero(each)) - 1 for each in (tree, continues)
    )
    if not (
        (len(parents), len(sources), is_final.sum()) == (states, count, final_count)
        and states > 1
        and ((parents >= 0) & (parents < np.arange(states)))[1:].all()
        and 0 <= sources.min(initial=0) <= sources.max(initial=0) < states
    ):
        file.fail("its n-grams are damaged. Copy the file again.")
    final_costs = np.full(states, np.inf)
    final_costs[is_final.astype(bool)] = finals
    labels = np.append(np.zeros(states - 1, np.int32), words)
    return fst.Fst.from_arcs(
        1,
        final_costs,
        np.append(np.arange(1, states), sources),
        labels,
        labels,
        np.append(backoffs[1:states], costs),
        np.append(parents[1:], _targets(parents, oldest_words[:states], sources, words)),
    )


def _targets(
    parents: np.ndarray, oldest_words: np.ndarray, sources: np.ndarray, words: np.ndarray
) -> np.ndarray:
    """For each n-gram, the longest history that it ends with."""
    keys, arcs = parents << 32 | oldest_words, np.arange(len(words))
    targets, level_end = np.zeros(len(words), np.int64), 1
    while len(arcs):
        found = find(keys, targets[arcs] << 32 | words)
        arcs = arcs[found >= 0]
        targets[arcs] = found[found >= 0]
        # The next word back is the oldest of the source's ancestor on the next level.
        level_start, level_end = level_end, int(np.searchsorted(parents, level_end))
        arcs = arcs[sources[arcs] >= level_start]
        ancestors = sources[arcs]
        while (is_deeper := ancestors >= level_end).any():
            ancestors[is_deeper] = parents[ancestors[is_deeper]]
        words = oldest_words[ancestors]
    return targets
