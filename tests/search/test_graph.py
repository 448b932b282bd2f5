import gzip
import itertools
import mmap
import struct
from collections import defaultdict

import kaldifst
import networkx
import numpy as np
import pytest

from harken.errors import DataError
from harken.kaldi import Fst
from harken.kaldi.mapped_fst import map_bytes, map_fst
from harken.models.frame_scores import FrameScores
from harken.search import DecodeOptions, graph_decoder
from harken.search.graph import INSIDE_WORD, DecodingGraph
from harken.search.graph_decoder import GraphDecoder
from harken.search.graph_search import graph_search
from harken.search.interfaces import DecodingContext

LABELS, WORDS = 5, ["", "a", "b", "c"]
WIDE = DecodeOptions(beam=1000, lattice_beam=1000, max_active=10**6)


def random_fst(random, states, arcs_each=3):
    """Its epsilons, some of negative cost, have no cycle but are in no order."""
    count, rank = states * arcs_each, random.permutation(states)
    sources, targets = np.arange(count) % states, random.integers(states, size=count)
    is_epsilon = (rank[sources] < rank[targets]) & (random.random(count) < 0.4)
    labels = np.where(is_epsilon, 0, random.integers(1, LABELS, count))
    words = random.integers(len(WORDS), size=count) * (random.random(count) < 0.6)
    finals = np.where(random.random(states) < 0.5, random.random(states), np.inf)
    return Fst.from_arcs(0, finals, sources, labels, words, random.normal(1, 1, count), targets)


def graph_of(fst):
    mapped = fst if isinstance(fst, tuple) else map_fst(fst)
    return DecodingGraph(mapped, np.arange(LABELS) - 1, np.full(LABELS, INSIDE_WORD), WORDS)


def decode(graph, scores, options=WIDE, cuts=()):
    decoder = GraphDecoder(graph, options)
    for part in np.split(scores, cuts):
        decoder.advance(part)
    return decoder.lattice()


def shortest(fst, scores, alpha=1, beta=0):
    trellis = networkx.MultiDiGraph()
    trellis.add_nodes_from([(0, 0), "end"])
    for time, state in itertools.product(range(len(scores) + 1), range(fst.num_states)):
        for label, word, cost, target in fst.arcs_of(state).tolist():
            if not label or time < len(scores):
                cost = alpha * cost - beta * (word > 0) - (label and scores[time, label - 1])
                trellis.add_edge((time, state), (time + (label > 0), target), weight=cost)
        if time == len(scores) and fst.final_costs[state] < np.inf:
            trellis.add_edge((time, state), "end", weight=alpha * fst.final_costs[state])
    return networkx.single_source_bellman_ford_path_length(trellis, (0, 0)).get("end")


def every_path(fst, scores, state=0, words=(), cost=0.0):
    if not len(scores) and fst.final_costs[state] < np.inf:
        yield words, cost + fst.final_costs[state]
    for label, word, more, target in fst.arcs_of(state).tolist():
        if not label or len(scores):
            total = cost + more - (label and scores[0, label - 1])
            yield from every_path(
                fst, scores[label > 0 :], target, words + (word,) * (word > 0), total
            )


@pytest.mark.parametrize("seed", range(30))
def test_a_wide_beam_finds_the_shortest_path(seed):
    random = np.random.default_rng(seed)
    fst, scores = (
        random_fst(random, random.integers(2, 60)),
        random.normal(0, 2, (seed, LABELS - 1)),
    )
    weights = {"alpha": random.uniform(0.2, 2), "beta": random.normal()} if seed % 2 else {}
    lattice, exact = (
        decode(graph_of(fst), scores, WIDE.changed(weights)),
        shortest(fst, scores, **weights),
    )
    assert lattice.is_complete == (exact is not None)
    if lattice.is_complete:
        assert lattice.cost == pytest.approx(exact, abs=1e-3)
        assert np.count_nonzero(lattice.labels[next(lattice.paths()).links]) == len(scores)


