"""Composing a lexicon with a grammar as the search goes (Allauzen, Riley and Schalkwyk, 2009).

A composed state is a state of each, at one of three stages:

- After a word it is free, and the grammar may back off.
- In the next word it is committed to the grammar's state, and has been charged in advance for the
  words that it can still become. That `prepaid` cost is given back on the next arc, so whole paths
  keep their costs. A state that can become no word is never made.
- Once only one word is left, the grammar takes that at once, so that paths with other histories
  merge sooner. The state then awaits the lexicon's label, which is its stage.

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
UNEXPANDED = -2  # as a place; its last bit is set if the state may have epsilons

_LEAST_MASS = 1e-12  # a difference of running sums is noise below this
_at = np.uint64  # an unsigned index is not tested for counting from the end


class Lexicon(NamedTuple):
    """As in a `DecodingGraph`."""

    cells: ndarray
    costs: ndarray  # the cells as floats
    places: ndarray  # its `index`
    gap: int
    final_costs: ndarray
    inputs: ndarray


class Expansion(NamedTuple):
    """The part of the graph that has been made.

    Attributes:
        parts: (states, 5) int32: the lexicon's state, the grammar's and the stage; and if it is
            committed, the range of the grammar's arcs that can still be taken.
        places, ends: twice where a state's arcs begin and end in `cells`.
        slots: (a power of two, 4): hashes the first three `parts` to their state, or to -1.
    """

    parts: ndarray
    prepaid: ndarray
    places: ndarray
    ends: ndarray
    slots: ndarray
    cells: ndarray
    costs: ndarray
    sizes: ndarray


class Composer(NamedTuple):
    lexicon: Lexicon
    lookahead: Lookahead
    grammar: Grammar
    made: Expansion


@inline
def _slot_of(slots: ndarray, own: Any, other: Any, stage: Any) -> Any:
    """The slot of this state, or the free one that it would take."""
    mask, key = _at(len(slots) - 1), _at(own) << _at(32) | _at(other + 7 * stage) & _at(2**32 - 1)
    slot = (key * _at(0x9E3779B97F4A7C15) >> _at(32)) & mask
    while slots[slot, 3] >= 0:
        if slots[slot, 0] == own and slots[slot, 1] == other and slots[slot, 2] == stage:
            break
        slot = (slot + _at(1)) & mask
    return slot


@inline
def first_from(labels: ndarray, low: Any, high: Any, label: Any) -> Any:
    """The first place in this range whose label is not smaller."""
    while low < high:
        middle = (low + high) >> 1
        is_before = labels[_at(middle)] < label
        low, high = middle + 1 if is_before else low, high if is_before else middle
    return low


@kernel
def index_states(made: Expansion) -> None:
    """Fill the `slots` anew."""
    parts, slots = made.parts, made.slots
    slots.fill(-1)
    for state in range(made.sizes[STATES]):
        own, other, stage = parts[state, LEXICON], parts[state, GRAMMAR], parts[state, STAGE]
        slot = _slot_of(slots, own, other, stage)
        slots[slot, 0], slots[slot, 1], slots[slot, 2], slots[slot, 3] = own, other, stage, state


@kernel
def expand(composer: Composer, states: ndarray, costs: ndarray, edge: Any, mask: int) -> bool:
    """Make the arcs of those states whose cost is within `edge`, and whose place has `mask`.

    Gives whether there was room.
    """
    cells, arc_costs, index, gap, finals, inputs = composer.lexicon
    range_firsts, ranges, sizes, end_label = composer.lookahead
    _, grammar_finals, firsts, labels, words, word_costs, targets, masses = composer.grammar
    parts, prepaid, places, ends, slots, out, out_costs, counts = composer.made
    for token in range(len(states)):
        state = _at(states[token])
        if places[state] >= 0 or costs[token] > edge or places[state] & mask != mask:
            continue
        own, history, stage = _at(parts[state, LEXICON]), parts[state, GRAMMAR], parts[state, STAGE]
        low, high = np.int64(parts[state, FIRST]), np.int64(parts[state, END])
        start, end = index[own] >> 1, (index[own + _at(1)] >> 1) - gap

        # In the rest of a word, all ways lead to the same words. Backing off can wait till then.
        waits = stage == FREE
        if waits and len(sizes):
            waits = finals[own] == np.inf
            for arc in range(start, end, 4):
                if cells[_at(arc + 1)] or sizes[_at(cells[_at(arc + 3)])] != sizes[own]:
                    waits = False
                    break
        if stage == FREE and not (waits and len(sizes)):
            low, high = firsts[history], firsts[history + 1]

        cell, has_epsilon = counts[CELLS], 0
        # Before the lexicon's arcs comes one that stays in place while the grammar backs off.
        for arc in range(start - 4 * (stage == FREE and not waits), end, 4):
            label, output, cost, target = 0, 0, np.float32(0), np.int64(own)
            if arc >= start:
                label, output = inputs[_at(cells[_at(arc)])], cells[_at(arc + 1)]
                cost, target = arc_costs[_at(arc + 2)], cells[_at(arc + 3)]

            # The grammar takes each of the arcs `first` to `last`, or with -1 stays where it is.
            first, last, later = np.int64(-1), np.int64(0), stage
            ahead, begin, finish = np.float32(0), low, high
            if stage > 0 and output:
                last, later = -np.int64(output != stage), FREE
            elif stage > 0:
                last = np.int64(-1)
                for row in range(range_firsts[_at(target)], range_firsts[_at(target + 1)]):
                    last += ranges[_at(row), 0] <= stage < ranges[_at(row), 1]
            elif output or arc < start:
                first = last = first_from(labels, low, high, output) if output else low
                while last < high and labels[_at(last)] == output:
                    last += 1
                later = FREE
            elif stage == COMMITTED and sizes[_at(target)] == sizes[own]:
                ahead = prepaid[state]
            elif not waits:
                mass, ways, later, finish = 0.0, 0, COMMITTED, low
                for row in range(range_firsts[_at(target)], range_firsts[_at(target + 1)]):
                    least, beyond = ranges[_at(row), 0], ranges[_at(row), 1]
                    after = first_from(labels, finish, high, max(least, 1))
                    begin = begin if ways else after
                    finish = first_from(labels, after, high, beyond)
                    if finish > after:
                        mass += max(masses[_at(finish)] - masses[_at(after)], _LEAST_MASS)
                        ways += finish - after
                    if least <= end_label < beyond and grammar_finals[history] < np.inf:
                        mass += max(math.exp(-max(grammar_finals[history], 0)), _LEAST_MASS)
                        ways += 2
                if ways == 1:
                    first, last, later = begin, begin + 1, labels[_at(begin)]
                elif ways:
                    ahead = np.float32(-math.log(mass))
                else:
                    continue

            for taken in range(first, last):
                if counts[STATES] == len(parts) or cell + 4 > len(out):
                    return False
                other, word, total = history, 0, cost - prepaid[state]
                if taken >= 0:
                    other, word = targets[_at(taken)], words[_at(taken)]
                    total += word_costs[_at(taken)]
                reached = counts[STATES]
                if target == parts[state, LEXICON] and other == history and later == stage:
                    reached = np.int64(state)
                else:
                    slot = _slot_of(slots, target, other, later)
                    if slots[slot, 3] < 0:
                        slots[slot, 0], slots[slot, 1] = target, other
                        slots[slot, 2], slots[slot, 3] = later, reached
                    reached = slots[slot, 3]
                if reached == counts[STATES]:
                    counts[STATES] += 1
                    parts[reached, LEXICON], parts[reached, GRAMMAR] = target, other
                    parts[reached, STAGE], prepaid[reached] = later, ahead
                    parts[reached, FIRST], parts[reached, END] = begin, finish
                    places[reached] = UNEXPANDED | (index[_at(target)] & 1) | (later == FREE)
                    prefetch(cells, index[_at(target)] >> 1)
                out[cell], out[cell + 1], out[cell + 3] = label, word, reached
                out_costs[cell + 2] = total + prepaid[reached]
                cell, has_epsilon = cell + 4, has_epsilon | (label == 0)
        places[state], ends[state], counts[CELLS] = 2 * counts[CELLS] + has_epsilon, 2 * cell, cell
    return True
