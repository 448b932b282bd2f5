import itertools
import math

import numpy as np
import pytest

from harken.errors import DataError
from harken.graphs import ctc
from harken.graphs.building import GraphBuilder
from harken.graphs.grammars import ngram_fst
from harken.models.frame_scores import FrameScores
from harken.search import DecodeOptions
from harken.search.graph_search import graph_search
from harken.search.interfaces import DecodingContext
from harken.text import estimate_ngrams, make_tokenizer, write_arpa
from harken.text.lexicon import read_lexicon

LINES = ["a ab", "aa b ab", "b b a", "ba", "a ab b"]
TOKENIZER = make_tokenizer(LINES, "characters")
WIDE = DecodeOptions(beam=1000)


@pytest.fixture
def lm(tmp_path):
    write_arpa(estimate_ngrams(LINES, 1), tmp_path / "lm.arpa")
    return tmp_path / "lm.arpa"


def ctc_graph(lm, lexicon=None):
    return GraphBuilder(ctc.CtcSpeller(TOKENIZER, lexicon), lm).graph


def search(graph, scores):
    batch = FrameScores(scores[None].astype(np.float32), np.array([len(scores)]))
    (best,) = graph_search(batch, WIDE, DecodingContext(graph=graph))
    return " ".join(graph.words[id] for id in best.tokens), best


def certain(frames):
    """`_` is the blank."""
    ids = [0 if each == "_" else TOKENIZER.encode(each)[0] for each in frames]
    return np.where(np.eye(len(TOKENIZER))[ids], 0, -50)


def segmentations(letters, words):
    if not letters:
        yield ()
    for word in (word for word in words if letters.startswith(word)):
        for rest in segmentations(letters[len(word) :].removeprefix(" "), words):
            yield (word, *rest)


@pytest.mark.parametrize("seed", range(6))
def test_the_best_path_equals_brute_force(seed, lm):
    model, scores = (
        estimate_ngrams(LINES, 1),
        np.random.default_rng(seed).normal(0, 4, (6, len(TOKENIZER))),
    )
    spellings, best = TOKENIZER.spellings, -np.inf
    for path in itertools.product([0, *TOKENIZER.encode(" ab")], repeat=6):
        letters = "".join(spellings[token] for token, _ in itertools.groupby(path))
        for words in segmentations(letters.removeprefix(" "), model.vocabulary):
            best = max(best, scores[range(6), path].sum() + model.log_prob(words))
    assert search(ctc_graph(lm), scores)[1].score == pytest.approx(best, abs=0.02)


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_the_grammar_gives_the_models_scores(order):
    model, random = estimate_ngrams(LINES, order), np.random.default_rng(order)
    fst = ngram_fst(model)
    for words in (random.choice(model.vocabulary, size) for size in range(12)):
        state, cost = fst.start, 0
        for label in [*(model.ids[word] + 1 for word in words), None]:
            while True:
                arcs = {arc[0]: arc[2:] for arc in fst.arcs_of(state).tolist()}
                if label is None and fst.final_costs[state] < np.inf:
                    cost += fst.final_costs[state]
                    break
                more, state = arcs.get(label) or arcs[0]
                cost += more
                if label in arcs:
                    break
        assert -cost == pytest.approx(model.log_prob(words), abs=1e-4)


@pytest.mark.parametrize("limit", [0, 500])
def test_words_get_their_frames_in_both_topologies(limit, lm, monkeypatch):
    monkeypatch.setattr(ctc, "MAX_EXACT_TOKENS", limit)
    text, best = search(ctc_graph(lm), certain("__aa_a _b__ ab_"))
    assert (text, list(zip(*best.alignment[:2], strict=True))) == (
        "aa b ab",
        [(2, 6), (8, 9), (12, 14)],
    )


def test_a_lexicon_may_spell_otherwise_and_the_model_tells_homophones_apart(tmp_path):
    write_arpa(
        estimate_ngrams(["one to", "one to", "too one", "too one", "lost"], 2), tmp_path / "lm"
    )
    (tmp_path / "words").write_text("one a\nto b\ntoo b\none(2) a b a\nodd c\n")
    graph = ctc_graph(tmp_path / "lm", tmp_path / "words")
    assert [search(graph, certain(each))[0] for each in ("a b", "b aba")] == ["one to", "too one"]
    (tmp_path / "words").write_text("uno a\n")
    with pytest.raises(DataError, match=r"no pronunciation.*'one'"):
        ctc_graph(tmp_path / "lm", tmp_path / "words")


@pytest.mark.parametrize(
    "text",
    [
        ";;; CMUdict\nA  AH\nA(1)  EY\n#SIGN  S AY N # a remark\n",
        "## Sphinx\r\nA\t\tAH\r\nA(2)   EY\r\n\r\n#SIGN S AY N",
        "A AH\nA EY\nA AH\n#SIGN S AY N\n",
        "A 1.0 AH\nA\t1 EY\n#SIGN 1.0 S AY N\n",
        "A 1.0 0.2 1.1 0.9 AH\nA 1 0.2 1 1 EY\n#SIGN 1.0 0.5 1.25 1.0 S AY N\n",
    ],
)
def test_lexicons_of_each_kind(text, tmp_path):
    (tmp_path / "lexicon").write_text(text)
    expected = {"A": {("AH",): 0, ("EY",): 0}, "#SIGN": {("S", "AY", "N"): 0}}
    assert read_lexicon(tmp_path / "lexicon") == expected


def test_only_cmudict_may_be_in_latin_1(tmp_path):
    (path := tmp_path / "lexicon").write_text(";;; # CMUdict  --  0.07\nDÉJÀ  D EY2\n", "latin-1")
    assert list(read_lexicon(path)) == ["DÉJÀ"]
    path.write_text("A AH\nDÉJÀ  D EY2\n", "latin-1")
    with pytest.raises(DataError, match="line 2: not UTF-8"):
        read_lexicon(path)


def test_probabilities_become_costs_and_a_bare_word_is_named(tmp_path):
    (tmp_path / "lexicon").write_text("A 0.5 AH\n")
    assert read_lexicon(tmp_path / "lexicon") == {"A": {("AH",): math.log(2)}}
    (tmp_path / "lexicon").write_text("A 0.5 AH\nB 1.0 B\nC S IY\n")
    with pytest.raises(DataError, match="line 3: it lacks the probability"):
        read_lexicon(tmp_path / "lexicon")
    (tmp_path / "lexicon").write_text("A AH\nB\n")
    with pytest.raises(DataError, match="line 2: 'B' has no pronunciation"):
        read_lexicon(tmp_path / "lexicon")
