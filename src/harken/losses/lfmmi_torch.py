"""LF-MMI's two forward-backward passes in PyTorch's operations: for GPUs, and for float64.

Each gives (batch,) log-probabilities and their (batch, time, pdfs) gradients, the occupancies.
"""

import torch
from torch import Tensor

from harken.collate.chain_graphs import ChainGraph, ChainGraphBatch


def numerator(scores: Tensor, lengths: Tensor, graphs: ChainGraphBatch) -> tuple[Tensor, Tensor]:
    batch, time, _ = scores.shape
    occupancy = torch.zeros_like(scores)
    if not graphs.num_states:
        return scores.new_full((batch,), -torch.inf), occupancy
    sources, targets, pdfs = graphs.forward_transitions.to(scores.device, torch.int64).unbind(-1)
    weights, initial, finals = (
        each.to(scores.device, torch.float64)
        for each in (graphs.forward_transition_probs, graphs.initial_probs, graphs.final_probs)
    )

    def arc_scores(frame: int) -> Tensor:
        return alphas[frame].gather(1, sources) + weights + scores[:, frame].gather(1, pdfs)

    alphas = [initial]
    for frame in range(time):
        arcs = arc_scores(frame)
        peaks = torch.full_like(initial, -torch.inf).scatter_reduce_(1, targets, arcs, "amax")
        peaks = _finite(peaks)
        terms = (arcs - peaks.gather(1, targets)).exp()
        sums = torch.zeros_like(initial).scatter_add_(1, targets, terms)
        alphas.append(peaks + sums.log())
    end_sums = torch.stack(alphas, 1)[torch.arange(batch), lengths] + finals
    totals = end_sums.logsumexp(1)
    final_shares, shares = (end_sums - _finite(totals)[:, None]).exp(), torch.zeros_like(initial)
    for frame in reversed(range(time)):
        shares = torch.where(lengths[:, None] == frame + 1, final_shares, shares)
        arcs = (arc_scores(frame) - _finite(alphas[frame + 1]).gather(1, targets)).exp()
        arcs *= shares.gather(1, targets)
        occupancy[:, frame].scatter_add_(1, pdfs, arcs.to(scores.dtype))
        shares = torch.zeros_like(initial).scatter_add_(1, sources, arcs)
    return totals, occupancy


def _finite(logs: Tensor) -> Tensor:
    return logs.masked_fill(logs == -torch.inf, 0)


def denominator(
    emissions: Tensor, lengths: Tensor, graph: ChainGraph, leak: float
) -> tuple[Tensor, Tensor]:
    """`emissions` are the exponentials of the scores."""
    batch, time, _ = emissions.shape
    sources, targets, pdfs = graph.forward_transitions.to(emissions.device, torch.int64).unbind(-1)
    weights = graph.forward_transition_probs, graph.initial_probs, graph.final_probs
    probs, initial, finals = (each.to(emissions)[:, None] for each in weights)
    leaks = leak * graph.leaky_probs.to(emissions)[:, None]
    frames = emissions.permute(1, 2, 0).contiguous()  # (time, pdfs, batch)
    alphas = emissions.new_empty(time + 1, len(initial), batch)
    scales = emissions.new_empty(time + 1, batch)
    arrived = initial.expand(-1, batch)
    for frame in range(time + 1):
        scales[frame] = arrived.sum(0).clamp(min=1e-30)
        alphas[frame] = arrived / scales[frame] + leaks
        if frame < time:
            arcs = alphas[frame, sources] * probs * frames[frame, pdfs]
            arrived = torch.zeros_like(alphas[0]).index_add_(0, targets, arcs)
    items = torch.arange(batch, device=emissions.device)
    end_sums = (alphas[lengths, :, items] * finals.T).sum(1).clamp(min=1e-30)
    totals = scales.double().log().cumsum(0)[lengths, items] + end_sums.log()
    betas, occupancy = torch.zeros_like(alphas[0]), torch.zeros_like(frames)
    for frame in reversed(range(time)):
        betas = torch.where(lengths == frame + 1, finals / end_sums, betas)
        betas = (betas + (leaks * betas).sum(0)) / scales[frame + 1]
        arcs = probs * frames[frame, pdfs] * betas[targets]
        occupancy[frame].index_add_(0, pdfs, arcs * alphas[frame, sources])
        betas = torch.zeros_like(betas).index_add_(0, sources, arcs)
    return totals, occupancy.permute(2, 0, 1)
