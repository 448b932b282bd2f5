"""Reading `final.dubm`, `final.ie` and statistics for CMVN."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harken.errors import DataError
from harken.kaldi.streams import open_reader
from harken.kaldi.tables import read_object
from harken.kaldi.tokens import Reader

_MOST_GAUSSIANS, _MOST_DIMENSIONS = 100_000, 1000


class Mixture(NamedTuple):
    """A frame's log-likelihoods, but for a constant, are `[x, x * x] @ weights + offsets`."""

    weights: np.ndarray
    offsets: np.ndarray


class Subspace(NamedTuple):
    """For each Gaussian, what a frame adds to the linear and the quadratic term of an i-vector."""

    linear: np.ndarray  # (gaussians, features, dim)
    quadratic: np.ndarray  # (gaussians, dim * dim)
    prior_offset: float


def read_mixture(path: Path) -> Mixture:
    with open_reader(str(path)) as reader:
        reader.start_object()
        reader.expect("<DiagGMM>", "<DiagGMMBegin>")
        if reader.accept_token("<GCONSTS>"):
            reader.vector()
        reader.expect("<WEIGHTS>")
        shares = reader.vector()
        reader.expect("<MEANS_INVVARS>")
        scaled_means = reader.matrix().astype(float)
        reader.expect("<INV_VARS>")
        precisions = reader.matrix().astype(float)
        reader.expect("</DiagGMM>", "<DiagGMMEnd>")
        fits = scaled_means.shape == precisions.shape and shares.shape == precisions.shape[:1]
        values = np.concatenate([shares, scaled_means.ravel(), precisions.ravel()])
        if not (fits and precisions.size and np.isfinite(values).all() and precisions.min() > 0):
            reader.fail("the Gaussians' sizes or values are impossible. The file is damaged.", 0)
    offsets = (np.log(precisions) - scaled_means**2 / precisions).sum(1) / 2
    weights = np.hstack([scaled_means, -precisions / 2]).T
    return Mixture(weights.astype("f4"), (offsets + np.log(shares.clip(min=1e-38))).astype("f4"))


def read_subspace(path: Path) -> Subspace:
    with open_reader(str(path)) as reader:
        reader.start_object()
        reader.expect("<IvectorExtractor>")
        reader.expect("<w>")
        if reader.matrix().size:
            reader.fail("its weights depend on the i-vector, so it is not for online use.", 0)
        reader.expect("<w_vec>")
        reader.vector()
        reader.expect("<M>")
        count = reader.count("the number of Gaussians", _MOST_GAUSSIANS)
        bases = [reader.matrix() for _ in range(count)]
        reader.expect("<SigmaInv>")
        precisions = [_symmetric(reader) for _ in range(count)]
        reader.expect("<IvectorOffset>")
        offset = reader.real()
        reader.expect("</IvectorExtractor>")
        rows, dim = bases[0].shape if bases else (0, 0)
        shapes = {(a.shape, b.shape) for a, b in zip(bases, precisions, strict=True)}
        if shapes != {((rows, dim), (rows, rows))} or not 0 < dim <= _MOST_DIMENSIONS:
            reader.fail("the Gaussians' sizes are impossible. The file is damaged.", 0)
        linear = np.array(precisions, float) @ np.array(bases, float)
        if not np.isfinite(linear).all() or not math.isfinite(offset):
            reader.fail("it holds NaN or infinity. The file is damaged.", 0)
    quadratic = np.array(bases, float).transpose(0, 2, 1) @ linear
    return Subspace(linear, quadratic.reshape(count, -1), offset)


def _symmetric(reader: Reader) -> np.ndarray:
    """Kaldi stores the lower triangle."""
    what, start = "a symmetric matrix", reader.offset
    if reader.binary:
        dtype = {"FP": "<f4", "DP": "<f8"}[reader.expect("FP", "DP")]
        size = reader.count(f"the size of {what}", _MOST_DIMENSIONS)
        values = reader.array(size * (size + 1) // 2, dtype, what)
    else:
        text = b" ".join(reader.bracketed(what).split())
        values = reader.numbers(text, np.float64, what, start).ravel()
        size = math.isqrt(2 * len(values))
        if size * (size + 1) != 2 * len(values):
            reader.fail(f"expected {what}, found {len(values)} numbers. Correct the text.", start)
    matrix, lower = np.zeros((size, size)), np.tril_indices(size)
    matrix[lower] = matrix.T[lower] = values
    return matrix


def read_cmvn_stats(path: Path, *sizes: int) -> np.ndarray:
    """Statistics for frames of one of these sizes."""
    stats = read_object(path, "matrix").astype(float)
    fits = stats.shape in [(2, size + 1) for size in sizes]
    if not (fits and np.isfinite(stats).all() and stats[0, -1] > 0):
        raise DataError(
            f"{path} has the shape {stats.shape}, so it holds no statistics of frames with "
            f"{sizes[0]} values. Use the files of one experiment together."
        )
    return stats
