"""Online i-vectors, as `ivector-extract-online2` gives them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from pydantic import Field

from harken.errors import DataError
from harken.features.cmvn import cmvn_stats
from harken.features.context import splice
from harken.features.online_cmvn import OnlineCmvnOptions, online_cmvn
from harken.kaldi.ivector_files import read_cmvn_stats, read_mixture, read_subspace
from harken.kaldi.tables import read_object
from harken.settings import Settings

FILES = SUBSPACE, MIXTURE, TRANSFORM, STATS = (
    "final.ie",
    "final.dubm",
    "final.mat",
    "global_cmvn.stats",
)


class IvectorOptions(Settings):
    """With Kaldi's names and defaults."""

    ivector_period: int = Field(10, ge=1, le=10**6)
    num_gselect: int = Field(5, ge=1, le=1000)
    min_post: float = Field(0.025, ge=0, lt=0.5)
    posterior_scale: float = Field(0.1, gt=0, le=1)
    max_count: float = Field(0, ge=0)
    max_remembered_frames: float = Field(1000, ge=0)
    online_cmvn_iextractor: bool = False
    left_context: int = Field(4, ge=0, le=100)
    right_context: int = Field(4, ge=0, le=100)
    cmvn: OnlineCmvnOptions = OnlineCmvnOptions()


class IvectorExtractor:
    """From the paths of `FILES`, by name, for frames with `feature_size` values."""

    def __init__(
        self, paths: Mapping[str, Path], options: IvectorOptions, feature_size: int
    ) -> None:
        self.options, self._size = options, feature_size
        self._stats = read_cmvn_stats(paths[STATS], feature_size)
        self._mixture, self._subspace = read_mixture(paths[MIXTURE]), read_subspace(paths[SUBSPACE])
        transform = read_object(paths[TRANSFORM], "matrix").astype(np.float32)
        gaussians, size, self.dim = self._subspace.linear.shape
        spliced = feature_size * (options.left_context + 1 + options.right_context)
        if (
            transform.shape not in [(size, spliced), (size, spliced + 1)]
            or not np.isfinite(transform).all()
        ):
            raise DataError(
                f"{paths[TRANSFORM]} has the shape {transform.shape}, but must turn {spliced} "
                f"spliced values into {size}. Check the splicing, and that the files belong "
                "together."
            )
        if self._mixture.weights.shape != (2 * size, gaussians):
            raise DataError(
                f"{paths[MIXTURE]} and {paths[SUBSPACE]} have Gaussians of other numbers or sizes. "
                "Use the files of one extractor together."
            )
        self._transform, self._shift = transform[:, :spliced].T, transform[:, spliced:].sum(1)

    def extract(
        self,
        utterances: Iterable[np.ndarray],
        weights: Iterable[np.ndarray] | None = None,
        delay: int = 0,
    ) -> Iterator[np.ndarray]:
        """For the (frames, values) of one speaker, in order: (periods, dim) for each.

        Args:
            weights: (frames,) for each: how much its frames count.
            delay: a row has heard the frames up to so many before the start of its period.
        """
        from harken.kaldi.ivector_kernel import estimate  # loads Numba

        options, speaker = self.options, np.zeros_like(self._stats)
        # What the frames alone have added: to the linear term, to the quadratic one, and in number.
        sums = np.zeros(self.dim), np.zeros(self.dim**2), np.zeros(1)
        for features, own in zip(utterances, weights or itertools.repeat(np.ones(1)), strict=False):
            frames = features[:, : self._size]  # without the pitch
            normalised = self._reduce(online_cmvn(frames, speaker, self._stats, options.cmvn))
            plain = normalised if options.online_cmvn_iextractor else self._reduce(frames)
            periods = -(-(len(frames) + delay) // options.ivector_period)
            ivectors = np.empty((periods, self.dim), np.float32)
            rules = options.ivector_period, float(options.max_count)
            gaussians, shares = self._posteriors(normalised)
            plain, gaussians, shares = (
                np.pad(each, ((delay, 0), (0, 0)))
                for each in (plain, gaussians, shares * own[:, None])
            )
            estimate(plain, gaussians, shares, self._subspace, rules, sums, ivectors)
            yield ivectors
            speaker = speaker + cmvn_stats(frames)
            speaker *= min(1, options.max_remembered_frames / max(speaker[0, -1], 1))
            remembered = options.max_remembered_frames * options.posterior_scale
            if (count := float(sums[2][0])) > remembered:
                for each in sums:
                    each *= remembered / count

    def _reduce(self, frames: np.ndarray) -> np.ndarray:
        context = self.options.model_dump(include={"left_context", "right_context"})
        return splice(frames, **context) @ self._transform + self._shift

    def _posteriors(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(frames, num_gselect): the likeliest Gaussians, and their scaled shares."""
        options = self.options
        likelihoods = np.hstack([frames, frames**2]) @ self._mixture.weights + self._mixture.offsets
        count = min(options.num_gselect, likelihoods.shape[1])
        best = np.argpartition(-likelihoods, count - 1, axis=1)[:, :count]
        logs = np.take_along_axis(likelihoods, best, 1)
        shares = np.exp(logs - logs.max(1, keepdims=True), dtype=np.float64)
        shares[shares <= options.min_post] = 0
        shares[shares < np.minimum(options.min_post * shares.sum(1, keepdims=True), 1)] = 0
        return best.copy(), options.posterior_scale * shares / shares.sum(1, keepdims=True)
