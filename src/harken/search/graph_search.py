"""Decoding a batch through a graph: words with their times and confidences, and other readings."""

import itertools
from collections.abc import Mapping

import numpy as np

from harken.errors import ConfigError
from harken.search.alignment import TokenAlignment
from harken.search.graph import PAUSE, WORD_START, DecodingGraph
from harken.search.interfaces import NO_CONTEXT, DecodingContext, Encoded, Hypothesis
from harken.search.options import DecodeOptions

_RESCORED = 50  # readings that are checked for whole hotword phrases
_MOST_LENT = 5


def graph_search(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext = NO_CONTEXT
) -> list[Hypothesis]:
    """The cheapest path, by the scores, `alpha` times the graph's costs, and `beta` a word."""
    from harken.search.graph_decoder import GraphDecoder  # loads Numba

    if not (graph := context.graph):
        raise ConfigError("graph_search needs a graph. Load the model with a language model.")
    # One word's bonus goes into the search. A phrase's is given afterwards, to the best readings of
    # that search and of one in which each of its words is lent a little, so that they get there.
    sure, lent = np.zeros((2, len(graph.words)), np.float32)
    for phrase, bonus in context.phrases.items():
        if len(phrase) == 1:
            sure[phrase[0]] = bonus
        else:
            np.maximum.at(lent, list(phrase), min(bonus / len(phrase), _MOST_LENT))
    searches = [
        (GraphDecoder(graph, options, each), each)
        for each in (sure, sure + lent)[: 1 + int(lent.any())]
    ]
    wanted = max(options.nbest, _RESCORED * any(len(phrase) > 1 for phrase in context.phrases))
    readings = []
    for scores, length in zip(encoded.ctc_log_probs(), encoded.lengths, strict=True):
        found = []
        for decoder, given in searches:
            decoder.reset()
            decoder.advance(scores[:length])
            lattice = decoder.lattice()
            for links, cost in itertools.islice(lattice.paths(), wanted):
                words = lattice.words_of(links)
                owed = (
                    _earned(words, context.phrases) - given[words].sum() if context.phrases else 0
                )
                found.append((Hypothesis(tuple(words), float(owed - cost)), lattice, links))
        found.sort(key=lambda each: (not each[1].is_complete, -each[0].score))
        best, lattice, links = found[0]
        different: dict[tuple[int, ...], Hypothesis] = {}
        for hypothesis, _, _ in found:
            different.setdefault(hypothesis.tokens, hypothesis)
        starts, ends = _spans(graph, lattice.labels[links], lattice.words[links])
        alignment = TokenAlignment(starts, ends, lattice.confidences(best.tokens), best.score)
        ranking = tuple(different.values())[: options.nbest]
        readings.append(
            Hypothesis(best.tokens, best.score, alignment, ranking, lattice.is_complete)
        )
    return readings


def _earned(words: list[int], phrases: Mapping[tuple[int, ...], float]) -> float:
    sizes = set(map(len, phrases))
    starts = ((at, size) for size in sizes for at in range(len(words) - size + 1))
    return sum(phrases.get(tuple(words[at : at + size]), 0) for at, size in starts)


def _spans(
    graph: DecodingGraph, labels: np.ndarray, words: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each word's first frame and the one after its last, from the links of a path."""
    roles = graph.roles[labels[labels != 0]]
    starts, spoken = np.flatnonzero(roles == WORD_START), np.flatnonzero(roles != PAUSE)
    if len(starts) != np.count_nonzero(words):
        # The frames do not tell, and a word's label stands only near its start.
        starts = (np.cumsum(labels != 0) - (labels != 0))[words != 0]
    nexts = np.append(starts, len(roles))[1:]
    ends = np.append(0, spoken + 1)[np.searchsorted(spoken, nexts)].clip(min=starts)
    return starts, ends
