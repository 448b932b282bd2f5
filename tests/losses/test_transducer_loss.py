import itertools
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
import torch

from harken import simd
from harken.errors import DataError
from harken.losses import piecewise_transducer_loss, transducer, transducer_loss
from harken.losses.transducer import joint_logits


def brute_force(logits, targets, lengths, target_lengths, blank):
    """The sum over every order of blanks and labels that ends in a blank."""
    losses = []
    for scores, labels, frames, count in zip(logits, targets, lengths, target_lengths, strict=True):
        scores, paths = scores[:frames, : count + 1].double().log_softmax(-1), []
        for label_steps in itertools.combinations(range(frames + count - 1), count):
            time = position = total = 0
            for step in range(frames + count):
                total = (
                    total
                    + scores[time, position, labels[position] if step in label_steps else blank]
                )
                time, position = time + (step not in label_steps), position + (step in label_steps)
            paths.append(total)
        losses.append(-torch.stack(paths).logsumexp(0))
    return torch.stack(losses)


def random_case(seed, tokens):
    """The logits are padded with NaN, and the targets with -1."""
    random = np.random.default_rng(seed)
    lengths, target_lengths = random.integers(1, 6, 3).tolist(), random.integers(0, 4, 3).tolist()
    blank = int(random.choice([0, tokens - 1]))
    logits = torch.full((3, max(lengths) + seed % 2, max(target_lengths) + 1, tokens), torch.nan)
    targets = torch.full((3, max(target_lengths)), -1)
    for item, (frames, count) in enumerate(zip(lengths, target_lengths, strict=True)):
        logits[item, :frames, : count + 1] = torch.tensor(
            random.normal(9, 3, (frames, count + 1, tokens))
        )
        targets[item, :count] = torch.tensor(random.integers(0, tokens - 1, count) + (blank == 0))
    return logits.requires_grad_(), targets, lengths, target_lengths, blank


def check_against_brute_force(seed, tokens, device="cpu"):
    logits, targets, lengths, target_lengths, blank = random_case(seed, tokens)
    weights = torch.tensor([1.0, -2.0, 0.5])
    expected = brute_force(logits, targets, lengths, target_lengths, blank)
    sizes = torch.tensor(lengths), torch.tensor(target_lengths, dtype=torch.int32)
    actual = transducer_loss(logits.to(device), targets.int(), *sizes, blank, "none").cpu()
    torch.testing.assert_close(actual, expected.float(), atol=2e-5, rtol=1e-5)
    gradients = [
        torch.autograd.grad(each @ weights.to(each), logits) for each in (actual, expected)
    ]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("tokens", [2, 5, 16, 37, 64])
@pytest.mark.parametrize("seed", range(6))
def test_loss_and_gradient_equal_brute_force(seed, tokens):
    check_against_brute_force(seed, tokens)


