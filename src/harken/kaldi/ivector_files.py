"""Reading `final.dubm`, `final.ie` and statistics for CMVN."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harken.errors import DataError
from harken.kaldi.streams import open_reader
from harken.kaldi.tables import read_object
from harken.kaldi.tokens import Reader

_MAX_GAUSSIANS, _MAX_DIM = 100_000, 1000


class DiagUbm(NamedTuple):
    """A diagonal UBM. Up to a constant, log-likelihoods are `[x, x * x] @ weights + gconsts`."""

    weights: np.ndarray
    gconsts: np.ndarray


class ExtractorParams(NamedTuple):
    """For each Gaussian, what a frame adds to the linear and quadratic terms of an i-vector."""

    linear: np.ndarray  # (gaussians, features, dim): Kaldi's Sigma_inv_M
    quadratic: np.ndarray  # (gaussians, dim * dim): Kaldi's U
    prior_offset: float


def read_diag_ubm(path: Path) -> DiagUbm:
    with open_reader(str(path)) as reader:
        reader.start_object()
        reader.expect("<DiagGMM>", "<DiagGMMBegin>")
        if reader.accept_token("<GCONSTS>"):
            reader.vector()
        reader.expect("<WEIGHTS>")
        priors = reader.vector()
        reader.expect("<MEANS_INVVARS>")
        means_invvars = reader.matrix().astype(float)
        reader.expect("<INV_VARS>")
        precisions = reader.matrix().astype(float)
        reader.expect("</DiagGMM>", "<DiagGMMEnd>")
        fits = means_invvars.shape == precisions.shape and priors.shape == precisions.shape[:1]
        values = np.concatenate([priors, means_invvars.ravel(), precisions.ravel()])
        if not (fits and precisions.size and np.isfinite(values).all() and precisions.min() > 0):
            reader.fail("the Gaussians' sizes or values are impossible. The file is damaged.", 0)
    gconsts = (np.log(precisions) - means_invvars**2 / precisions).sum(1) / 2
    weights = np.hstack([means_invvars, -precisions / 2]).T
    gconsts += np.log(priors.clip(min=1e-38))
    return DiagUbm(weights.astype("f4"), gconsts.astype("f4"))


def read_extractor(path: Path) -> ExtractorParams:
    with open_reader(str(path)) as reader:
        reader.start_object()
        reader.expect("<IvectorExtractor>")
        reader.expect("<w>")
        if reader.matrix().size:
            reader.fail("its weights depend on the i-vector, so it is not for online use.", 0)
        reader.expect("<w_vec>")
        reader.vector()
        reader.expect("<M>")
        count = reader.count("the number of Gaussians", _MAX_GAUSSIANS)
        bases = [reader.matrix() for _ in range(count)]
        reader.expect("<SigmaInv>")
        precisions = [_read_symmetric(reader) for _ in range(count)]
        reader.expect("<IvectorOffset>")
        prior_offset = reader.real()
        reader.expect("</IvectorExtractor>")
        rows, dim = bases[0].shape if bases else (0, 0)
        shapes = {(a.shape, b.shape) for a, b in zip(bases, precisions, strict=True)}
        if shapes != {((rows, dim), (rows, rows))} or not 0 < dim <= _MAX_DIM:
            reader.fail("the Gaussians' sizes are impossible. The file is damaged.", 0)
        linear = np.array(precisions, float) @ np.array(bases, float)
        if not np.isfinite(linear).all() or not math.isfinite(prior_offset):
            reader.fail("it holds NaN or infinity. The file is damaged.", 0)
    quadratic = np.array(bases, float).transpose(0, 2, 1) @ linear
    return ExtractorParams(linear, quadratic.reshape(count, -1), prior_offset)


def _read_symmetric(reader: Reader) -> np.ndarray:
    """Read Kaldi's SpMatrix, which stores the lower triangle."""
    what, start = "a symmetric matrix", reader.offset
    if reader.binary:
        dtype = {"FP": "<f4", "DP": "<f8"}[reader.expect("FP", "DP")]
        size = reader.count(f"the size of {what}", _MAX_DIM)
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
    """Read CMVN statistics, and check that they are for frames of one of these sizes."""
    stats = read_object(path, "matrix").astype(float)
    fits = stats.shape in [(2, size + 1) for size in sizes]
    if not (fits and np.isfinite(stats).all() and stats[0, -1] > 0):
        raise DataError(
            f"{path} has the shape {stats.shape}, so it holds no statistics of frames with "
            f"{sizes[0]} values. Use the files of one experiment together."
        )
    return stats
