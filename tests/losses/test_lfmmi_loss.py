import json

import numpy as np
import pytest
import torch

from harken.collate import ChainGraph, ChainGraphBatch, collate
from harken.errors import ConfigError, DataError
from harken.kaldi import Fst
from harken.losses import lfmmi_loss, lfmmi_terms

PDFS = 4
# Single precision on a CPU takes the kernels; double takes the operations that a GPU does.
BOTH = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def random_fst(random, states, arcs):
    labels, ends = random.integers(1, PDFS + 1, arcs), random.integers(states, size=(2, arcs))
    ends[:, :2] = [[0, 1], [1, 1]]
    finals = np.where(
        (random.random(states) < 0.5) | (np.arange(states) == 1), random.random(states), np.inf
    )
    return Fst.from_arcs(0, finals, ends[0], labels, labels, random.uniform(0, 2, arcs), ends[1])


def paths(fst, outputs, state):
    """The log-weight and the last state of every path."""
    if not len(outputs):
        return [(outputs.sum(), state)]
    return [
        (outputs[0, label - 1] - cost + rest, last)
        for label, _, cost, target in fst.arcs_of(state).tolist()
        for rest, last in paths(fst, outputs[1:], target)
    ]


def path_sum(fst, outputs):
    ends = [score - fst.final_costs[last] for score, last in paths(fst, outputs, fst.start)]
    return torch.stack([each for each in ends if each > -np.inf]).logsumexp(0)


def leaky_sum(fst, start, outputs, leak):
    """Every path, where at each frame's edge a path may also jump to any state."""

    def onwards(state, time, may_jump=True):
        total = (
            sum(leak * p * onwards(s, time, False) for s, p in enumerate(start))
            if may_jump and leak
            else 0
        )
        if time == len(outputs):
            return total + 1
        arcs = fst.arcs_of(state).tolist()
        return total + sum(
            (outputs[time, label - 1] - cost).exp() * onwards(to, time + 1)
            for label, _, cost, to in arcs
        )

    return sum(p * onwards(state, 0) for state, p in enumerate(start)).log()


def graphs(numerators, denominator):
    batch = ChainGraphBatch([ChainGraph(each, log_domain=True) for each in numerators])
    return batch, ChainGraph(denominator, "leaky", "ones")


@BOTH
@pytest.mark.parametrize("leak", [0, 0.1])
@pytest.mark.parametrize("seed", range(4))
def test_loss_and_gradient_equal_brute_force(seed, leak, dtype):
    random, lengths = np.random.default_rng(seed), [3, 1, 2]
    numerators, shared = [random_fst(random, n, 2 * n) for n in (2, 4, 3)], random_fst(random, 3, 6)
    batch, denominator = graphs(numerators, shared)
    outputs, xent = (
        torch.tensor(random.normal(0, 2, (3, 3, PDFS)), requires_grad=True) for _ in "ab"
    )
    expected = 0
    for fst, scores, other, length in zip(numerators, outputs, xent, lengths, strict=True):
        scores, other = scores[:length], other[:length]
        numerator_sum = path_sum(fst, scores)
        (occupancy,) = torch.autograd.grad(numerator_sum, scores, retain_graph=True)
        expected += (
            leaky_sum(shared, denominator.leaky_probs.tolist(), scores, leak) - numerator_sum
        )
        expected += 0.01 * scores.square().sum() - 0.3 * (occupancy * other.log_softmax(-1)).sum()
    is_padding = (torch.arange(3) >= torch.tensor(lengths)[:, None])[..., None]
    inputs = [each.to(dtype).masked_fill(is_padding, np.nan) for each in (outputs, xent)]
    weights = {"leaky_hmm_coefficient": leak, "l2_regularize": 0.02, "xent_regularize": 0.3}
    loss = lfmmi_loss(inputs[0], lengths, batch, denominator, xent_outputs=inputs[1], **weights)
    assert loss.item() == pytest.approx(expected.item() / 6, abs=1e-5)
    gradients = (torch.autograd.grad(each, (outputs, xent)) for each in (loss, expected / 6))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_the_kernels_equal_the_operations_on_a_long_and_wide_batch():
    random = np.random.default_rng(0)
    batch, shared = graphs(
        [random_fst(random, 20, 60) for _ in range(37)], random_fst(random, 50, 400)
    )
    outputs, lengths = (
        torch.tensor(random.normal(0, 12, (37, 300, PDFS))),
        random.integers(0, 301, 37),
    )
    results = []
    for scores in (outputs.float().requires_grad_(), outputs.clone().requires_grad_()):
        loss = lfmmi_loss(scores, lengths, batch, ChainGraphBatch(shared, 37), reduction="none")
        results.append([loss.float(), torch.autograd.grad(loss.sum(), scores)[0].float()])
    torch.testing.assert_close(*results, atol=2e-3, rtol=1e-5)


