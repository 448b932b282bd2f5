"""The cache of graphs and language models, letter case, and models that are too large."""

import mmap

import numpy as np
import pytest

from harken import files
from harken.errors import DataError
from harken.files import array_cache
from harken.graphs import building
from harken.graphs.building import GraphBuilder
from harken.graphs.ctc import CtcSpeller
from harken.text import arpa, estimate_ngrams, make_tokenizer, read_arpa, write_arpa
from harken.text.pruning import prune_ngrams
from tests.graphs.test_ctc_graph import LINES, TOKENIZER, certain, search


@pytest.fixture
def lm(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(array_cache, "_MIN_BYTES", 0)
    write_arpa(estimate_ngrams(LINES, 2), tmp_path / "lm.arpa")
    return tmp_path / "lm.arpa"


def decode(lm, frames, tokenizer=TOKENIZER):
    return search(GraphBuilder(CtcSpeller(tokenizer), lm).graph, certain(frames))[0]


def test_a_graph_is_built_once_for_its_inputs_content(lm, monkeypatch):
    assert decode(lm, "ba b") == "ba b"
    with monkeypatch.context() as patch:
        patch.setattr(arpa, "read_arpa", None)
        patch.setattr(CtcSpeller, "transducer", None)
        graph = GraphBuilder(CtcSpeller(TOKENIZER), lm.rename(lm := lm.with_name("moved"))).graph
        assert arpa.open_arpa(lm).log_prob(["ba"]) == pytest.approx(
            estimate_ngrams(LINES, 2).log_prob(["ba"]), abs=1e-4
        )
    memory = graph.fst.cells
    while isinstance(memory, np.ndarray):
        memory = memory.base
    assert isinstance(memory, mmap.mmap)
    write_arpa(estimate_ngrams(["b", "a"], 2), lm)
    assert decode(lm, "ba b") == "b a b"
    GraphBuilder(CtcSpeller(make_tokenizer(["abc"], "characters")), lm)
    assert len(list(files.cache_folder("graphs").glob("*/"))) == 3


def test_a_damaged_cache_is_made_again_and_old_entries_go(lm):
    decode(lm, "a")
    (cells,) = files.cache_folder("graphs").glob("*/cells.npy")
    cells.write_bytes(cells.read_bytes()[:-9])
    assert decode(lm, "ba b") == "ba b"
    for number in range(9):
        array_cache.cached_arrays("graphs", number, lambda: {"a": np.ones(1)})
    assert len(list(files.cache_folder("graphs").glob("*/"))) == 6


def test_a_cache_that_cannot_be_written_costs_only_time(lm, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(lm / "below a file"))
    assert decode(lm, "ba b") == "ba b"


def test_a_model_in_another_letter_case_gives_the_recognisers_words(lm):
    write_arpa(estimate_ngrams([line.upper() for line in LINES], 2), lm)
    assert decode(lm, "ba b") == "ba b"
    write_arpa(estimate_ngrams(["Ab B", "Ab B", "ab", "b"], 1), lm)
    assert decode(lm, "ab b") == "ab b"
    model = read_arpa(lm)
    assert model.recased(str.islower).ids["ab"] == model.ids["Ab"]


def test_a_file_that_is_cut_short_names_its_last_line(lm):
    whole = lm.read_text()
    for size in range(40, len(whole) - 3, 7):
        lm.write_text(whole[:size])
        with pytest.raises(DataError, match=f"line {len(whole[:size].splitlines())}: .* cut short"):
            decode(lm, "a")


def test_a_model_too_large_for_memory_says_how_to_prune(lm, monkeypatch, harken_cli):
    def shortage(*_):
        raise MemoryError

    for name, stand_in in (("usable_memory", lambda: 1000), ("read_arpa", shortage)):
        with (
            monkeypatch.context() as patch,
            pytest.raises(DataError, match=r"harken lm .* --prune"),
        ):
            patch.setattr(arpa, name, stand_in)
            decode(lm, "a")
    assert (
        "4 2-grams"
        in harken_cli(
            "lm", lm.rename(lm.with_suffix(".lm")), lm.with_name("small.arpa"), "--prune", 12
        ).out
    )
    assert decode(lm.with_name("small.arpa"), "ba b") == "ba b"


def test_adding_words_without_the_memory_says_how_to_prune(lm, monkeypatch):
    graphs = GraphBuilder(CtcSpeller(TOKENIZER), lm)
    monkeypatch.setattr(building, "usable_memory", lambda: 1000)
    with pytest.raises(DataError, match=r"harken lm .* --prune"):
        graphs.with_words(["bab"])


@pytest.mark.parametrize("order", [2, 3, 4])
def test_pruning_keeps_a_distribution_and_its_most_useful_ngrams(order, tmp_path):
    random = np.random.default_rng(order)
    follows, lines = random.dirichlet(np.full(12, 0.2), 12), []
    for _ in range(600):
        line = [random.integers(12)]
        for _ in range(6):
            line.append(random.choice(12, p=follows[line[-1]]))
        lines.append([f"w{each}" for each in line])
    model = estimate_ngrams(map(" ".join, lines[:500]), order)
    write_arpa(prune_ngrams(model, 70), tmp_path / "small")
    small = read_arpa(tmp_path / "small")
    assert len(small.keys) == 71

    def probability(history, word):
        node = 1 + small.ids["<s>"]
        for each in (*history, word):
            total = 0
            while not len(
                found := np.flatnonzero(small.keys == node * len(small.words) + small.ids[each])
            ):
                total, node = total + small.backoffs[node], small.suffixes[node]
            node = found[0]
        return np.exp(total + small.log_probs[node])

    for line in lines[:8]:
        assert sum(probability(line[:3], word) for word in small.words) == pytest.approx(
            1, abs=1e-3
        )
    sizes = (1, 40, 70, len(model.keys))
    fits = [sum(map(prune_ngrams(model, size).log_prob, lines[:500])) for size in sizes]
    assert fits == sorted(fits) and fits[-1] == pytest.approx(
        sum(map(model.log_prob, lines[:500])), rel=1e-4
    )
    # The n-grams that come first bring more than their share.
    assert (fits[2] - fits[0]) / (fits[3] - fits[0]) > 1.3 * (70 - 15) / (sizes[3] - 15)
