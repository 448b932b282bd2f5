"""From units to words: a lexicon composed with a language model (Kaldi's LG).

A unit u has the label 2u + 2 at the start of a word, and 2u + 1 elsewhere. A word's label is its
number in the language model plus 1.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from harken.graphs.operations import compose, from_rows
from harken.kaldi.fst import Fst
from harken.search.graph import INSIDE_WORD, WORD_START
from harken.text.ngrams import END, NEVER, START, NgramModel

# For each word, its units and their costs.
Spellings = Mapping[str, Mapping[tuple[int, ...], float]]


class Pause(NamedTuple):
    """A unit that may stand before, between and after words, and the costs with and without it."""

    unit: int
    cost: float = 0
    cost_without: float = 0


def unit_label(unit: int, starts_word: bool) -> int:
    return 2 * unit + 1 + starts_word


def columns_and_roles(units: int) -> tuple[np.ndarray, np.ndarray]:
    """For each label: its unit, and whether it is a `WORD_START` or `INSIDE_WORD`."""
    labels = np.arange(unit_label(units, False))
    return (labels - 1) // 2, np.where(labels % 2, INSIDE_WORD, WORD_START)


def word_graph(model: NgramModel, spellings: Spellings, units: int, pause: Pause | None) -> Fst:
    """Deterministic but for the epsilons by which it backs off or tells homophones apart."""
    first_mark, backoff = unit_label(units, False), len(model.words) + 1
    by_label = {model.ids[word] + 1: spellings[word] for word in spellings}
    lexicon = lexicon_fst(by_label, pause, first_mark, backoff)
    graph = compose(lexicon, grammar_fst(model, backoff), optimise=True)
    graph.arcs["ilabel"][graph.arcs["ilabel"] >= first_mark] = 0
    return graph


def grammar_fst(model: NgramModel, backoff_label: int = 0) -> Fst:
    """A state for each history that some n-gram continues."""
    size, nodes = len(model.words), np.arange(1, len(model.keys))
    histories, words = np.divmod(model.keys[1:], size)
    is_state = np.zeros(len(model.keys), bool)
    is_state[histories] = is_state[1 + model.ids[START]] = True
    # An n-gram that nothing continues backs off at once.
    resting, on_the_way = np.arange(len(model.keys)), np.zeros(len(model.keys))
    while len(moving := np.flatnonzero(~is_state[resting])):
        on_the_way[moving] -= model.backoffs[resting[moving]]
        resting[moving] = model.suffixes[resting[moving]]
    number = np.cumsum(is_state) - 1

    finals, ends = np.full(is_state.sum(), np.inf), words == model.ids[END]
    finals[number[histories[ends]]] = -model.log_probs[1:][ends]
    said = nodes[~ends & (words != model.ids[START]) & (model.log_probs[1:] > NEVER + 1)]
    backing = nodes[is_state[1:]]
    reached, labels = np.append(said, model.suffixes[backing]), words[said - 1] + 1
    return Fst.from_arcs(
        int(number[1 + model.ids[START]]),
        finals,
        number[np.append(histories[said - 1], backing)],
        np.append(labels, np.full(len(backing), backoff_label)),
        np.append(labels, np.zeros(len(backing), int)),
        on_the_way[reached] - np.append(model.log_probs[said], model.backoffs[backing]),
        number[resting[reached]],
    )


def lexicon_fst(
    spellings: Mapping[int, Mapping[tuple[int, ...], float]],
    pause: Pause | None,
    first_mark: int,
    backoff_label: int,
) -> Fst:
    """The marks after the first end the words that sound like another, or like another's start."""
    every = [units for own in spellings.values() for units in own]
    counts, used = Counter(every), Counter[tuple[int, ...]]()
    prefixes = {units[:size] for units in every for size in range(1, len(units))}
    start, between, before_pause, states = 0, 1, 2, 3
    exits = [(pause.cost_without, between), (pause.cost, before_pause)] if pause else [(0, between)]
    rows = [(start, 0, 0, cost, target) for cost, target in exits]
    rows.append((between, first_mark, backoff_label, 0, between))
    if pause:
        rows.append((before_pause, unit_label(pause.unit, False), 0, 0, between))
    for word, own in spellings.items():
        for units, cost in own.items():
            labels = [unit_label(unit, not place) for place, unit in enumerate(units)]
            if counts[units] > 1 or units in prefixes:
                used[units] += 1
                labels.append(first_mark + used[units])
            state, output = between, word
            for label in labels[:-1]:
                rows.append((state, label, output, cost, states))
                state, output, cost, states = states, 0, 0, states + 1
            rows += [(state, labels[-1], output, cost + more, target) for more, target in exits]
    return from_rows(np.where(np.arange(states) == between, 0, np.inf), rows)
