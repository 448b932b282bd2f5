"""On-the-fly composition of a lexicon and a grammar (Allauzen, Riley and Schalkwyk, 2009).

A composed state is a tuple of a lexicon state, a grammar state and one of three stages:

- `FREE`: a word has just ended, and the grammar may back off.
- `COMMITTED`: inside the next word, the grammar may not back off. The state carries the look-ahead
  cost of the words that it can still become. That `pushed` cost is subtracted on the next arc, so
  whole paths keep their costs. A state that can become no word is never made.
- A positive label: only one word was left, and the grammar has taken it early, so that paths with
  other histories merge sooner. The state waits for the lexicon to output that label.

`Composition` builds the arguments.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from harken.search.grammar import Grammar, Lookahead
from harken.simd import inline, kernel, prefetch

LEXICON, GRAMMAR, STAGE, FIRST, END = range(5)
FREE, COMMITTED = 0, -1
STATES, CELLS = range(2)
UNEXPANDED = -2  # in `starts`; the lowest bit is set if the state may have epsilons

_MIN_MASS = 1e-12  # a difference of running sums is noise below this
_u64 = np.uint64  # Numba skips its test for negative indices if they are unsigned


class Lexicon(NamedTuple):
    """The lexicon's arrays, which `DecodingGraph` and `MappedFst` describe."""

    cells: ndarray
    costs: ndarray  # `cells` viewed as floats
    starts: ndarray  # `DecodingGraph.index`
    gap: int
    final_costs: ndarray
    inputs: ndarray


class Expansion(NamedTuple):
    """The part of the composed graph that has been expanded.

    Attributes:
        tuples: (states, 5) int32: the lexicon state, the grammar state and the stage; and for a
            committed state, the range of the grammar's arcs that can still be taken.
        starts, ends: twice the offsets in `cells` at which a state's arcs begin and end.
        slots: (a power of two, 4) hash table: the first three of a tuple, then its state or -1.
    """

    tuples: ndarray
    pushed: ndarray
    starts: ndarray
    ends: ndarray
    slots: ndarray
    cells: ndarray
    costs: ndarray
    sizes: ndarray


class Composer(NamedTuple):
    lexicon: Lexicon
    lookahead: Lookahead
    grammar: Grammar
    expansion: Expansion


@inline
def _slot_of(slots: ndarray, lex: Any, lm: Any, stage: Any) -> Any:
    """The slot of this state, or the free one that it would take."""
    mask, key = _u64(len(slots) - 1), _u64(lex) << _u64(32) | _u64(lm + 7 * stage) & _u64(2**32 - 1)
    slot = (key * _u64(0x9E3779B97F4A7C15) >> _u64(32)) & mask
    while slots[slot, 3] >= 0:
        if slots[slot, 0] == lex and slots[slot, 1] == lm and slots[slot, 2] == stage:
            break
        slot = (slot + _u64(1)) & mask
    return slot


@inline
def lower_bound(labels: ndarray, low: Any, high: Any, label: Any) -> Any:
    """The first index in [low, high) whose label is `label` or more; `high` if there is none."""
    while low < high:
        middle = (low + high) >> 1
        is_before = labels[_u64(middle)] < label
        low, high = middle + 1 if is_before else low, high if is_before else middle
    return low


@kernel
def index_states(expansion: Expansion) -> None:
    """Rebuild the hash table."""
    tuples, slots = expansion.tuples, expansion.slots
    slots.fill(-1)
    for state in range(expansion.sizes[STATES]):
        lex, lm, stage = tuples[state, LEXICON], tuples[state, GRAMMAR], tuples[state, STAGE]
        slot = _slot_of(slots, lex, lm, stage)
        slots[slot, 0], slots[slot, 1], slots[slot, 2], slots[slot, 3] = lex, lm, stage, state