@pytest.mark.parametrize("seed", range(20))
def test_n_best_lists_and_confidences_equal_brute_force(seed):
    random = np.random.default_rng([1, seed])
    fst, scores = random_fst(random, 5), random.normal(0, 1, (4, LABELS - 1))
    fst.final_costs[fst.final_costs == np.inf] = 2
    costs = defaultdict(list)
    for words, cost in every_path(fst, scores):
        costs[words].append(cost)
    lattice = decode(graph_of(fst), scores)
    found = [(tuple(lattice.words_of(links)), cost) for links, cost in lattice.paths()]
    assert [cost for _, cost in found] == pytest.approx(sorted(map(min, costs.values())), abs=1e-4)
    assert all(min(costs[words]) == pytest.approx(cost, abs=1e-4) for words, cost in found)
    for beam in (0, 0.5):
        narrow = decode(graph_of(fst), scores, WIDE.changed({"lattice_beam": beam}))
        assert tuple(narrow.words_of(next(narrow.paths()).links)) == found[0][0]
    masses = {words: np.exp(-np.array(values)).sum() for words, values in costs.items()}
    share = sum(masses[words] for words in masses if 1 in words) / sum(masses.values())
    assert lattice.confidences([1])[0] == pytest.approx(share, abs=0.1)


@pytest.mark.parametrize("seed", range(8))
def test_chunks_and_little_room_change_nothing(seed, monkeypatch):
    random = np.random.default_rng([2, seed])
    graph, scores = graph_of(random_fst(random, 400)), random.normal(0, 2, (150, LABELS - 1))
    options = DecodeOptions(beam=6, lattice_beam=3, min_active=10, max_active=40)

    def nbest(lattice):
        return [(lattice.words_of(a), b) for a, b in itertools.islice(lattice.paths(), 5)]

    whole = nbest(decode(graph, scores, options))
    monkeypatch.setattr(graph_decoder, "_FIRST_TOKENS", 2)
    monkeypatch.setattr(graph_decoder, "_FIRST_SLOTS", 4)
    assert nbest(decode(graph, scores, options, np.sort(random.integers(151, size=9)))) == whole


def test_a_long_stream_holds_only_the_paths_that_live():
    random = np.random.default_rng(0)
    decoder = GraphDecoder(graph_of(random_fst(random, 2000)), DecodeOptions(lattice_beam=1))
    for _ in range(20):
        decoder.advance(random.normal(0, 3, (200, LABELS - 1)))
    assert len(decoder._trellis.states) == graph_decoder._FIRST_TOKENS  # 4,000 frames of over 200
    partial = decoder.lattice(has_ended=False)
    assert np.count_nonzero(partial.labels[next(partial.paths()).links]) == 4000


def test_max_active_prunes_a_path_that_starts_badly():
    rows = [
        (0, 1, 1, 0, 1),
        (0, 1, 2, 1, 2),
        (0, 1, 3, 2, 3),
        (1, 1, 0, 9, 4),
        (2, 1, 0, 5, 4),
        (3, 1, 0, 0, 4),
    ]
    graph = graph_of(Fst.from_arcs(0, [np.inf] * 4 + [0], *np.array(rows).T))
    costs = [decode(graph, np.zeros((2, 4)), WIDE.changed({"max_active": n})).cost for n in (1, 3)]
    assert costs == [6, 2]  # as in Kaldi, the state at the limit itself goes on


@pytest.mark.parametrize(
    ("frames", "words", "is_complete"), [(1, (1,), False), (2, (1, 2), True), (5, (1, 2), False)]
)
def test_without_a_final_state_the_best_partial_path_is_given(frames, words, is_complete):
    graph = graph_of(Fst.from_arcs(0, [np.inf, np.inf, 0], [0, 1], [1, 1], [1, 2], [0, 0], [1, 2]))
    batch = FrameScores(np.zeros((1, frames, 4), np.float32), np.array([frames]))
    (best,) = graph_search(batch, WIDE, DecodingContext(graph=graph))
    assert (best.tokens, best.is_complete) == (words, is_complete)


