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


class _Bundles(NamedTuple):
    """The arcs that share a target and a pdf are a bundle, which takes its emission only once.

    Attributes:
        targets, pdfs: of each bundle.
        entering: for each bundle the range of its arcs, then each arc's source and probability.
        leaving: for each state the range of its arcs, then each arc's bundle and probability.
    """

    targets: ndarray
    pdfs: ndarray
    entering: tuple[ndarray, ndarray, ndarray]
    leaving: tuple[ndarray, ndarray, ndarray]


def _bundle(graph: ChainGraph, width: int) -> _Bundles:
    """States, bundles and pdfs are given as the places of their vectors."""
    sources, targets, pdfs = graph.forward_transitions.numpy().astype(np.int64).T
    probs = graph.forward_transition_probs.float().numpy()
    keys, bundles = np.unique(targets * width + pdfs, return_inverse=True)

    def sorted_by(rows: ndarray, count: int, columns: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        order = np.argsort(rows, kind="stable")
        firsts = np.searchsorted(rows[order], np.arange(count + 1))
        return firsts.astype(np.uint32), (columns[order] * LANES).astype(np.int32), probs[order]

    return _Bundles(
        keys // width * LANES,
        keys % width * LANES,
        sorted_by(bundles, len(keys), sources),
        sorted_by(sources, graph.num_states, bundles),
    )


def denominator(
    emissions: Tensor, lengths: Tensor, graph: ChainGraph, leak: float
) -> tuple[Tensor, Tensor]:
    """The utterances share the graph, so each takes a lane of the vectors."""
    occupancy, totals = torch.zeros_like(emissions), np.empty(len(emissions))
    bundles, (*_, first, finals, leaks) = (
        _bundle(graph, emissions.shape[2]),
        _arrays(graph, "forward"),
    )
    states = first, finals, (leak * leaks).astype(np.float32)
    for items in map(Tensor.numpy, lengths.argsort().split(LANES)):
        own = lengths.numpy()[items]
        # Only the lanes in use are kept: each vector overwrites the rest of the one before.
        kept = np.zeros((own.max() + 1) * len(first) * len(items) + LANES, np.float32)
        scales = np.empty((own.max() + 1, LANES), np.float32)
        batch = emissions.numpy(), items, own
        endings = _forwards(batch, bundles, states, kept, scales)
        _backwards(batch, bundles, states, kept, scales, endings, occupancy.numpy())
        logs = np.log(scales[:, : len(items)], dtype=np.float64).cumsum(0)
        totals[items] = logs[own, np.arange(len(items))] + np.log(endings)
    return torch.from_numpy(totals), occupancy


@inline
def _multiply(matrix: tuple[ndarray, ndarray, ndarray], vectors: ndarray, out: ndarray) -> None:
    """A row has two sums at once, since each addition must wait for the one before."""
    firsts, places, probs = matrix
    for row in range(len(firsts) - 1):
        arc, end, even, odd = _at(firsts[_at(row)]), _at(firsts[_at(row + 1)]), splat(0), splat(0)
        while arc + _at(1) < end:
            even = even + load(vectors, places[arc]) * splat(probs[arc])
            odd = odd + load(vectors, places[arc + _at(1)]) * splat(probs[arc + _at(1)])
            arc += _at(2)
        if arc < end:
            even = even + load(vectors, places[arc]) * splat(probs[arc])
        store(out, row * LANES, even + odd)


@inline
def _into_lanes(batch: tuple[ndarray, ndarray, ndarray], time: int, frame: ndarray) -> None:
    emissions, items, _ = batch
    for lane, item in enumerate(items):
        for pdf in range(emissions.shape[2]):
            frame[_at(pdf * LANES + lane)] = emissions[_at(item), _at(time), _at(pdf)]


@kernel
def _forwards(
    batch: tuple[ndarray, ndarray, ndarray],
    bundles: _Bundles,
    states: tuple[ndarray, ndarray, ndarray],
    kept: ndarray,
    scales: ndarray,
) -> ndarray:
    """Fill in each frame's alphas and their scale, and give the utterances' last sums."""
    (emissions, items, lengths), (first, finals, leaks) = batch, states
    targets, pdfs, entering, _ = bundles
    alphas, arrived = aligned_zeros(len(first) * LANES), aligned_zeros(len(first) * LANES)
    frame, endings = aligned_zeros(emissions.shape[2] * LANES), np.empty(len(items))
    sums = aligned_zeros(len(pdfs) * LANES)
    frame[:], total = 1, splat(first.sum())
    for state in range(len(first)):
        store(arrived, state * LANES, splat(first[state]))
    for time in range(len(scales)):
        total = maximum(total, splat(1e-30))
        store(scales, time * LANES, total)
        factor, total = splat(1) / total, splat(0)
        for state in range(len(first)):
            alpha = load(arrived, state * LANES) * factor + splat(leaks[state])
            store(alphas, state * LANES, alpha)
            store(kept, (time * len(first) + state) * len(items), alpha)
            store(arrived, state * LANES, splat(0))
        for lane in np.flatnonzero(lengths == time):
            endings[lane] = max((alphas[lane::LANES] * finals).astype(np.float64).sum(), 1e-30)
        if time == len(scales) - 1:
            break
        _into_lanes(batch, time, frame)
        _multiply(entering, alphas, sums)
        for bundle in range(len(pdfs)):
            flow = load(sums, bundle * LANES) * load(frame, pdfs[bundle])
            store(arrived, targets[bundle], load(arrived, targets[bundle]) + flow)
            total = total + flow
    return endings


@kernel
def _backwards(
    batch: tuple[ndarray, ndarray, ndarray],
    bundles: _Bundles,
    states: tuple[ndarray, ndarray, ndarray],
    kept: ndarray,
    scales: ndarray,
    endings: ndarray,
    occupancy: ndarray,
) -> None:
    (emissions, items, lengths), (_, finals, leaks) = batch, states
    targets, pdfs, entering, leaving = bundles
    alphas, sums = aligned_zeros(len(finals) * LANES), aligned_zeros(len(pdfs) * LANES)
    betas, onwards = aligned_zeros(len(finals) * LANES), aligned_zeros(len(pdfs) * LANES)
    frame, found = (
        aligned_zeros(emissions.shape[2] * LANES),
        aligned_zeros(emissions.shape[2] * LANES),
    )
    for time in range(len(scales) - 2, -1, -1):
        # A lane's betas are 0 until its utterance's last frame.
        for ending in np.flatnonzero(lengths == time + 1):
            betas[ending::LANES] = finals / endings[ending]
        leaked, factor = splat(0), splat(1) / load(scales, (time + 1) * LANES)
        for state in range(len(finals)):
            leaked = leaked + load(betas, state * LANES) * splat(leaks[state])
            store(alphas, state * LANES, load(kept, (time * len(finals) + state) * len(items)))
        _multiply(entering, alphas, sums)  # again, since bundles may far outnumber states
        _into_lanes(batch, time, frame)
        found[:] = 0
        for bundle in range(len(pdfs)):
            beta, pdf = (load(betas, targets[bundle]) + leaked) * factor, pdfs[bundle]
            through = load(frame, pdf) * beta
            store(found, pdf, load(found, pdf) + load(sums, bundle * LANES) * through)
            store(onwards, bundle * LANES, through)
        _multiply(leaving, onwards, betas)
        for lane, item in enumerate(items):
            for pdf in range(emissions.shape[2]):
                occupancy[_at(item), _at(time), _at(pdf)] = found[_at(pdf * LANES + lane)]
