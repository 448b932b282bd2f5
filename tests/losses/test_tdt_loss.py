import math

import pytest
import torch
from transformers.loss.loss_tdt import tdt_loss as their_loss

from harken.losses.tdt import tdt_loss


def problem(seed, durations, tokens=4, time=5, length=3, sharpness=1):
    torch.manual_seed(seed)
    out = torch.nn.Linear(6, tokens + len(durations)).double()
    frames, predictions = (
        torch.randn(3, n, 6).double().requires_grad_() for n in (time, length + 1)
    )
    targets = torch.randint(1, tokens, (3, length))
    lengths = torch.tensor([time, 1, time - 1]), torch.tensor([length, 1, 0])
    targets[torch.arange(length) >= lengths[1][:, None]] = -1
    return frames, predictions, lambda a, b: sharpness * out((a + b).tanh()), targets, *lengths


def every_path(logits, labels, durations, time=0, position=0):
    """Their probabilities, from (frames, places, tokens + durations)."""
    if time >= len(logits):
        return
    tokens, jumps = (
        part.softmax(0) for part in logits[time, position].tensor_split([-len(durations)])
    )
    for jump, prob in zip(durations, jumps.tolist(), strict=True):
        if (time + jump, position) == (len(logits), len(labels)):
            yield tokens[0].item() * prob
        steps = [(0, position)] * bool(jump) + [
            (label, position + 1) for label in labels[position : position + 1]
        ]
        for token, then in steps:
            later = every_path(logits, labels, durations, time + jump, then)
            yield from (tokens[token].item() * prob * rest for rest in later)


@pytest.mark.parametrize("durations", [(0, 1), (0, 1, 2, 3, 4), (0, 1, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_it_sums_every_path(seed, durations):
    frames, predictions, joint, targets, *lengths = given = problem(seed, durations)
    logits, expected = joint(frames[:, :, None], predictions[:, None]), 0
    for part, labels, time, count in zip(logits, targets.tolist(), *lengths, strict=True):
        expected -= math.log(sum(every_path(part[:time], labels[:count], durations)))
    assert tdt_loss(*given, durations).item() == pytest.approx(expected)
    with torch.no_grad():
        assert tdt_loss(*given, durations).item() == pytest.approx(expected)


def test_its_gradient_is_right():
    frames, predictions, *rest = problem(0, durations := (0, 1, 2))
    assert torch.autograd.gradcheck(
        lambda *part: tdt_loss(*part, *rest, durations, min_share=0), (frames, predictions)
    )


def test_it_agrees_with_transformers_although_it_leaves_cells_out():
    durations, scored = [0, 1, 2, 3, 4], []
    frames, predictions, joint, targets, *lengths = problem(1, durations, 40, 30, 12, sharpness=8)
    logits = joint(frames[:, :, None], predictions[:, None])
    theirs = their_loss(
        logits[..., :40],
        logits[..., 40:],
        targets.clamp(min=0),
        *lengths,
        0,
        durations,
        reduction="sum",
    )

    def counting(*sides):
        scored.append(len(sides[0]))
        return joint(*sides)

    ours = tdt_loss(frames, predictions, counting, targets, *lengths, durations)
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5) and scored[1] < scored[0] / 2
    found, expected = (torch.autograd.grad(each, frames)[0] for each in (ours, theirs))
    assert (found - expected).norm() < 1e-3 * expected.norm()
