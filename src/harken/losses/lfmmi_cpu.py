"""The passes of `lfmmi_torch` as kernels for a CPU. `lfmmi` has checked every shape and index."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from harken.collate.chain_graphs import ChainGraph, ChainGraphBatch
from harken.simd import LANES, aligned_zeros, inline, kernel, load, maximum, splat, store

_NEGLIGIBLE = 1e-20  # below this, products would soon be denormal, and very slow
_u64 = np.uint64  # Numba skips its test for negative indices if they are unsigned
_Arrays = tuple[ndarray, ...]


def _arrays(graph: ChainGraph | ChainGraphBatch, way: str) -> _Arrays:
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
def _numerator(scores: ndarray, graph: _Arrays, occupancy: ndarray) -> float:
    """The forward pass stores each arc's share of its target; the backward pass splits by them."""
    arcs, weights, ranges, initial, finals, _ = graph
    shares = np.zeros((len(scores), ranges.max()), np.float32)
    alphas, following, terms = (
        initial.astype(np.float64),
        np.empty(len(initial)),
        np.empty(len(arcs)),
    )
    for time, frame in enumerate(scores):
        for state in range(len(alphas)):
            incoming, peak, total = (
                range(_u64(ranges[state, 0]), _u64(ranges[state, 1])),
                -np.inf,
                0.0,
            )
            for arc in incoming:
                terms[arc] = alphas[_u64(arcs[arc, 0])] + weights[arc] + frame[_u64(arcs[arc, 2])]
                peak = max(peak, terms[arc])
            for arc in incoming:
                gap = terms[arc] - peak
                terms[arc] = 1 if gap == 0 else math.exp(gap) if gap > -30 else 0
                total += terms[arc]
            following[state] = peak + math.log(total) if total > 1 else peak
            for arc in incoming:
                shares[time, arc] = terms[arc] / max(total, 1)
        alphas, following = following, alphas
    peak = (alphas + finals).max()
    if peak == -np.inf:
        return -np.inf
    following = np.exp(alphas + finals - peak)
    total = following.sum()
    following /= total
    for time in range(len(scores) - 1, -1, -1):
        alphas[:] = 0
        for state in range(len(alphas)):
            if following[state] > _NEGLIGIBLE:
                for arc in range(ranges[state, 0], ranges[state, 1]):
                    flow = following[state] * shares[time, arc]
                    alphas[arcs[arc, 0]] += flow
                    occupancy[time, arcs[arc, 2]] += flow
        alphas, following = following, alphas
    return peak + math.log(total)


class _Bundles(NamedTuple):
    """The arcs that share a target and a pdf are a bundle, which takes its emission only once.

    Attributes:
        targets, pdfs: each bundle's target state and pdf.
        entering: for each bundle the range of its arcs, then each arc's source and probability.
        leaving: for each state the range of its arcs, then each arc's bundle and probability.
    """

    targets: ndarray
    pdfs: ndarray
    entering: _Arrays
    leaving: _Arrays


