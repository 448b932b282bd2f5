"""The passes of `lfmmi_torch` as kernels for a CPU. `lfmmi` has checked every shape and index."""

import math

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from harken.collate.chain_graphs import ChainGraph, ChainGraphBatch
from harken.simd import LANES, aligned_zeros, inline, kernel, load, maximum, splat, store

_NEGLIGIBLE = 1e-20  # below this, products would soon be denormal, and very slow
_at = np.uint64  # an unsigned index is not tested for counting from the end


def _arrays(graph: ChainGraph | ChainGraphBatch, way: str) -> tuple[ndarray, ...]:
    names = [f"{way}_{name}" for name in ("transitions", "transition_probs", "transition_indices")]
    names += ["initial_probs", "final_probs", "leaky_probs"]
    return tuple(getattr(graph, name).contiguous().numpy() for name in names)


def numerator(scores: Tensor, lengths: Tensor, graphs: ChainGraphBatch) -> tuple[Tensor, Tensor]:
    occupancy, totals = torch.zeros_like(scores), np.full(len(scores), -np.inf)
    for item, arrays in enumerate(zip(*_arrays(graphs, "backward"), strict=True)):
        if graphs.num_states:
            frames = scores[item, : int(lengths[item])].numpy()
            totals[item] = _numerator(frames, arrays, occupancy[item].numpy())
    return torch.from_numpy(totals), occupancy


@kernel
def _numerator(scores: ndarray, graph: tuple[ndarray, ...], occupancy: ndarray) -> float:
    """Forwards, each arc notes its share of its target. Backwards, occupancies just divide."""
    arcs, weights, ranges, first, finals, _ = graph
    shares = np.zeros((len(scores), ranges.max()), np.float32)
    alphas, later, terms = first.astype(np.float64), np.empty(len(first)), np.empty(len(arcs))
    for time, frame in enumerate(scores):
        for state in range(len(alphas)):
            own, peak, total = range(_at(ranges[state, 0]), _at(ranges[state, 1])), -np.inf, 0.0
            for arc in own:
                terms[arc] = alphas[_at(arcs[arc, 0])] + weights[arc] + frame[_at(arcs[arc, 2])]
                peak = max(peak, terms[arc])
            for arc in own:
                gap = terms[arc] - peak
                terms[arc] = 1 if gap == 0 else math.exp(gap) if gap > -30 else 0
                total += terms[arc]
            later[state] = peak + math.log(total) if total > 1 else peak
            for arc in own:
                shares[time, arc] = terms[arc] / max(total, 1)
        alphas, later = later, alphas
    peak = (alphas + finals).max()
    if peak == -np.inf:
        return -np.inf
    later = np.exp(alphas + finals - peak)
    total = later.sum()
    later /= total
    for time in range(len(scores) - 1, -1, -1):
        alphas[:] = 0
        for state in range(len(alphas)):
            if later[state] > _NEGLIGIBLE:
                for arc in range(ranges[state, 0], ranges[state, 1]):
                    through = later[state] * shares[time, arc]
                    alphas[arcs[arc, 0]] += through
                    occupancy[time, arcs[arc, 2]] += through
        alphas, later = later, alphas
    return peak + math.log(total)


def denominator(
    emissions: Tensor, lengths: Tensor, graph: ChainGraph, leak: float
) -> tuple[Tensor, Tensor]:
    """The utterances share the graph, so each takes a lane of the vectors."""
    occupancy, totals = torch.zeros_like(emissions), np.empty(len(emissions))
    entering, leaving = _arrays(graph, "backward"), _arrays(graph, "forward")
    for items in lengths.argsort().split(LANES):
        own, count = np.zeros(LANES, np.int64), len(items)
        own[:count] = lengths[items].numpy()
        frames = emissions.new_ones(own.max(), emissions.shape[2], LANES)
        frames[..., :count] = emissions[items, : len(frames)].permute(1, 2, 0)
        found = torch.zeros_like(frames)
        logs = _denominator(frames.numpy(), own, entering, leaving, float(leak), found.numpy())
        totals[items.numpy()] = logs[:count]
        occupancy[items, : len(frames)] = found[..., :count].permute(2, 0, 1)
    return torch.from_numpy(totals), occupancy


@inline
def _forwards(
    frames: ndarray, graph: tuple[ndarray, ...], leak: float, alphas: ndarray, scales: ndarray
) -> None:
    arcs, probs, ranges, first, _, leaks = graph
    size, width = len(first) * LANES, frames.shape[1] * LANES
    for time in range(len(frames) + 1):
        now, total = time * size, splat(0)
        for state in range(len(first)):
            arrived = splat(0 if time else first[state])
            for arc in range(_at(ranges[state, 0]), _at(ranges[state, 1] if time else 0)):
                emission = load(frames, (time - 1) * width + arcs[arc, 2] * LANES)
                before = load(alphas, now - size + arcs[arc, 0] * LANES)
                arrived = arrived + before * (splat(probs[arc]) * emission)
            store(alphas, now + state * LANES, arrived)
            total = total + arrived
        total = maximum(total, splat(1e-30))
        store(scales, time * LANES, total)
        factor = splat(1) / total
        for state in range(len(first)):
            at = now + state * LANES
            store(alphas, at, load(alphas, at) * factor + splat(leak * leaks[state]))


@kernel
def _denominator(
    frames: ndarray,
    lengths: ndarray,
    entering: tuple[ndarray, ...],
    leaving: tuple[ndarray, ...],
    leak: float,
    occupancy: ndarray,
) -> ndarray:
    """`frames` and `occupancy` are (time, pdfs, lanes)."""
    arcs, probs, ranges, _, finals, leaks = leaving
    size, width = len(finals) * LANES, frames.shape[1] * LANES
    alphas, scales = (
        aligned_zeros((len(frames) + 1) * size),
        np.empty((len(frames) + 1, LANES), np.float32),
    )
    _forwards(frames, entering, leak, alphas, scales)
    totals, endings = np.empty(LANES), np.empty(LANES, np.float32)
    for lane, length in enumerate(lengths):
        last = alphas[length * size + lane : (length + 1) * size : LANES]
        endings[lane] = max((last * finals).astype(np.float64).sum(), 1e-30)
        totals[lane] = np.log(scales[: length + 1, lane].astype(np.float64)).sum() + np.log(
            endings[lane]
        )

    betas, earlier = aligned_zeros(size), aligned_zeros(size)
    for time in range(len(frames) - 1, -1, -1):
        # A lane's betas are 0 until its utterance's last frame.
        ending, leaked = load(((lengths == time + 1) / endings).astype(np.float32), 0), splat(0)
        for state in range(len(finals)):
            beta = load(betas, state * LANES) + ending * splat(finals[state])
            store(betas, state * LANES, beta)
            leaked = leaked + beta * splat(leak * leaks[state])
        factor = splat(1) / load(scales, (time + 1) * LANES)
        for at in range(0, size, LANES):
            store(betas, at, (load(betas, at) + leaked) * factor)
        for state in range(len(finals)):
            alpha, beta = load(alphas, time * size + state * LANES), splat(0)
            for arc in range(_at(ranges[state, 0]), _at(ranges[state, 1])):
                at = time * width + arcs[arc, 2] * LANES
                onwards = splat(probs[arc]) * load(frames, at) * load(betas, arcs[arc, 1] * LANES)
                store(occupancy, at, load(occupancy, at) + alpha * onwards)
                beta = beta + onwards
            store(earlier, state * LANES, beta)
        betas, earlier = earlier, betas
    return totals
