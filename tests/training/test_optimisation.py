import pytest
import torch

from harken.training.config import TrainConfig
from harken.training.muon import Muon
from harken.training.optimisation import learning_rate


@pytest.mark.parametrize(
    ("decay", "shares"),
    [("inverse_sqrt", [0.01, 0.5, 1, 0.5, 0.1**0.5]), ("linear", [0.01, 0.5, 1, 0.6733, 0.02])],
)
def test_the_rate_warms_up_and_falls(decay, shares):
    config = TrainConfig(learning_rate=1, warmup_steps=100, decay=decay)
    rates = [learning_rate(config, step, step / 1000) for step in (1, 50, 100, 400, 1000)]
    assert rates == pytest.approx(shares, rel=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_muon_moves_as_pytorchs_does(dtype):
    torch.manual_seed(0)
    ours = [torch.randn(shape) for shape in [(8, 24), (24, 8), (16, 16)]]
    theirs = [matrix.clone() for matrix in ours]
    optimizers = [
        Muon(ours, 0.1, 0.2, dtype),
        torch.optim.Muon(theirs, lr=0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(5):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)