def test_a_phrase_earns_its_bonus_only_when_whole():
    loop = Fst.from_arcs(0, [0], [0, 0, 0], [1, 2, 3], [1, 2, 3], [0, 0, 0], [0, 0, 0])
    scores = np.array([[[-1, -9, 0, -9], [-9, -9, 0, -9], [-1, -9, 0, -9], [-9, -1, 0, -9]]], "f4")
    context = DecodingContext(graph=graph_of(loop), phrases={(1, 2): 5})
    (best,) = graph_search(FrameScores(scores, np.array([4])), DecodeOptions(), context)
    assert [each[:2] for each in best.alternatives] == [((3, 3, 1, 2), 3)]


@pytest.mark.parametrize(("phrases", "word"), [({(1, 2): 16}, 3), ({(3,): -2}, 1), ({(1,): 2}, 1)])
def test_one_word_has_its_weight_and_half_a_phrase_none(phrases, word):
    loop = Fst.from_arcs(0, [0], [0, 0, 0], [1, 2, 3], [1, 2, 3], [0, 0, 0], [0, 0, 0])
    batch = FrameScores(np.tile(np.float32([-1, -99, 0, -9]), (1, 40, 1)), np.array([40]))
    (best,) = graph_search(
        batch, DecodeOptions(), DecodingContext(graph=graph_of(loop), phrases=phrases)
    )
    assert best.tokens == (word,) * 40


def test_every_form_of_file_gives_the_same_graph(tmp_path):
    random = np.random.default_rng(0)
    fst, scores = random_fst(random, 30), random.normal(0, 2, (20, LABELS - 1))
    data = fst.to_bytes()
    (tmp_path / "ours").write_bytes(data)
    native = kaldifst.StdVectorFst.read(str(tmp_path / "ours"))
    native.output_symbols = kaldifst.SymbolTable("odd length")
    native.write(str(tmp_path / "vector"))
    kaldifst.StdConstFst(native).write(str(tmp_path / "const"))
    (tmp_path / "gzipped").write_bytes(gzip.compress(data))
    (tmp_path / "text").write_text(fst.to_text())
    (tmp_path / "piped").write_bytes(data.replace(struct.pack("<q", 30), struct.pack("<q", -1), 1))
    for path in tmp_path.iterdir():
        mapped = map_fst(path)
        assert mapped.to_fst().to_text() == fst.to_text()
        assert decode(graph_of(mapped), scores).cost == pytest.approx(
            shortest(fst, scores), abs=1e-3
        )
        owner = mapped.cells
        while isinstance(owner, np.ndarray):
            owner = owner.base
        assert isinstance(getattr(owner, "obj", owner), mmap.mmap) == (
            path.name not in ("gzipped", "text")
        )


@pytest.mark.parametrize(
    ("arc", "message"),
    [
        ((LABELS, 0, 0, 0), "made for this network"),
        ((-1, 0, 0, 0), "made for this network"),
        ((1, len(WORDS), 0, 0), "words.txt"),
        ((1, 0, 0, 2), "leads nowhere"),
        ((1, 0, np.nan, 0), "has no cost"),
        ((0, 0, 1, 0), "loop of arcs"),
    ],
)
def test_bad_arcs_are_named_on_loading(arc, message):
    with pytest.raises(DataError, match=message):
        graph_of(Fst.from_arcs(0, [0, 0], [0, 1], *zip((0, 0, 0, 1), arc, strict=True)))


@pytest.mark.parametrize("layout", ["vector", "const"])
def test_damaged_files_give_our_error_or_a_result(layout, tmp_path):
    random = np.random.default_rng(3)
    (path := tmp_path / "graph").write_bytes(random_fst(random, 8).to_bytes())
    if layout == "const":
        kaldifst.StdConstFst(kaldifst.StdVectorFst.read(str(path))).write(str(path))
    data, refused = path.read_bytes(), 0
    for trial in range(1500):
        damaged = bytearray(data[: random.integers(len(data))] if trial % 5 == 0 else data)
        for place in random.integers(len(damaged), size=2) if damaged else ():
            damaged[place] = random.choice([0, 1, 127, 128, 255])
        try:
            graph = graph_of(map_bytes(bytes(damaged), "graph"))
            batch = FrameScores(np.zeros((1, 6, 4), np.float32), np.array([6]))
            graph_search(batch, DecodeOptions(nbest=3), DecodingContext(graph=graph))
        except DataError:
            refused += 1
    assert 500 < refused < 1500