_INTERPRETED = """
from harken.losses import transducer, transducer_triton
from tests.losses.test_transducer_loss import check_against_brute_force
transducer._kernels = lambda tensor: transducer_triton
transducer_triton._MAX_BLOCK = 16
for seed, tokens in enumerate([2, 5, 16, 37, 5, 5]):
    check_against_brute_force(seed, tokens)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")
def test_the_triton_kernels_equal_brute_force_in_its_interpreter():
    subprocess.run(
        [sys.executable, "-c", _INTERPRETED], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True
    )


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")
@pytest.mark.parametrize(
    ("kernel", "types"),
    [
        ("_edge_scores", "*bf16 *i64 *fp32 *fp32 i32 i32"),
        ("_logit_gradients", "*fp16 *fp32 *i64 *fp32 *fp16 i32 i32"),
        ("_forward_backward", "*fp32 *i64 *fp64 *fp64 *fp32 *fp32 i32 i32"),
    ],
)
def test_the_triton_kernels_compile_for_a_gpu(kernel, types, tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    from harken.losses import transducer_triton

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    function = getattr(transducer_triton, kernel)
    signature = dict(zip(function.arg_names, [*types.split(), "constexpr"], strict=True))
    source = triton.compiler.ASTSource(function, signature, {"block": 128})
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]


@pytest.mark.full
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_equals_brute_force():
    for seed, tokens in enumerate([2, 37, 5000]):
        check_against_brute_force(seed, tokens, "cuda")


def test_double_precision_passes_a_gradient_check_and_reductions_reduce():
    logits = torch.randn(2, 3, 3, 20, dtype=torch.float64, requires_grad=True)
    rest = torch.tensor([[1, 1], [2, 0]]), torch.tensor([3, 2]), torch.tensor([2, 1])
    assert torch.autograd.gradcheck(lambda x: transducer_loss(x, *rest), logits, fast_mode=True)
    each = transducer_loss(logits, *rest, reduction="none")
    assert transducer_loss(logits, *rest) == each.mean()
    assert transducer_loss(logits, *rest, reduction="sum") == each.sum()
    assert transducer_loss(logits.bfloat16(), *rest).item() == pytest.approx(
        each.mean().item(), rel=0.01
    )


def test_threads_change_nothing(monkeypatch):
    logits = torch.randn(3, 40, 20, 1000, requires_grad=True)
    rest = torch.randint(1, 1000, (3, 19)), torch.tensor([40, 30, 9]), torch.tensor([19, 4, 11])
    alone = torch.autograd.grad(transducer_loss(logits, *rest), logits)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert torch.equal(*alone, *torch.autograd.grad(transducer_loss(logits, *rest), logits))


@pytest.mark.parametrize("budget", [1, 400, 10**6])
def test_pieces_give_the_loss_and_gradients_of_the_whole(budget, monkeypatch):
    monkeypatch.setattr(transducer, "PIECE_VALUES", budget)
    out, largest = torch.nn.Linear(8, 20), []
    frames, predictions = (torch.randn(3, size, 8, requires_grad=True) for size in (9, 5))
    rest = torch.randint(1, 20, (3, 4)), torch.tensor([9, 4, 1]), torch.tensor([2, 4, 0])

    def join(*inputs):
        largest.append((logits := joint_logits(*inputs)).numel())
        return logits

    monkeypatch.setattr(transducer, "joint_logits", join)
    inputs = [frames, predictions, *out.parameters()]
    whole = transducer_loss(out((frames[:, :, None] + predictions[:, None]).tanh()), *rest)
    expected = [whole, *torch.autograd.grad(whole, inputs)]
    for is_mixed, tolerance in ((False, 1e-5), (True, 0.05)):
        with torch.autocast("cpu", torch.bfloat16, is_mixed):
            pieces = piecewise_transducer_loss(frames, predictions, out, *rest)
        actual = [pieces, *torch.autograd.grad(pieces, inputs)]
        torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)
    assert max(largest) <= max(budget, 5 * 20)


@pytest.mark.parametrize(
    ("targets", "frames", "count", "message"),
    [
        ([1, 2, 3], 3, 2, r"need targets of shape \(1, 2\)"),
        ([1, 2], 4, 2, "logit_lengths must be 1 to 3"),
        ([1, 2], 0, 2, "logit_lengths must be 1 to 3"),
        ([1, 2], 3, 3, "target_lengths 0 to 2"),
        ([1, 20], 3, 2, "below 20"),
        ([1, 0], 3, 2, "must differ"),
    ],
)
def test_no_wrong_index_reaches_a_kernel(targets, frames, count, message):
    with pytest.raises(DataError, match=message):
        transducer_loss(
            torch.zeros(1, 3, 3, 20), *(torch.tensor([each]) for each in (targets, frames, count))
        )


def test_the_vector_exponential():
    @numba.njit
    def apply(values):
        for offset in range(0, len(values), simd.LANES):
            simd.store(values, offset, simd.exp(simd.load(values, offset)))
        return values

    values = np.append(np.linspace(-60, 88, 16 * 999 - 1), np.nan).astype(np.float32)
    np.testing.assert_allclose(apply(values.copy()), np.exp(values.astype(float)), rtol=4e-7)