def _bundle(graph: ChainGraph, width: int) -> _Bundles:
    """Group the arcs. States, bundles and pdfs are given as the offsets of their vectors."""
    sources, targets, pdfs = graph.forward_transitions.numpy().astype(np.int64).T
    probs = graph.forward_transition_probs.float().numpy()
    keys, bundles = np.unique(targets * width + pdfs, return_inverse=True)

    def sorted_by(rows: ndarray, count: int, columns: ndarray) -> _Arrays:
        order = np.argsort(rows, kind="stable")
        firsts = np.searchsorted(rows[order], np.arange(count + 1))
        return firsts.astype(np.uint32), (columns[order] * LANES).astype(np.int32), probs[order]

    entering = sorted_by(bundles, len(keys), sources)
    leaving = sorted_by(sources, graph.num_states, bundles)
    return _Bundles(keys // width * LANES, keys % width * LANES, entering, leaving)


def denominator(
    emissions: Tensor, lengths: Tensor, graph: ChainGraph, leak: float
) -> tuple[Tensor, Tensor]:
    """The utterances share the graph, so each takes a lane of the vectors."""
    occupancy, totals = torch.zeros_like(emissions), np.empty(len(emissions))
    bundles = _bundle(graph, emissions.shape[2])
    *_, initial, finals, leaks = _arrays(graph, "forward")
    states = initial, finals, (leak * leaks).astype(np.float32)
    for items in map(Tensor.numpy, lengths.argsort().split(LANES)):
        sizes = lengths.numpy()[items]
        # Only the lanes in use are kept: each vector overwrites the rest of the one before.
        history = np.zeros((sizes.max() + 1) * len(initial) * len(items) + LANES, np.float32)
        scales = np.empty((sizes.max() + 1, LANES), np.float32)
        batch = emissions.numpy(), items, sizes
        end_sums = _forward(batch, bundles, states, history, scales)
        _backward(batch, bundles, states, history, scales, end_sums, occupancy.numpy())
        logs = np.log(scales[:, : len(items)], dtype=np.float64).cumsum(0)
        totals[items] = logs[sizes, np.arange(len(items))] + np.log(end_sums)
    return torch.from_numpy(totals), occupancy


@inline
def _multiply(matrix: _Arrays, vectors: ndarray, out: ndarray) -> None:
    """Sparse matrix times vectors. Each row has two sums, to hide the latency of addition."""
    firsts, offsets, probs = matrix
    for row in range(len(firsts) - 1):
        arc, end, even, odd = (
            _u64(firsts[_u64(row)]),
            _u64(firsts[_u64(row + 1)]),
            splat(0),
            splat(0),
        )
        while arc + _u64(1) < end:
            even = even + load(vectors, offsets[arc]) * splat(probs[arc])
            odd = odd + load(vectors, offsets[arc + _u64(1)]) * splat(probs[arc + _u64(1)])
            arc += _u64(2)
        if arc < end:
            even = even + load(vectors, offsets[arc]) * splat(probs[arc])
        store(out, row * LANES, even + odd)


@inline
def _into_lanes(batch: _Arrays, time: int, frame: ndarray) -> None:
    emissions, items, _ = batch
    for lane, item in enumerate(items):
        for pdf in range(emissions.shape[2]):
            frame[_u64(pdf * LANES + lane)] = emissions[_u64(item), _u64(time), _u64(pdf)]


@kernel
def _forward(
    batch: _Arrays, bundles: _Bundles, states: _Arrays, history: ndarray, scales: ndarray
) -> ndarray:
    """Fill `history` with each frame's alphas, and `scales`. Returns each utterance's last sum."""
    (emissions, items, lengths), (initial, finals, leaks) = batch, states
    targets, pdfs, entering, _ = bundles
    alphas, arrived = aligned_zeros(len(initial) * LANES), aligned_zeros(len(initial) * LANES)
    frame, end_sums = aligned_zeros(emissions.shape[2] * LANES), np.empty(len(items))
    sums = aligned_zeros(len(pdfs) * LANES)
    frame[:], total = 1, splat(initial.sum())
    for state in range(len(initial)):
        store(arrived, state * LANES, splat(initial[state]))
    for time in range(len(scales)):
        total = maximum(total, splat(1e-30))
        store(scales, time * LANES, total)
        factor, total = splat(1) / total, splat(0)
        for state in range(len(initial)):
            alpha = load(arrived, state * LANES) * factor + splat(leaks[state])
            store(alphas, state * LANES, alpha)
            store(history, (time * len(initial) + state) * len(items), alpha)
            store(arrived, state * LANES, splat(0))
        for lane in np.flatnonzero(lengths == time):
            end_sums[lane] = max((alphas[lane::LANES] * finals).astype(np.float64).sum(), 1e-30)
        if time == len(scales) - 1:
            break
        _into_lanes(batch, time, frame)
        _multiply(entering, alphas, sums)
        for bundle in range(len(pdfs)):
            flow = load(sums, bundle * LANES) * load(frame, pdfs[bundle])
            store(arrived, targets[bundle], load(arrived, targets[bundle]) + flow)
            total = total + flow
    return end_sums


@kernel
def _backward(
    batch: _Arrays,
    bundles: _Bundles,
    states: _Arrays,
    history: ndarray,
    scales: ndarray,
    end_sums: ndarray,
    occupancy: ndarray,
) -> None:
    (emissions, items, lengths), (_, finals, leaks) = batch, states
    targets, pdfs, entering, leaving = bundles
    alphas, sums = aligned_zeros(len(finals) * LANES), aligned_zeros(len(pdfs) * LANES)
    betas, weighted = aligned_zeros(len(finals) * LANES), aligned_zeros(len(pdfs) * LANES)
    frame = aligned_zeros(emissions.shape[2] * LANES)
    posteriors = aligned_zeros(emissions.shape[2] * LANES)
    for time in range(len(scales) - 2, -1, -1):
        # A lane's betas are 0 until its utterance's last frame.
        for ended in np.flatnonzero(lengths == time + 1):
            betas[ended::LANES] = finals / end_sums[ended]
        leaked, factor = splat(0), splat(1) / load(scales, (time + 1) * LANES)
        for state in range(len(finals)):
            leaked = leaked + load(betas, state * LANES) * splat(leaks[state])
            store(alphas, state * LANES, load(history, (time * len(finals) + state) * len(items)))
        _multiply(entering, alphas, sums)  # again, since bundles may far outnumber states
        _into_lanes(batch, time, frame)
        posteriors[:] = 0
        for bundle in range(len(pdfs)):
            beta, pdf = (load(betas, targets[bundle]) + leaked) * factor, pdfs[bundle]
            flow = load(frame, pdf) * beta
            store(posteriors, pdf, load(posteriors, pdf) + load(sums, bundle * LANES) * flow)
            store(weighted, bundle * LANES, flow)
        _multiply(leaving, weighted, betas)
        for lane, item in enumerate(items):
            for pdf in range(emissions.shape[2]):
                occupancy[_u64(item), _u64(time), _u64(pdf)] = posteriors[_u64(pdf * LANES + lane)]