@BOTH
def test_an_utterance_without_a_path_is_counted_and_adds_nothing(dtype, monkeypatch):
    random = np.random.default_rng(1)
    two_frames = Fst.from_arcs(0, [np.inf, np.inf, 0], [0, 1], [1, 2], [1, 2], [0, 0], [1, 2])
    empty = Fst.from_arcs(-1, [], [], [], [], [], [])
    batch, shared = graphs([two_frames, two_frames, empty], random_fst(random, 3, 9))
    outputs = torch.randn(3, 3, PDFS, dtype=dtype, requires_grad=True)
    terms = lfmmi_terms(outputs, [2, 3, 1], batch, shared, l2_regularize=1)
    terms.loss.sum().backward()
    assert terms.has_path.tolist() == [True, False, False]
    assert outputs.grad.isfinite().all() and outputs.grad[0].any() and not outputs.grad[1:].any()
    warnings = []
    monkeypatch.setattr(
        "harken.losses.lfmmi.log.warning", lambda *words: warnings.append(words[1:])
    )
    batch.reorder([2])
    assert lfmmi_loss(outputs[:1], [3], batch, shared) == 0
    assert warnings == [(1, 1)]


@BOTH
def test_nan_shows_in_the_loss_and_a_pdf_may_be_ruled_out(dtype):
    loop = Fst.from_arcs(0, [0], [0, 0], [1, 2], [1, 2], [0, 0], [0, 0])
    batch, shared = graphs([loop] * 3, random_fst(np.random.default_rng(1), 3, 30))
    outputs = torch.zeros(3, 4, PDFS, dtype=dtype)
    outputs[0, 1], outputs[1, :, 1], outputs[2, :, 1] = np.nan, -np.inf, -1000
    loss = lfmmi_terms(outputs, [4] * 3, batch, shared).loss
    assert loss[0].isnan() and loss[1].item() == pytest.approx(loss[2].item())


def test_what_the_kernels_would_trust_is_checked():
    random = np.random.default_rng(2)
    batch, shared = graphs([random_fst(random, 3, 30)], random_fst(random, 3, 30))
    outputs = torch.zeros(1, 5, PDFS)
    for arguments, message in (
        ((outputs[..., :2], [5]), "made for this network"),
        ((outputs, [6]), "lengths must be"),
        ((outputs.expand(2, -1, -1), [5, 5]), "one for each utterance"),
        ((outputs[0], [5]), "must fill"),
    ):
        with pytest.raises(DataError, match=message):
            lfmmi_loss(*arguments, batch, shared)
    with pytest.raises(ConfigError, match="The denominator must be one"):
        lfmmi_loss(outputs, [5], batch, batch)
    shared.backward_transitions[0, 0] = 3
    with pytest.raises(DataError, match="states or arcs that they lack"):
        lfmmi_loss(outputs, [5], batch, shared)
    with pytest.raises(DataError, match="epsilons"):
        ChainGraph(Fst.from_arcs(0, [0], [0], [0], [0], [0], [0]))


