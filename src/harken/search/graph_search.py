"""Decoding a batch through a graph: words with their times and confidences, and n-best lists."""

import itertools
from collections.abc import Mapping

import numpy as np
from more_itertools import sliding_window, unique_everseen

from harken.errors import ConfigError
from harken.search.alignment import TokenAlignment
from harken.search.graph import PAUSE, WORD_START, DecodingGraph
from harken.search.interfaces import NO_CONTEXT, DecodingContext, Encoded, Hypothesis
from harken.search.options import DecodeOptions

_PHRASE_NBEST = 50  # this many paths are checked for whole hotword phrases
_MAX_LOOKAHEAD_BONUS = 5


def graph_search(
    encoded: Encoded, options: DecodeOptions, context: DecodingContext = NO_CONTEXT
) -> list[Hypothesis]:
    """The best path by the acoustic scores, `alpha` times the graph's costs, and `beta` a word."""
    from harken.search.graph_decoder import GraphDecoder  # loads Numba

    if not (graph := context.graph):
        raise ConfigError("graph_search needs a graph. Load the model with a language model.")
    # A one-word hotword's bonus applies in the search, and a phrase's when the n-best list is
    # rescored. A second search gives a phrase's words a look-ahead bonus to get them into the list.
    bonuses, lookahead = np.zeros((2, len(graph.words)), np.float32)
    for phrase, bonus in context.phrases.items():
        if len(phrase) == 1:
            bonuses[phrase[0]] = bonus
        else:
            np.maximum.at(lookahead, list(phrase), min(bonus / len(phrase), _MAX_LOOKAHEAD_BONUS))
    passes = [bonuses, bonuses + lookahead] if lookahead.any() else [bonuses]
    decoders = [GraphDecoder(graph, options, applied) for applied in passes]
    has_phrases = any(len(phrase) > 1 for phrase in context.phrases)
    num_paths = max(options.nbest, _PHRASE_NBEST) if has_phrases else options.nbest
    results = []
    for scores, length in zip(encoded.ctc_log_probs(), encoded.lengths, strict=True):
        paths = []
        for decoder, applied in zip(decoders, passes, strict=True):
            decoder.reset()
            decoder.advance(scores[:length])
            lattice = decoder.lattice()
            for links, cost in itertools.islice(lattice.paths(), num_paths):
                words = lattice.words_of(links)
                if context.phrases:
                    cost -= _total_bonus(words, context.phrases) - applied[words].sum()
                paths.append((Hypothesis(tuple(words), -float(cost)), lattice, links))
        paths.sort(key=lambda path: (not path[1].is_complete, -path[0].score))
        best, lattice, links = paths[0]
        distinct = unique_everseen((path[0] for path in paths), lambda each: each.tokens)
        nbest = tuple(distinct)[: options.nbest]
        starts, ends = _spans(graph, lattice.labels[links], lattice.words[links])
        alignment = TokenAlignment(starts, ends, lattice.confidences(best.tokens), best.score)
        results.append(Hypothesis(best.tokens, best.score, alignment, nbest, lattice.is_complete))
    return results


def _total_bonus(words: list[int], phrases: Mapping[tuple[int, ...], float]) -> float:
    ngrams = (ngram for size in set(map(len, phrases)) for ngram in sliding_window(words, size))
    return sum(phrases.get(ngram, 0) for ngram in ngrams)


def _spans(
    graph: DecodingGraph, labels: np.ndarray, words: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each word's first frame and the one after its last, from the links of a path."""
    roles = graph.roles[labels[labels != 0]]
    starts, spoken = np.flatnonzero(roles == WORD_START), np.flatnonzero(roles != PAUSE)
    if len(starts) != np.count_nonzero(words):
        # The roles do not mark the starts. Use the output labels, which lie only near them.
        starts = (np.cumsum(labels != 0) - (labels != 0))[words != 0]
    next_starts = np.append(starts, len(roles))[1:]
    ends = np.append(0, spoken + 1)[np.searchsorted(spoken, next_starts)].clip(min=starts)
    return starts, ends
