import itertools
import re
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from harken.errors import DataError
from harken.models.ctc_network import best_candidates
from harken.search import DecodeOptions, attention, transducer
from harken.search.ctc import PrefixSearch
from harken.search.fusion import FusedJoiner, FusedScorer, SummedScorer, text_scores
from harken.search.hotwords import HotwordScorer
from harken.search.interfaces import Candidates, DecodingContext
from harken.search.ngram_scorer import NgramScorer
from harken.text import estimate_ngrams, make_tokenizer
from harken.text.phrases import read_hotwords
from tests.search.test_transducer_search import TableJoiner, total

LINES = ["the cat sat", "a cat ate the hat", "then the cats sat at the sea", "he hates a hat"] * 2
UNITS = ["characters", "words", "sentencepiece"]


class TableText:
    """A random gain for each prefix and token."""

    end_id = 3

    def gain(self, prefix, token):
        return np.random.default_rng([7, *prefix, token]).normal(0, 1) * (token > 0)

    def whole(self, tokens):
        return sum(self.gain(tokens[:n], token) for n, token in enumerate((*tokens, self.end_id)))

    def init(self, rows):
        return [()] * rows

    def gains(self, state, tokens):
        return np.array(
            [[self.gain(prefix, t) for t in row] for prefix, row in zip(state, tokens, strict=True)]
        )

    def advance(self, state, rows, tokens):
        return [state[row] + (int(t),) * int(t > 0) for row, t in zip(rows, tokens, strict=True)]


def sequences(longest):
    return [each for n in range(longest + 1) for each in itertools.product((1, 2), repeat=n)]


@pytest.mark.parametrize("seed", range(8))
def test_ctc_with_a_scorer_equals_brute_force(seed):
    logs, text = np.log(np.random.default_rng(seed).dirichlet(np.ones(3), 5)), TableText()
    totals = {}
    for path in itertools.product(range(3), repeat=5):
        collapsed = tuple(token for token, _ in itertools.groupby(path) if token)
        totals[collapsed] = np.logaddexp(totals.get(collapsed, -np.inf), logs[range(5), path].sum())
    search, order = PrefixSearch(100, SummedScorer([text, text])), np.argsort(-logs)
    for part in (slice(2), slice(2, 5)):
        search.advance(Candidates(np.take_along_axis(logs, order, 1)[part], order[part]))
    found, expected = (
        search.hypotheses(),
        {key: totals[key] + 2 * text.whole(key) for key in totals},
    )
    assert {each.tokens: each.score for each in found} == pytest.approx(expected, abs=1e-4)
    assert found[0].tokens == max(expected, key=expected.get)


class Penalty(TableText):
    """A search may stop early only if scores never rise."""

    def gain(self, prefix, token):
        return -abs(super().gain(prefix, token))


@pytest.mark.parametrize("seed", range(8))
def test_a_transducer_with_a_scorer_equals_brute_force(seed):
    lengths, text = np.array([2, 3]), Penalty()
    found = transducer.beam_search(
        FusedJoiner(TableJoiner(seed, [0, 1]), text, lengths), lengths, 80, 9
    )
    for utterance, (frames, best) in enumerate(zip(lengths, found, strict=True)):
        scores = {s: total(seed, utterance, frames, s) + text.whole(s) for s in sequences(3)}
        assert (best.tokens, best.score) == (
            max(scores, key=scores.get),
            pytest.approx(max(scores.values())),
        )


class TableDecoder:
    end_id = 3

    def __init__(self, seed):
        self.seed = seed

    def log_probs(self, prefix):
        logits = np.random.default_rng([self.seed, *prefix]).normal(0, 1, 4)
        logits -= [999, *[999 * (len(prefix) >= 3)] * 2, 2]
        return logits - np.logaddexp.reduce(logits)

    def init(self, beam_size):
        return [()] * beam_size

    def step(self, state, tokens, count):
        state = [prefix + (t,) * (t != 3) for prefix, t in zip(state, tokens.tolist(), strict=True)]
        table = np.array([self.log_probs(prefix) for prefix in state])
        best = np.argsort(-table)[:, :count]
        return Candidates(np.take_along_axis(table, best, 1), best), state

    def select(self, state, rows):
        return [state[row] for row in rows]


@pytest.mark.parametrize("seed", range(8))
def test_a_decoder_with_a_scorer_equals_brute_force(seed):
    decoder, text = TableDecoder(seed), Penalty()
    scores = {
        s: text.whole(s) + sum(decoder.log_probs(s[:n])[t] for n, t in enumerate((*s, 3)))
        for s in sequences(3)
    }
    (best,) = attention.beam_search(FusedScorer(decoder, text, 1), np.array([9]), 20)
    assert (best.tokens, best.score) == (
        max(scores, key=scores.get),
        pytest.approx(max(scores.values())),
    )


