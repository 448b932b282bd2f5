"""The two files of a graph that Kaldi composes as it decodes: `HCLr.fst` and `Gr.fst`."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harken.kaldi import fst
from harken.kaldi.mapped_fst import MappedFile, MappedFst, map_fst, map_states
from harken.kaldi.symbols import MAX_SYMBOLS
from harken.text.ngrams import find

_ADD_ON_MAGIC = struct.pack("<i", 446681434)


class LookaheadFst(NamedTuple):
    """An FST whose state s can next output the labels in `ranges[firsts[s] : firsts[s + 1]]`.

    Attributes:
        end_label: the label that stands for reaching a final state.
    """

    fst: MappedFst
    firsts: np.ndarray
    ranges: np.ndarray
    end_label: int


def read_lookahead(path: Path) -> LookaheadFst:
    """Read OpenFst's type `olabel_lookahead`: a const FST, then each state's label ranges."""
    from harken.kaldi.fst_kernel import read_ranges  # loads Numba

    file = MappedFile.open(path)
    file.header(("olabel_lookahead",))
    file.expect(_ADD_ON_MAGIC, "the mark of an FST with look-ahead")
    mapped = map_states(file, file.header(("const",)))
    # Flags: add-on data exists, none for the input side, some for the output side; reach_input off.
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
    """Return a binary FST's output symbols by label, with "" for gaps; None if it has none."""
    file = MappedFile.open(path)
    if (table := file.header(("ngram", "vector", "const")).output_symbols) is None:
        return None
    labels = np.concatenate([[0], *(entries[:, 2] for _, entries in table)])
    if not 0 <= labels.min() <= labels.max() < MAX_SYMBOLS:
        file.fail("its words have impossible numbers. Copy the file again.")
    words = [""] * (1 + int(labels.max()))
    for block, entries in table:
        for start, end, label in entries.tolist():
            words[label] = block[start:end].decode(errors="replace")
    return words


def read_grammar(path: Path) -> fst.Fst:
    """Read a grammar of OpenFst's type `ngram`, or of any type that `map_fst` reads."""
    file = MappedFile.open(path)
    if not file.data[:13].endswith(b"ngram"):
        return map_fst(path).to_fst()
    file.header(("ngram",))
    states, count, final_count = (file.number("<i8", "a count") for _ in range(3))
    # The histories form a tree, latest word first. It is stored level by level, as a 1 for each
    # child of a node and then a 0 (LOUDS). Each history's number of n-grams is stored likewise.
    tree, futures, is_final = (
        np.unpackbits(file.items((size + 63) // 64 * 8, "u1", "bits"), bitorder="little")[:size]
        for size in (2 * states + 1, count + states + 1, states)
    )
    oldest_words, words = (file.items(size, "<i4", "words") for size in (states + 1, count))
    backoffs, finals, costs = (
        file.items(size, "<f4", "costs") for size in (states + 1, final_count, count)
    )
    parents, sources = (
        np.flatnonzero(bits) - np.arange(np.count_nonzero(bits)) - 1 for bits in (tree, futures)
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
        np.append(parents[1:], _next_states(parents, oldest_words[:states], sources, words)),
    )


def _next_states(
    parents: np.ndarray, oldest_words: np.ndarray, sources: np.ndarray, words: np.ndarray
) -> np.ndarray:
    """Return each n-gram's next state, which is the longest history that is a suffix of it."""
    keys, arcs = parents << 32 | oldest_words, np.arange(len(words))
    targets, level_end = np.zeros(len(words), np.int64), 1
    while len(arcs):
        children = find(keys, targets[arcs] << 32 | words)
        arcs = arcs[children >= 0]
        targets[arcs] = children[children >= 0]
        # The next word back is the oldest of the source's ancestor on the next level.
        level_start, level_end = level_end, int(np.searchsorted(parents, level_end))
        arcs = arcs[sources[arcs] >= level_start]
        ancestors = sources[arcs]
        while (is_deeper := ancestors >= level_end).any():
            ancestors[is_deeper] = parents[ancestors[is_deeper]]
        words = oldest_words[ancestors]
    return targets
