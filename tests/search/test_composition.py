"""Graphs that are composed as the search goes, against OpenFst's composition of their halves."""

import itertools

import kaldifst
import numpy as np
import pytest

from harken.errors import DataError
from harken.graphs import building
from harken.graphs.building import GraphBuilder
from harken.graphs.chain import PhoneModel
from harken.graphs.ctc import CtcSpeller
from harken.graphs.phones import PhoneSpeller
from harken.kaldi import Fst
from harken.kaldi.mapped_fst import map_fst
from harken.search import DecodeOptions, composition
from harken.search.grammar import Grammar
from harken.search.graph import DecodingGraph
from harken.search.graph_decoder import GraphDecoder
from harken.text import estimate_ngrams, make_tokenizer, write_arpa

WIDE = DecodeOptions(beam=1000, lattice_beam=6, max_active=10**6)


def random_graphs(seed, folder):
    """Few phones, so that words share beginnings, and some sound the same."""
    random, phones = np.random.default_rng(seed), ["SIL", "a", "b", "c"]
    strings = ["".join(random.choice(phones[1:], random.integers(1, 4))) for _ in range(14)]
    words = list(dict.fromkeys(strings[:9]))
    lines = [" ".join(random.choice(words, random.integers(1, 5))) for _ in range(12)]
    write_arpa(estimate_ngrams(lines, 1 + seed % 4), folder / "lm.arpa")
    if seed % 3 == 0:
        return GraphBuilder(CtcSpeller(make_tokenizer(lines, "characters")), folder / "lm.arpa")
    lexicon = {
        word: {tuple(each): random.random() for each in random.choice(strings, 2)} for word in words
    }

    model = PhoneModel(
        phones, np.array([[0, 1, 3, 5], [0, 2, 3, 6], [0, 1, 4, 6], [0, 2, 4, 5]]), {}
    )
    return GraphBuilder(PhoneSpeller(model, lexicon), folder / "lm.arpa")


def by_openfst(graph, folder):
    grammar, halves = graph.grammar, []
    sources = np.arange(len(grammar.final_costs)).repeat(np.diff(grammar.firsts))
    second = Fst.from_arcs(grammar.start, grammar.final_costs, sources, *grammar[3:7])
    for fst, order in ((graph.fst.to_fst(), "olabel"), (second, "ilabel")):
        (folder / "half").write_bytes(fst.to_bytes())
        halves.append(kaldifst.StdVectorFst.read(str(folder / "half")))
        kaldifst.arcsort(halves[-1], sort_type=order)
    kaldifst.compose(*halves).write(str(folder / "whole"))
    return DecodingGraph(map_fst(folder / "whole"), graph.columns, graph.roles, graph.words)


def best_paths(decoder, scores):
    decoder.reset()
    decoder.advance(scores)
    lattice = decoder.lattice()
    near = itertools.takewhile(lambda path: path.cost < lattice.cost + 2, lattice.paths())
    return {tuple(lattice.words_of(links)): cost for links, cost in near}


@pytest.mark.parametrize("seed", range(12))
def test_both_ways_to_compose_give_openfsts_paths(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(composition, "_FIRST_STATES", 2)  # so that it grows
    monkeypatch.setattr(composition, "_STATES_TO_KEEP", 100 * (seed % 5))
    whole = random_graphs(seed, tmp_path).graph
    monkeypatch.setattr(building, "_MAX_STATES", 20)
    halves = random_graphs(seed, tmp_path).graph
    assert halves.grammar and not whole.grammar
    decoders = [GraphDecoder(each, WIDE) for each in (by_openfst(halves, tmp_path), whole, halves)]
    for frames in (1, 5, 14):
        scores = np.random.default_rng(frames).normal(0, 3, (frames, whole.width))
        expected, *found = (best_paths(each, scores) for each in decoders)
        assert found == [pytest.approx(expected, abs=1e-3)] * 2


@pytest.mark.parametrize("seed", range(1, 4))
def test_a_sentences_graph_says_only_that(seed, tmp_path):
    graphs = random_graphs(seed, tmp_path)
    words = [*graphs.graph.ids][:3] * 2
    graph = graphs.of_sentence(words)
    scores = np.random.default_rng(seed).normal(0, 3, (40, graph.width))
    (ids,) = best_paths(GraphDecoder(graph, WIDE), scores)
    assert [graph.words[id] for id in ids] == words


def test_loops_that_take_no_frame_are_refused_in_either_half():
    def graph(mark_output, backoff_target):
        lexicon = Fst.from_arcs(0, [0], [0, 0], [1, 2], [1, mark_output], 0, 0)
        grammar = Grammar.of(Fst.from_arcs(1, [0, 0], [1], 0, 0, 0, backoff_target))
        return DecodingGraph(
            map_fst(lexicon), np.zeros(2), np.zeros(2), [""], grammar=grammar, disambig=[2]
        )

    graph(2, 0)
    for faults in ((0, 0), (2, 1)):
        with pytest.raises(DataError, match="loop"):
            graph(*faults)