@pytest.mark.parametrize("units", UNITS)
def test_any_units_give_the_score_of_the_words(units):
    random, known = np.random.default_rng(0), sorted({*" ".join(LINES).split()})
    unknown = ["ca", "hats", "tea", "eat"]
    tokenizer, model = make_tokenizer([*LINES, *unknown], units), estimate_ngrams(LINES, 3)
    scorer = NgramScorer(model, tokenizer, model.vocabulary).weighted(0.7, 1.5)
    texts = [" ".join(random.choice(known + unknown, random.integers(6))) for _ in range(60)]
    expected = [
        0.7 * model.log_prob(text.split()) + 1.5 * len(text.split()) - scorer.spelling_cost(text)
        for text in texts
    ]
    assert text_scores(scorer, [*map(tokenizer.encode, texts)]) == pytest.approx(expected, abs=1e-4)
    assert (scorer.spelling_cost("hats") > 0) == (units != "words")


def test_a_model_of_single_characters_takes_each_as_a_word():
    lines = ["今天天气很好", "明天很好"]
    tokenizer, model = make_tokenizer(lines, "characters"), estimate_ngrams(map(" ".join, lines), 2)
    scores = text_scores(
        NgramScorer(model, tokenizer, model.vocabulary), [tokenizer.encode("明天天气")]
    )
    assert scores == pytest.approx([model.log_prob("明天天气")])


@pytest.mark.parametrize("units", UNITS)
def test_hotwords_earn_for_whole_words_only_and_may_overlap(units):
    random, tokenizer = np.random.default_rng(1), make_tokenizer(LINES, units)
    bonuses = {"cat": 2, "the cat": 3, "cat sat": 5, "a a": 7, "at": -1, "the cats sat": 11}
    words = ["the", "cat", "cats", "sat", "a", "at", "hat"]
    texts = [" ".join(random.choice(words, random.integers(9))) for _ in range(300)]
    expected = [
        sum(bonus * len(re.findall(f"(?= {key} )", f" {text} ")) for key, bonus in bonuses.items())
        for text in texts
    ]
    scorer = HotwordScorer(bonuses, tokenizer)
    assert text_scores(scorer, [*map(tokenizer.encode, texts)]) == pytest.approx(expected)


def test_punctuation_ends_a_word_unless_the_hotword_has_it():
    earned = {"a cat.": 2, "cat, cat!": 4, '"cat"': 2, "cat's": 0, "u.s. cat": 7, "u.s.a": 0}
    tokenizer = make_tokenizer(list(earned), "characters")
    scorer = HotwordScorer({"cat": 2, "u.s.": 5}, tokenizer)
    found = text_scores(scorer, [*map(tokenizer.encode, earned)])
    assert found == pytest.approx(list(earned.values()))


def test_a_hotword_needs_no_spaces_in_chinese_and_helps_from_its_first_character():
    tokenizer = make_tokenizer(["今天天气很好"], "characters")
    scorer = HotwordScorer({"天气": 4}, tokenizer)
    assert text_scores(
        scorer, [tokenizer.encode("今天天气很好"), tokenizer.encode("今天")]
    ).tolist() == [4, 0]
    assert scorer.gains(scorer.init(1), np.array([tokenizer.encode("天好")])).tolist() == [[2, 0]]


def test_a_list_of_hotwords_as_people_write_it(tmp_path):
    can_say = make_tokenizer(["route 66 new york café"], "characters").can_spell
    text = "# places\nnew  york\n\nroute 66\nyork 2.5\nnew\t66\ncafe\u0301 :4\nwork;1,5\nZürich\n"
    (tmp_path / "list").write_text(text, "utf-16", newline="\r\n")
    expected = {"new york": 3, "route 66": 3, "york": 2.5, "new": 66, "café": 4, "work": 1.5}
    assert read_hotwords(tmp_path / "list", can_say, 3) == expected
    assert read_hotwords({"york": 1}, can_say, 3) == {"york": 1}
    with pytest.raises(DataError, match=r"'YORK'\. Write them in small letters"):
        read_hotwords(["YORK"], can_say, 3)
    with pytest.raises(DataError, match="limits"):
        read_hotwords(["a" * 201], can_say, 3)


@pytest.mark.parametrize("seed", range(4))
def test_rescoring_adds_the_text_score_once_and_unweighted(seed):
    logits, text = torch.randn(3, 4, generator=torch.manual_seed(seed)), TableText()
    logits[:, text.end_id] = -1e4
    log_probs = logits.log_softmax(-1)
    ctc = dict.fromkeys(sequences(3), -np.inf)
    for path in itertools.product(range(3), repeat=3):
        tokens = tuple(token for token, _ in itertools.groupby(path) if token)
        ctc[tokens] = np.logaddexp(ctc[tokens], log_probs[range(3), path].sum().item())
    # The stand-in for a decoder charges 1 for each token.
    decoder = SimpleNamespace(score=lambda lists: [-np.array([*map(len, own)]) for own in lists])
    encoded = SimpleNamespace(
        lengths=np.array([3]),
        ctc_candidates=lambda count: best_candidates(log_probs[None], count),
        ctc_log_probs=lambda: log_probs[None].numpy(),
        scorer=lambda reverse=False: None if reverse else decoder,
    )
    options, context = DecodeOptions(beam=100, ctc_weight=0.5), DecodingContext(text=text)
    (best,) = attention.attention_rescoring(encoded, options, context)
    score, tokens = max((0.5 * ctc[own] + text.whole(own) - len(own), own) for own in ctc)
    assert best[:2] == (tokens, pytest.approx(score, abs=1e-4))
