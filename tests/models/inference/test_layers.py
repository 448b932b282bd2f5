"""Each layer for decoding, beside PyTorch's plain one."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import torch
from torch import nn

from harken.models.inference import hardware, int8_kernels
from harken.models.inference.attention import CpuAttention, CudaAttention
from harken.models.inference.linear import BFloat16Linear, Int8Linear
from harken.models.inference.recurrent import StepwiseLstm
from harken.models.layers import masks
from harken.models.layers.attention import DotProductAttention, RelativePositions
from harken.models.layers.feed_forward import two_layers
from harken.models.parakeet.cpu_subsampling import CpuSubsampling
from harken.models.parakeet.description import FastConformerConfig
from harken.models.parakeet.encoder import SeparableSubsampling
from harken.search.pruning import log_sum_exp

needs_onednn = pytest.mark.skipif(not hardware.has_onednn(), reason="needs an x86 processor")


@pytest.fixture(autouse=True)
def _decoding():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def test_a_row_is_rotated_by_hadamards_matrix_and_rounded():
    values = np.random.default_rng(0).normal(size=(5, 256)).astype(np.float32)
    values[0] = 0
    codes, scales = np.empty(values.shape, np.uint8), np.empty(5, np.float32)
    int8_kernels.quantise(values, 63, 64, codes, scales)
    rotated = values.reshape(-1, 128) * int8_kernels._SIGNS @ scipy.linalg.hadamard(128) / 128**0.5
    steps = rotated.reshape(5, -1) / scales[:, None]
    assert np.abs(codes - 64.0 - steps).max() <= 0.501
    assert np.abs(codes - 64.0).max(1).tolist() == [0, 63, 63, 63, 63]


@needs_onednn
@pytest.mark.parametrize("is_stepwise", [False, True])
@pytest.mark.parametrize("outputs", [128, 37])
def test_int8_is_near_and_the_same_in_any_batch(is_stepwise, outputs):
    plain, inputs = nn.Linear(256, outputs), torch.randn(2, 50, 256)
    inputs[0] *= 1000
    actual = (layer := Int8Linear(plain, is_stepwise))(inputs)
    assert error(actual[1], plain(inputs[1])) < 0.02
    assert torch.equal(actual[1, 7:8], layer(inputs[1, 7:8]))
    assert error(layer.weight, plain.weight) < 0.02


@needs_onednn
def test_an_outlier_leaves_the_other_channels_their_bits():
    plain, inputs = nn.Linear(256, 64, bias=False), torch.randn(50, 256)
    inputs[:, 3], plain.weight[:, 3] = 100, 0
    step = 100 / 127
    unrotated = error(plain((inputs / step).round() * step), plain(inputs))
    assert error(Int8Linear(plain, False)(inputs), plain(inputs)) < unrotated / 2


@needs_onednn
@pytest.mark.parametrize("activation", [nn.SiLU(), nn.GELU(), nn.ReLU(), nn.Tanh()])
def test_two_layers_in_one_pass(activation):
    first, second, inputs = nn.Linear(128, 384), nn.Linear(384, 50), 4 * torch.randn(30, 128)
    expected, ours = second(activation(first(inputs))), [Int8Linear(first, False)]
    ours.append(Int8Linear(second, True))
    assert error(two_layers(ours[0], activation, ours[1], inputs), expected) < 0.03
    halved = BFloat16Linear(first), activation, BFloat16Linear(second)
    assert 0 < error(two_layers(*halved, inputs), expected) < 0.01


@needs_onednn
@pytest.mark.parametrize("limit", ["AVX2", pytest.param("AVX512_CORE", marks=pytest.mark.full)])
def test_without_vnni_no_sum_overflows(limit):
    """The row and the weights are such that every code is at its limit."""
    code = """if True:
        import torch, scipy.linalg
        from harken.models.inference import hardware, int8_kernels, linear
        row = torch.tensor(int8_kernels._SIGNS * scipy.linalg.hadamard(128).sum(0) / 128).float()
        layer = linear.Int8Linear(linear.linear_from_weight(row.repeat(64, 1)), False)
        assert not hardware.has_exact_int8_sums() and not hardware.has_bfloat16()
        assert torch.allclose(layer(row.repeat(40, 1)), row @ row, atol=1e-3)
    """
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": limit}
    subprocess.run([sys.executable, "-c", code], check=True, env=environment)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("is_relative", [False, True])
@pytest.mark.parametrize("size", [32, 24])
def test_attention_is_near_and_padding_changes_no_bit(dtype, is_relative, size):
    lengths, layer, ours = [21, 40, 1, 16], nn.Linear(2 * size, 2 * size), CpuAttention(dtype)
    query, key, value = torch.randn(4, 40, 3, 2, size).permute(2, 0, 3, 1, 4)
    biases = torch.randn(2, 2, 1, size)
    mask = masks.length_mask(torch.tensor(lengths), 40)[:, None, None]

    def attend(module, span, mask):
        distances = RelativePositions(layer, *biases) if is_relative else None
        return module(query[span], (key[span] + 9, value[span]), mask, distances)

    expected, actual = (attend(each, ..., mask) for each in (DotProductAttention(), ours))
    for row, length in enumerate(lengths):
        span = slice(row, row + 1), slice(None), slice(length)
        assert error(actual[span], expected[span]) < (0.01 if dtype == torch.bfloat16 else 1e-3)
        assert torch.equal(attend(ours, span, None), actual[span])


@pytest.mark.parametrize("count", [1, 5, 30])
@pytest.mark.parametrize("kind", [lambda: CpuAttention(torch.float32), CudaAttention])
def test_attention_to_a_stored_memory(kind, count):
    query, (key, value) = torch.randn(3, 2, count, 32), torch.randn(2, 3, 2, 37, 32)
    mask, ours = masks.length_mask(torch.tensor([37, 3, 16]), 37)[:, None, None], kind()
    actual = ours(query, (ours.store(key), ours.store(value)), mask)
    assert error(actual, DotProductAttention()(query, (key, value), mask)) < 0.01


def test_a_stepped_lstm_is_pytorchs():
    plain, inputs, state = nn.LSTM(8, 8, 2, batch_first=True), torch.randn(3, 4, 8), None
    ours, expected = StepwiseLstm(copy.deepcopy(plain)), plain(inputs)[0]
    for step in range(4):
        actual, state = ours(inputs[:, step : step + 1], state)
        torch.testing.assert_close(actual[:, 0], expected[:, step])


@pytest.mark.parametrize("size", [1, 7, 16, 1001])
def test_log_totals_are_scipys(size):
    logits = np.random.default_rng(size).normal(0, 30, (2, 3, size))
    logits[..., 1::3] = -np.inf
    np.testing.assert_allclose(log_sum_exp(logits), scipy.special.logsumexp(logits, -1), atol=1e-4)


@pytest.mark.parametrize(("bins", "halvings"), [(32, 3), (21, 2), (13, 4)])
def test_the_fused_subsampling_is_the_plain_one(bins, halvings):
    config = FastConformerConfig(width=8, channels=16, halvings=halvings)
    plain, lengths = SeparableSubsampling(config, bins), torch.tensor([40, 37, 18, 3, 1])
    features = torch.randn(5, 40, bins)
    expected, counts = plain(features, lengths)
    actual, actual_counts = CpuSubsampling(plain)(features, lengths)
    real = masks.length_mask(counts, expected.shape[1])
    assert torch.equal(actual_counts, counts)
    torch.testing.assert_close(actual[real], expected[real])
