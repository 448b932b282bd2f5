"""Decoding a batch through a graph: words with their times and confidences, and other readings."""

import itertools
from collections.abc import Mapping

import numpy as np

from harken.errors import ConfigError
from harken.search.graph import PAUSE, WORD_START, DecodingGraph
from harken.search.interfaces import NO_GUIDE, Encoded, Guide, Hypothesis, Reading
from harken.search.options import DecodeOptions

_RESCORED = 50  # readings that are checked for whole hotword phrases


def graph_search(
    encoded: Encoded, options: DecodeOptions, guide: Guide = NO_GUIDE
) -> list[Reading]:
    """The cheapest path, by the scores, `alpha` times the graph's costs, and `beta` a word."""
    from harken.search.graph_decoder import GraphDecoder  # loads Numba

    if not (graph := guide.graph):
        raise ConfigError("graph_search needs a graph. Load the model with a language model.")
    # The search cannot see a phrase coming, so each of its words is favoured wherever it stands.
    loans = np.zeros(len(graph.words), np.float32)
    for phrase, bonus in guide.phrases.items():
        np.maximum.at(loans, list(phrase), bonus / len(phrase))
    decoder, readings = GraphDecoder(graph, options, loans), []
    for scores, length in zip(encoded.ctc_log_probs(), encoded.lengths, strict=True):
        decoder.reset()
        decoder.advance(scores[:length])
        lattice, found = decoder.lattice(), []
        wanted = max(options.nbest, _RESCORED * bool(guide.phrases))
        for links, cost in itertools.islice(lattice.paths(), wanted):
            words = lattice.words_of(links)
            bonus = _earned(words, guide.phrases) - loans[words].sum() if guide.phrases else 0
            found.append((Hypothesis(tuple(words), float(bonus - cost)), links))
        found.sort(key=lambda pair: -pair[0].score)
        best, links = found[0]
        ranking = [hypothesis for hypothesis, _ in found[: options.nbest]]
        spans = _spans(graph, lattice.labels[links], lattice.words[links])
        confidences = lattice.confidences(best.tokens).tolist()
        readings.append(Reading(ranking, spans, confidences, lattice.is_complete))
    return readings


def _earned(words: list[int], phrases: Mapping[tuple[int, ...], float]) -> float:
    sizes = set(map(len, phrases))
    starts = ((at, size) for size in sizes for at in range(len(words) - size + 1))
    return sum(phrases.get(tuple(words[at : at + size]), 0) for at, size in starts)


def _spans(graph: DecodingGraph, labels: np.ndarray, words: np.ndarray) -> list[tuple[int, int]]:
    """Each word's first frame and the one after its last, from the links of a path."""
    roles = graph.roles[labels[labels != 0]]
    starts, spoken = np.flatnonzero(roles == WORD_START), np.flatnonzero(roles != PAUSE)
    if len(starts) != np.count_nonzero(words):
        # The frames do not tell, and a word's label stands only near its start.
        starts = (np.cumsum(labels != 0) - (labels != 0))[words != 0]
    nexts = np.append(starts, len(roles))[1:]
    ends = np.append(0, spoken + 1)[np.searchsorted(spoken, nexts)].clip(min=starts)
    return list(zip(starts.tolist(), ends.tolist(), strict=True))
