import itertools
import math
from collections import Counter

import numpy as np
import pytest

from harken.graphs.building import GraphBuilder
from harken.graphs.chain import PhoneModel
from harken.graphs.phones import PhoneSpeller
from harken.models.frame_scores import FrameScores
from harken.search import DecodeOptions
from harken.search.graph_search import graph_search
from harken.search.interfaces import DecodingContext
from harken.text import estimate_ngrams, write_arpa

PHONES = ["SIL", "a", "b", "c"]
WORDS = {"x": {(1,): 0, (2, 1): math.log(3)}, "y": {(2, 3): 0}, "z": {(3, 3, 1): 0}}
LINES = ["x y", "y x x", "z", "x z y"]


def estimate(order=3, min_count=1):
    return PhoneModel.estimate(
        PHONES, ([WORDS[w] for w in line.split()] for line in LINES), order, min_count
    )


def phone_sequences(line):
    """Each sequence of phones, with its probability."""
    words, found = line.split(), Counter()
    pauses = [{(0,): p, (): 1 - p} for p in (0.8, *[0.2] * (len(words) - 1), 0.8)]
    spoken = [{(1,): 0.75, (2, 1): 0.25} if w == "x" else dict.fromkeys(WORDS[w], 1) for w in words]
    slots = [*itertools.chain(*zip(pauses, spoken, strict=False)), pauses[-1]]
    for choice in itertools.product(*slots):
        found[sum(choice, ())] += math.prod(
            slot[each] for slot, each in zip(slots, choice, strict=True)
        )
    return found


def pdfs(model, phones, durations):
    biphones = [model.biphones[left, phone] for left, phone in itertools.pairwise((0, *phones))]
    return tuple(
        2 * k + (n > 0)
        for k, frames in zip(biphones, durations, strict=True)
        for n in range(frames)
    )


def accepted(fst, frames):
    """Each sequence of pdfs of that length, with its cost."""
    paths = [((), fst.start, 0)]
    for _ in range(frames):
        paths = [
            ((*sequence, label - 1), target, total + cost)
            for sequence, state, total in paths
            for label, _, cost, target in fst.arcs_of(state).tolist()
        ]
    return {
        sequence: cost + fst.final_costs[state]
        for sequence, state, cost in paths
        if fst.final_costs[state] < np.inf
    }


@pytest.mark.parametrize("order", [3, 4])
def test_the_phone_model_has_the_expected_counts(order):
    counts = Counter()
    for phones, share in itertools.chain(*(phone_sequences(line).items() for line in LINES)):
        padded = (*[-1] * (order - 1), *phones, -1)
        for start in range(len(phones) + 1):
            counts[padded[start : start + order]] += share
    found = {
        (*history, phone): row[phone]
        for history, row in estimate(order).costs.items()
        for phone in row
    }
    totals = {
        gram: sum(n for other, n in counts.items() if other[:-1] == gram[:-1]) for gram in counts
    }
    assert found == pytest.approx({gram: math.log(totals[gram] / counts[gram]) for gram in counts})


@pytest.mark.parametrize("min_count", [0.5, 2, math.inf])
@pytest.mark.parametrize("line", LINES[:3])
def test_a_numerator_is_the_denominators_paths_that_say_its_words(line, min_count):
    model, frames = estimate(min_count=min_count), 6
    expected = {
        pdfs(model, phones, np.diff([0, *cuts, frames]))
        for phones in phone_sequences(line)
        for cuts in itertools.combinations(range(1, frames), len(phones) - 1)
    }
    numerator, denominator = (
        accepted(model.numerator([WORDS[w] for w in line.split()]), frames),
        accepted(model.denominator(), frames),
    )
    assert numerator == pytest.approx(
        {sequence: denominator[sequence] for sequence in expected}, abs=1e-5
    )


def test_rare_pairs_share_a_biphone_and_no_two_phones_do(tmp_path):
    sizes = [estimate(min_count=min_count).num_pdfs for min_count in (0.1, 1.5, math.inf)]
    assert sizes[0] > sizes[1] > sizes[2] == 2 * len(PHONES)
    (model := estimate()).save(tmp_path / "phones.json")
    assert len({*model.biphones.ravel()}) == sum(len({*column}) for column in model.biphones.T)
    assert (
        PhoneModel.load(tmp_path / "phones.json").denominator().to_text()
        == model.denominator().to_text()
    )


def test_the_decoding_graph_has_the_same_biphones_and_times_the_words(tmp_path):
    model = estimate(min_count=0.1)
    lexicon = {
        word: {tuple(PHONES[id] for id in each): prons[each] for each in prons}
        for word, prons in WORDS.items()
    }
    write_arpa(estimate_ngrams(LINES, 2), tmp_path / "lm")
    graph = GraphBuilder(PhoneSpeller(model, lexicon), tmp_path / "lm").graph
    sequence = pdfs(model, (0, 3, 3, 1, 2, 1, 0, 2, 3), (2, 1, 3, 1, 2, 2, 4, 1, 2))
    scores = np.where(np.eye(model.num_pdfs)[list(sequence)], 0, -99)[None].astype(np.float32)
    (best,) = graph_search(
        FrameScores(scores, np.array([len(sequence)])),
        DecodeOptions(),
        DecodingContext(graph=graph),
    )
    assert [graph.words[id] for id in best.tokens] == ["z", "x", "y"]
    assert best.score > -30
    assert list(zip(*best.alignment[:2], strict=True)) == [(2, 7), (7, 11), (15, 18)]