@kernel
def expand(composer: Composer, states: ndarray, costs: ndarray, cutoff: Any, mask: int) -> bool:
    """Make the arcs of the states that cost at most `cutoff` and have `mask` set in `starts`.

    Returns false if the arrays are full.
    """
    cells, arc_costs, index, gap, finals, inputs = composer.lexicon
    range_firsts, ranges, sizes, end_label = composer.lookahead
    _, grammar_finals, firsts, labels, words, word_costs, targets, masses = composer.grammar
    tuples, pushed, starts, ends, slots, out, out_costs, counts = composer.expansion
    for token in range(len(states)):
        state = _u64(states[token])
        if starts[state] >= 0 or costs[token] > cutoff or starts[state] & mask != mask:
            continue
        lex = _u64(tuples[state, LEXICON])
        history, stage = tuples[state, GRAMMAR], tuples[state, STAGE]
        low, high = np.int64(tuples[state, FIRST]), np.int64(tuples[state, END])
        start, end = index[lex] >> 1, (index[lex + _u64(1)] >> 1) - gap

        # While all arcs lead to the same set of words, backing off is deferred.
        defer = stage == FREE
        if defer and len(sizes):
            defer = finals[lex] == np.inf
            for arc in range(start, end, 4):
                if cells[_u64(arc + 1)] or sizes[_u64(cells[_u64(arc + 3)])] != sizes[lex]:
                    defer = False
                    break
        if stage == FREE and not (defer and len(sizes)):
            low, high = firsts[history], firsts[history + 1]

        cell, has_epsilon = counts[CELLS], 0
        # An implicit self-loop, on which the grammar backs off, precedes the lexicon's arcs.
        for arc in range(start - 4 * (stage == FREE and not defer), end, 4):
            label, output, cost, target = 0, 0, np.float32(0), np.int64(lex)
            if arc >= start:
                label, output = inputs[_u64(cells[_u64(arc)])], cells[_u64(arc + 1)]
                cost, target = arc_costs[_u64(arc + 2)], cells[_u64(arc + 3)]

            # The grammar takes each arc in [first, last). The arc -1 means that it does not move.
            first, last, next_stage = np.int64(-1), np.int64(0), stage
            push, begin, stop = np.float32(0), low, high
            if stage > 0 and output:
                last, next_stage = -np.int64(output != stage), FREE
            elif stage > 0:
                last = np.int64(-1)
                for row in range(range_firsts[_u64(target)], range_firsts[_u64(target + 1)]):
                    last += ranges[_u64(row), 0] <= stage < ranges[_u64(row), 1]
            elif output or arc < start:
                first = last = lower_bound(labels, low, high, output) if output else low
                while last < high and labels[_u64(last)] == output:
                    last += 1
                next_stage = FREE
            elif stage == COMMITTED and sizes[_u64(target)] == sizes[lex]:
                push = pushed[state]
            elif not defer:
                mass, options, next_stage, stop = 0.0, 0, COMMITTED, low
                for row in range(range_firsts[_u64(target)], range_firsts[_u64(target + 1)]):
                    lowest, beyond = ranges[_u64(row), 0], ranges[_u64(row), 1]
                    after = lower_bound(labels, stop, high, max(lowest, 1))
                    begin = begin if options else after
                    stop = lower_bound(labels, after, high, beyond)
                    if stop > after:
                        mass += max(masses[_u64(stop)] - masses[_u64(after)], _MIN_MASS)
                        options += stop - after
                    if lowest <= end_label < beyond and grammar_finals[history] < np.inf:
                        mass += max(math.exp(-max(grammar_finals[history], 0)), _MIN_MASS)
                        options += 2
                if options == 1:
                    first, last, next_stage = begin, begin + 1, labels[_u64(begin)]
                elif options:
                    push = np.float32(-math.log(mass))
                else:
                    continue

            for taken in range(first, last):
                if counts[STATES] == len(tuples) or cell + 4 > len(out):
                    return False
                lm, word, total = history, 0, cost - pushed[state]
                if taken >= 0:
                    lm, word = targets[_u64(taken)], words[_u64(taken)]
                    total += word_costs[_u64(taken)]
                reached = counts[STATES]
                if target == tuples[state, LEXICON] and lm == history and next_stage == stage:
                    reached = np.int64(state)
                else:
                    slot = _slot_of(slots, target, lm, next_stage)
                    if slots[slot, 3] < 0:
                        slots[slot, 0], slots[slot, 1] = target, lm
                        slots[slot, 2], slots[slot, 3] = next_stage, reached
                    reached = slots[slot, 3]
                if reached == counts[STATES]:
                    counts[STATES] += 1
                    tuples[reached, LEXICON], tuples[reached, GRAMMAR] = target, lm
                    tuples[reached, STAGE], pushed[reached] = next_stage, push
                    tuples[reached, FIRST], tuples[reached, END] = begin, stop
                    starts[reached] = UNEXPANDED | (index[_u64(target)] & 1) | (next_stage == FREE)
                    prefetch(cells, index[_u64(target)] >> 1)
                out[cell], out[cell + 1], out[cell + 3] = label, word, reached
                out_costs[cell + 2] = total + pushed[reached]
                cell, has_epsilon = cell + 4, has_epsilon | (label == 0)
        starts[state], ends[state], counts[CELLS] = 2 * counts[CELLS] + has_epsilon, 2 * cell, cell
    return True
