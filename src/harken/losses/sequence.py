"""The CTC and attention losses, summed over the batch, and the `Reduction` of other losses."""

from typing import Literal, get_args

import torch
from torch import Tensor
from torch.nn import functional

from harken.errors import ConfigError

Reduction = Literal["mean", "sum", "none"]


def check_reduction(reduction: Reduction) -> None:
    if reduction not in get_args(Reduction):
        raise ConfigError(f"reduction is {reduction!r}. Choose mean, sum or none.")


def ctc_loss(logits: Tensor, lengths: Tensor, labels: Tensor, label_lengths: Tensor) -> Tensor:
    """The negative log-probability of the labels, with blank 0.

    Args:
        logits: (batch, time, tokens), with (batch,) `lengths`.
        labels: (batch, length), padded with anything, with (batch,) `label_lengths`.
    """
    log_probs = logits.float().log_softmax(-1).transpose(0, 1)
    return functional.ctc_loss(
        log_probs, labels.clamp(min=0), lengths, label_lengths, reduction="sum"
    )


def smoothed_cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """The KL divergence from a target that spreads `smoothing` over the wrong tokens.

    Args:
        logits: (batch, length, tokens).
        targets: (batch, length), padded with -1.
    """
    log_probs = logits.float().log_softmax(-1)
    right, wrong = 1 - smoothing, smoothing / (logits.shape[-1] - 1)
    shares = torch.tensor([right, smoothing])
    entropy = -float(torch.xlogy(shares, torch.tensor([right, wrong])).sum())
    target_log_probs = log_probs.gather(-1, targets.clamp(min=0)[..., None])[..., 0]
    divergence = -(right - wrong) * target_log_probs - wrong * log_probs.sum(-1) - entropy
    return divergence.masked_fill(targets < 0, 0).sum()
