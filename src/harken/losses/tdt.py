"""The loss of a token-and-duration transducer (Xu and others, 2023).

Each step gives a token or the blank, and the frames to advance by. A blank advances by 1 or more,
and a path ends with a blank that reaches the utterance's end exactly.

The joint network is most of the work, and nearly all cells of a lattice carry no probability. So
all are scored without gradients, and only those that matter are scored again with them.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from harken.losses.transducer import PIECE_VALUES, edge_scores
from harken.simd import kernel

Joint = Callable[[Tensor, Tensor], Tensor]
_TYPICAL_VOCABULARY = 8192


def tdt_loss(
    frames: Tensor,
    predictions: Tensor,
    joint: Joint,
    targets: Tensor,
    frame_lengths: Tensor,
    target_lengths: Tensor,
    durations: Sequence[int],
    min_share: float = 1e-4,
) -> Tensor:
    """The negative log-probability of the targets, summed over the batch. The blank is token 0.

    Args:
        frames: (batch, time, width).
        predictions: (batch, length + 1, width).
        joint: maps (rows, width) frames and predictions to (rows, tokens + durations) logits.
        targets: (batch, length), padded with anything.
        min_share: a cell through which less of the probability passes gets no gradient.
    """
    batch, time, positions = *frames.shape[:2], predictions.shape[1]
    sizes = torch.stack([frame_lengths.cpu(), target_lengths.cpu() + 1], 1)
    in_time = torch.arange(time)[:, None] < sizes[:, :1, None]
    mask = in_time & (torch.arange(positions) < sizes[:, 1:, None])
    is_label = torch.arange(positions) < sizes[:, 1:] - 1
    labels = (functional.pad(targets.cpu(), (0, 1)) * is_label).to(frames.device)
    rows = PIECE_VALUES // _TYPICAL_VOCABULARY * (32 if frames.is_cuda else 1)

    def scores(cells: Tensor) -> Tensor:
        """(cells, 3) indices to the log-probabilities of the blank, the label and each duration."""
        item, frame, position = cells.to(frames.device).T
        logits = joint(frames[item, frame], predictions[item, position])
        dtype, count = torch.promote_types(logits.dtype, torch.float32), len(durations)
        edges = edge_scores(logits[None, None, :, :-count].to(dtype), labels[None, item, position])
        return torch.cat([edges[0, 0], logits[:, -count:].to(dtype).log_softmax(1)], 1)

    lattice = torch.zeros(batch, time, positions, 2 + len(durations), dtype=torch.float64)
    with torch.no_grad():
        lattice[mask] = torch.cat([*map(scores, mask.nonzero().split(rows))]).cpu().double()
    shares, jumps = torch.zeros_like(lattice), np.array(durations)
    total = sum(
        _forward_backward(part[:t, :u].numpy().copy(), jumps, share.numpy())
        for part, share, (t, u) in zip(lattice, shares, sizes.tolist(), strict=True)
    )
    if not torch.is_grad_enabled():
        return frames.new_tensor(-total, dtype=torch.promote_types(frames.dtype, torch.float32))
    is_needed = shares[..., :2].sum(-1) > min_share
    rescored = torch.cat([*map(scores, is_needed.nonzero().split(rows))])
    # The surrogate has the gradient of the total. Its value cancels out.
    surrogate = (rescored * shares[is_needed].to(rescored)).sum()
    return surrogate.detach() - surrogate - total


@kernel
def _forward_backward(scores: ndarray, durations: ndarray, shares: ndarray) -> float:
    """The log-probability of (time, positions, 2 + durations); `shares` gets its gradient."""
    time, positions, _ = scores.shape
    alphas = np.full((time + 1, positions), -np.inf)
    alphas[0, 0] = 0
    for t in range(time):
        for u in range(positions):
            for d, jump in enumerate(durations):
                for is_label in range(0 if jump else 1, 2):
                    if t + jump + is_label <= time and u + is_label < positions:
                        step = alphas[t, u] + scores[t, u, is_label] + scores[t, u, 2 + d]
                        to = t + jump, u + is_label
                        alphas[to] = np.logaddexp(alphas[to], step)
    flow = np.zeros((time + 1, positions))
    flow[time, positions - 1] = 1
    for t in range(time - 1, -1, -1):
        for u in range(positions - 1, -1, -1):
            for d, jump in enumerate(durations):
                for is_label in range(0 if jump else 1, 2):
                    to = t + jump, u + is_label
                    if t + jump + is_label <= time and to[1] < positions and flow[to] > 1e-30:
                        step = alphas[t, u] + scores[t, u, is_label] + scores[t, u, 2 + d]
                        share = flow[to] * np.exp(step - alphas[to])
                        flow[t, u] += share
                        shares[t, u, is_label] += share
                        shares[t, u, 2 + d] += share
    return float(alphas[time, positions - 1])