def test_graphs_are_padded_reordered_and_collated():
    small = ChainGraph(
        Fst.from_arcs(0, [np.inf, 1], [1, 0], [3, 2], [0, 0], [4, 5], [0, 1]), log_domain=True
    )
    large = ChainGraph(random_fst(np.random.default_rng(0), 4, 7), log_domain=True)
    assert (small.num_states, small.num_transitions, small.start_state, small.is_empty) == (
        2,
        2,
        0,
        False,
    )
    batch = ChainGraphBatch([large, small], max_num_transitions=8, max_num_states=3)
    batch.reorder(torch.tensor([1, 0]))
    assert batch.forward_transitions.shape == (2, 8, 3)
    assert batch.forward_transitions[0, :2].tolist() == [[0, 1, 1], [1, 0, 2]]
    assert batch.backward_transitions[0, :2].tolist() == [[1, 0, 2], [0, 1, 1]]
    assert batch.backward_transition_probs[0, :3].tolist() == [-4, -5, -np.inf]
    assert batch.forward_transition_indices[0].tolist() == [[0, 1], [1, 2], [0, 0], [0, 0]]
    assert batch.final_probs[0].tolist() == [-np.inf, -1, -np.inf, -np.inf]
    assert ChainGraphBatch(small, 1000).forward_transitions.stride(0) == 0
    samples = [
        {"id": n, "source": torch.zeros(2 + n, 3), "target": each}
        for n, each in enumerate([large, small])
    ]
    collated = collate(samples, pad_idx=1)
    assert collated["target"].forward_transitions[0, 0].tolist() == [0, 1, 1]
    assert collated["ntokens"] == 5 and "prev_output_tokens" not in collated["net_input"]


@pytest.mark.full
@BOTH
def test_kaldis_own_cases(dtype, outside_data):
    folder = outside_data / "fixtures/kaldi/an4-chain"
    shared = ChainGraph(folder / "den.fst", "leaky", "ones")
    np.testing.assert_allclose(
        shared.leaky_probs, np.load(folder / "lfmmi/initial_probs.npy"), rtol=1e-4
    )
    cases = [
        case
        for case in json.loads((folder / "cases.json").read_text())["cases"]
        if case["kind"] == "lfmmi"
    ]
    assert len(cases) == 5
    for case in cases:
        stored, count = np.load(folder / case["expected"]), case["options"]["num_sequences"]
        rows = torch.tensor(stored["nnet_output"], dtype=dtype, requires_grad=True)
        outputs = rows.view(-1, count, rows.shape[1]).transpose(0, 1)
        # Without a numerator of its own, a case gets one that is always on pdf 0.
        path = case["files"].get("numerator_fst")
        numerator = folder / path if path else Fst.from_arcs(0, [0], [0], [1], [1], [0], [0])
        batch = ChainGraphBatch(ChainGraph(numerator, log_domain=True), count)
        leak = case["options"]["leaky_hmm_coefficient"]
        terms = lfmmi_terms(
            outputs, [outputs.shape[1]] * count, batch, shared, leaky_hmm_coefficient=leak
        )
        terms.loss.sum().backward()
        assert terms.denominator.sum().item() == pytest.approx(
            case["values"]["den_logprob"], abs=2e-4
        )
        if path:
            assert terms.objective.item() == pytest.approx(case["values"]["objf"], abs=2e-4)
        expected = (
            -stored["objf_grad"] if path else stored["den_grad"] - (np.arange(rows.shape[1]) == 0)
        )
        np.testing.assert_allclose(rows.grad, expected, atol=1e-4)


@pytest.mark.full
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_gives_what_the_cpu_gives():
    random = np.random.default_rng(0)
    batch, shared = graphs(
        [random_fst(random, 20, 60) for _ in range(5)], random_fst(random, 50, 400)
    )
    outputs, results = torch.randn(5, 80, PDFS, requires_grad=True), []
    for device in ("cpu", "cuda"):
        loss = lfmmi_loss(outputs.to(device), [80, 3, 41, 9, 80], batch, shared).cpu()
        results.append([loss, *torch.autograd.grad(loss, outputs)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
