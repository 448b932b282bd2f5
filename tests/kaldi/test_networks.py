import copy
import json
import pickle
import re

import numpy as np
import pytest
import torch

from harken import kaldi
from harken.errors import ConfigError, DataError
from harken.kaldi.nnet import components, nnet1, operations, products
from harken.kaldi.nnet.descriptors import Taps
from harken.kaldi.nnet.product_kernel import convolve
from tests.importers import experiment
from tests.kaldi import shapes
from tests.kaldi.shapes import MADE

CASES = json.loads((MADE / "cases.json").read_text())


@torch.no_grad()
def check(folder, case, suffix):
    """Compare with Kaldi each utterance alone, and all in one batch whose padding is NaN."""
    network = kaldi.load_nnet(folder / f"{case['model']}.{suffix}", **case["options"])
    features, ivectors, expected = (
        [torch.from_numpy(value) for _, value in kaldi.read_table(f"ark:{folder / name}")]
        for name in ("feats.ark", "ivectors.ark", case["expected"])
    )
    ivectors = torch.stack(ivectors) if network.ivector_dim else None
    lengths = torch.tensor([len(each) for each in features])
    batch = network(torch.nn.utils.rnn.pad_sequence(features, True, np.nan), ivectors, lengths)
    assert network.output_lengths(lengths).tolist() == [len(each) for each in expected]
    for item, wanted in enumerate(expected):
        alone = network(features[item][None], None if ivectors is None else ivectors[[item]])
        torch.testing.assert_close(alone[0], wanted, atol=1e-4, rtol=0)
        torch.testing.assert_close(batch[item, : len(wanted)], wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("suffix", ["raw", "txt"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["expected"])
def test_networks_compute_what_kaldi_did(case, suffix):
    check(MADE, case, suffix)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["expected"])
def test_the_convolution_of_large_layers_computes_what_kaldi_did(case, monkeypatch):
    monkeypatch.setattr(products, "MIN_WEIGHTS_TO_CONVOLVE", 0)
    check(MADE, case, "raw")


@pytest.mark.full
@pytest.mark.usefixtures("kaldi_programs")
def test_the_same_shapes_with_other_weights(tmp_path):
    for case in shapes.make(tmp_path, seed=1):
        check(tmp_path, case, "raw")


def random_config(random):
    """Return a config with random descriptors, some of which are recurrent."""
    lines, names = [], ["input"]

    def required(depth=0):
        name, offset = random.choice(names[-3:]), random.integers(-3, 4)
        shifted = f"Offset({name}, {offset})"
        forms = [name, shifted, shifted, f"Round({name}, {abs(offset) + 1})"]
        if depth < 2 and random.random() < 0.5:
            inner, other = required(depth + 1), required(2)
            forms = [f"Sum({inner}, {other})", f"Failover(Offset({other}, {offset}), {other})"]
            forms += [f"Sum({inner}, IfDefined({other}))", f"Offset({inner}, {offset})"]
        return random.choice(forms)

    for layer in range(random.integers(2, 5)):
        delay = random.choice([0, 0, -1, -2, -3, 1, 2])
        third = f"IfDefined(Offset(t{layer}, {delay}))" if delay else f"IfDefined({required(2)})"
        terms = f"Append({required()}, {required()}, {third})"
        lines.append(f"a{layer} = Affine input-dim=18 output-dim=6 < {terms}")
        lines.append(f"t{layer} = Tanh dim=6 < a{layer}")
        offsets = ",".join(map(str, random.integers(1, 4) * np.arange(-1, random.integers(1, 3))))
        lines.append(f"c{layer} = Tdnn input-dim=6 output-dim=6 time-offsets={offsets} < t{layer}")
        names.append(f"{random.choice(['t', 'c'])}{layer}")
    return "\n".join([*lines, f"output = Offset({names[-1]}, {random.integers(-2, 3)})"])


@pytest.mark.full
@pytest.mark.usefixtures("kaldi_programs")
@pytest.mark.parametrize("seed", range(40))
def test_random_descriptors_compute_what_kaldi_does(seed, tmp_path):
    random = np.random.default_rng(seed)
    options = [
        {"frame_subsampling_factor": int(random.integers(1, 4))} | chunks
        for chunks in ({}, shapes.BOTH_WAYS)
    ]
    shapes.write_inputs(tmp_path, seed)
    for case in shapes.add_nnet3(tmp_path, "random", random_config(random), options, seed):
        check(tmp_path, case, "raw")


@pytest.mark.parametrize("name", sorted({case["model"] for case in CASES}))
def test_gradients_equal_finite_differences_and_reach_every_parameter(name):
    network = kaldi.load_nnet(MADE / f"{name}.raw").double()
    torch.manual_seed(0)
    features = torch.randn(2, 7, shapes.DIM, dtype=torch.float64, requires_grad=True)
    ivector = torch.randn(2, network.ivector_dim).double() if network.ivector_dim else None

    def outputs(features):
        first, second = network(features, ivector, torch.tensor([7, 4]))
        return torch.cat([first, second[:4]])

    assert torch.autograd.gradcheck(outputs, features, fast_mode=True)
    outputs(features).square().sum().backward()
    assert all(each.grad.isfinite().all() and each.grad.any() for each in network.parameters())


@pytest.mark.parametrize("seed", range(20))
def test_the_kernel_for_small_layers_is_a_convolution(seed):
    random = np.random.default_rng(seed)
    batch, dim, taps, stride, dilation = random.integers(1, [4, 40, 4, 4, 4]).tolist()
    time, outputs = random.integers(25, 90), random.integers(32, 100)
    frames = torch.randn(batch, time, dim)
    weight, bias = torch.randn(outputs, taps, dim), torch.randn(outputs)
    expected = torch.conv1d(frames.mT, weight.mT, bias, stride, dilation=dilation).mT
    actual = convolve(frames.numpy(), stride, dilation, weight.flatten(1).numpy().T, bias.numpy())
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    with torch.no_grad():
        actual = products.affine(
            Taps(frames, stride, dilation), weight=weight.flatten(1), bias=bias
        )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_subsampling_skips_the_work():
    def frames_computed(**options):
        network, counts = kaldi.load_nnet(MADE / "tdnn.raw", **options), []
        network.layers.c.register_forward_hook(lambda *call: counts.append(call[2].shape[1]))
        network(torch.zeros(1, 300, 6), torch.zeros(1, 3))
        return counts

    assert (frames_computed(), frames_computed(frame_subsampling_factor=3)) == ([300], [100])


def test_online_ivectors_serve_the_chunk_around_them():
    features, ivectors = torch.randn(1, 40, 6), torch.randn(1, 8, 3)
    online = kaldi.load_nnet(MADE / "tdnn.raw", online_ivector_period=5, frames_per_chunk=16)
    whole = kaldi.load_nnet(MADE / "tdnn.raw")
    pieces = [
        whole(features, ivectors[:, row])[:, start : start + 16]
        for start, row in ((0, 7 // 5), (16, 23 // 5), (32, 35 // 5))
    ]
    torch.testing.assert_close(online(features, ivectors), torch.cat(pieces, 1))


def test_any_node_can_be_the_output_and_the_softmax_can_go():
    inputs = torch.randn(1, 9, 6), torch.randn(1, 3)
    logits = kaldi.load_nnet(MADE / "tdnn.raw", no_softmax=True)(*inputs)
    torch.testing.assert_close(logits.log_softmax(-1), kaldi.load_nnet(MADE / "tdnn.raw")(*inputs))
    inner = kaldi.load_nnet(MADE / "tdnn.raw", output_node="g")(*inputs)
    torch.testing.assert_close(logits[:, 2:], inner[:, :-2])


def test_a_network_prints_copies_and_pickles():
    network = kaldi.load_nnet(MADE / "recurrent.raw", frame_subsampling_factor=3)
    assert "(a): Tdnn(6 -> 5, reads input)" in str(network)
    assert "frame_subsampling_factor=3" in str(network)
    features = torch.randn(1, 9, 6)
    expected = network(features).detach()
    copies = copy.deepcopy(network), pickle.loads(pickle.dumps(network))
    network.layers.gates.weight.data.zero_()
    assert not torch.equal(network(features), expected)
    assert all(torch.equal(each(features), expected) for each in copies)


def test_older_spellings_load(tmp_path):
    text = (MADE / "nnet1.txt").read_text()
    old = re.sub("</?Nnet>|<!EndOfComponent>", "", text).replace("<Splice>", "<splice>")
    (tmp_path / "old").write_bytes(old.lstrip().replace("\n", "\r\n").encode())
    features = torch.randn(1, 5, 6)
    expected = kaldi.load_nnet(MADE / "nnet1.txt")(features)
    assert torch.equal(kaldi.load_nnet(tmp_path / "old")(features), expected)


@pytest.mark.parametrize(
    ("model", "old", "new", "message"),
    [
        (
            "tdnn",
            "NoOpComponent",
            "DistributeComponent",
            "'f' of node 'f' is a DistributeComponent",
        ),
        ("nnet2", "SoftHingeComponent", "DctComponent", "component 10 is a DctComponent, which"),
        ("nnet1", "<Dropout>", "<KlHmm>", "is a KlHmm, which Harken does not support"),
        ("tdnn", "<BackpropScale>", "<ForwardScale>", "the field <ForwardScale>"),
        ("tdnn", "<Count> 100", "<Count> 0", "no statistics"),
        (
            "tdnn",
            "input=d",
            "input=b",
            "node 'e' cannot be built: its BatchNorm takes 8 values, not 4",
        ),
        ("tdnn", "input=d", "input=dd", "it reads 'dd'"),
        ("tdnn", "input=d", "input=e", "needs itself"),
        ("tdnn", "input=d", "input=Offset(e, -1)", "needs itself"),
        ("tdnn", "input=d", "input=Mean(d)", "'Mean' is not a descriptor"),
        ("tdnn", "input=d", f"input={'IfDefined(' * 99}d{')' * 99}", "nested over 32 deep"),
        ("tdnn", "input=d", "input=Offset(d, 99999999)", "from -10,000 to 10,000"),
        ("descriptors", "Switch(x,", "Switch(Offset(x, 1),", "branches differ in context"),
        ("recurrent", "Offset(m, -6)", "Offset(m, 6)", "both earlier and later"),
        ("recurrent", "Offset(m, -6)", "Round(m, 6)", "inside its own recurrence"),
    ],
)
def test_a_network_that_cannot_run_says_why(model, old, new, message, tmp_path):
    text = (MADE / f"{model}.txt").read_text()
    assert old in text
    (tmp_path / "bad").write_text(text.replace(old, new))
    with pytest.raises(kaldi.Error, match=re.escape(message)):
        kaldi.load_nnet(tmp_path / "bad")


def test_networks_inside_networks_have_a_limit(tmp_path):
    nested = "<Nnet> <ParallelComponent> 2 2 <NestedNnetCount> 1 <NestedNnet> 1 "
    (tmp_path / "deep").write_text(nested * 5000)
    with pytest.raises(kaldi.Error, match="nested over 32 deep"):
        kaldi.load_nnet(tmp_path / "deep")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_node": "outptu"}, "Did you mean 'output'"),
        ({"subsampling_factor": 3}, "Did you mean 'frame_subsampling_factor'"),
        ({"apply_log": True}, "gives no probabilities"),
        ({"use_priors": True}, "0 usable priors for 8 outputs"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(ConfigError, match=message):
        kaldi.load_nnet(MADE / "tdnn.raw", **options)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((torch.zeros(5, 6),), r"\(batch, time, 6\), not \(5, 6\)"),
        ((torch.zeros(1, 5, 7),), r"\(batch, time, 6\), not \(1, 5, 7\)"),
        ((torch.zeros(1, 5, 6),), r"ivector of shape \(1, 3\), not None"),
        ((torch.zeros(1, 5, 6), torch.zeros(1, 2, 3)), "online_ivector_period"),
        ((torch.zeros(1, 5, 6), torch.zeros(1, 3), [6]), "integers from 0 to 5"),
    ],
)
def test_wrong_inputs_are_named(inputs, message):
    with pytest.raises(DataError, match=message):
        kaldi.load_nnet(MADE / "tdnn.raw")(*inputs)


def test_no_frames_give_no_frames():
    assert kaldi.load_nnet(MADE / "cnn.raw")(torch.zeros(2, 0, 6)).shape == (2, 0, 4)


def test_inspect_shows_layers_context_and_size(harken_cli):
    shown = harken_cli("inspect", MADE / "tdnn.raw").out
    assert "9 frames left, 7 right" in shown
    assert f"{15 * 8 + 8 + 24 * 4 + 8 * 8 + 8} parameters" in shown
    assert re.search(r"^b +Tdnn +4 +96 +a$", shown, re.MULTILINE)
    refused = harken_cli("export", MADE / "feats.ark", "x.onnx", status=1)
    assert "expected <Nnet3> or <Nnet>" in refused.err


def test_the_manual_lists_every_component():
    manual = (MADE.parents[2] / "docs/kaldi.md").read_text()
    kinds = [*components.NNET2, *components.NNET3, *nnet1.NNET1]
    assert [k for k in kinds if not re.search(rf"\b{k.removesuffix('Component')}\b", manual)] == []


@torch.no_grad()
def test_priors_turn_log_posteriors_into_log_likelihoods(tmp_path):
    priors, frames = torch.tensor([0.4, 0.3, 0.15, 0.1, 0.05]), torch.randn(1, 4, 23)
    listed = " ".join(map(str, priors.tolist()))
    text = experiment.network(with_ivectors=False).replace("<Priors> [", f"<Priors> [ {listed}")
    (path := tmp_path / "final.mdl").write_text(text)
    posteriors, likelihoods = (
        kaldi.load_nnet(path, use_priors=use)(frames) for use in (False, True)
    )
    torch.testing.assert_close(likelihoods, posteriors - priors.log())


@torch.no_grad()
def test_the_gru_nonlinearity_is_pytorchs_cell_where_its_weights_are_diagonal():
    """Kaldi resets the state before the product and PyTorch after, which is then the same."""
    cell, inputs, state = torch.nn.GRUCell(4, 4, bias=False), torch.randn(3, 4), torch.randn(3, 4)
    cell.weight_hh[8:] *= torch.eye(4)
    from_inputs, from_state = inputs @ cell.weight_ih.T, state @ cell.weight_hh.T
    reset, update = (from_inputs + from_state)[:, :8].sigmoid().chunk(2, 1)
    frames = torch.cat([update, reset, from_inputs[:, 8:], state], 1)
    torch.testing.assert_close(
        operations.gru(frames, cell.weight_hh[8:])[:, 4:], cell(inputs, state)
    )
