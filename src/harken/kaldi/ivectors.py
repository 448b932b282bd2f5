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
from harken.kaldi.ivector_files import read_cmvn_stats, read_diag_ubm, read_extractor
from harken.kaldi.tables import read_object
from harken.settings import Settings

EXTRACTOR, DIAG_UBM, LDA_MATRIX, STATS = "final.ie", "final.dubm", "final.mat", "global_cmvn.stats"
FILES = EXTRACTOR, DIAG_UBM, LDA_MATRIX, STATS


class IvectorOptions(Settings):
    """The options of `ivector-extract-online2`, with Kaldi's names and defaults."""

    ivector_period: int = Field(10, ge=1, le=10**6, description="Frames between i-vectors.")
    num_gselect: int = Field(5, ge=1, le=1000, description="Gaussians kept for each frame.")
    min_post: float = Field(0.025, ge=0, lt=0.5, description="Smaller posteriors are pruned.")
    posterior_scale: float = Field(0.1, gt=0, le=1, description="Scales the posteriors.")
    max_count: float = Field(0, ge=0, description="Scale down counts above this; 0 for never.")
    max_remembered_frames: float = Field(
        1000, ge=0, description="Frames' worth of statistics kept for a speaker's next utterance."
    )
    online_cmvn_iextractor: bool = Field(
        False, description="Apply online CMVN to the extractor's input as well as to the UBM's."
    )
    left_context: int = Field(4, ge=0, le=100, description="Earlier frames spliced for the LDA.")
    right_context: int = Field(4, ge=0, le=100, description="Later frames spliced for the LDA.")
    cmvn: OnlineCmvnOptions = Field(OnlineCmvnOptions(), description="Online CMVN for the UBM.")


class IvectorExtractor:
    """Estimates i-vectors from frames of `feature_size` values. `paths` locates the `FILES`."""

    def __init__(
        self, paths: Mapping[str, Path], options: IvectorOptions, feature_size: int
    ) -> None:
        self.options, self._size = options, feature_size
        self._stats = read_cmvn_stats(paths[STATS], feature_size)
        self._ubm = read_diag_ubm(paths[DIAG_UBM])
        self._params = read_extractor(paths[EXTRACTOR])
        transform = read_object(paths[LDA_MATRIX], "matrix").astype(np.float32)
        gaussians, size, self.dim = self._params.linear.shape
        spliced = feature_size * (options.left_context + 1 + options.right_context)
        fits = transform.shape in [(size, spliced), (size, spliced + 1)]
        if not (fits and np.isfinite(transform).all()):
            raise DataError(
                f"{paths[LDA_MATRIX]} has the shape {transform.shape}, but must turn {spliced} "
                f"spliced values into {size}. Check the splicing, and that the files belong "
                "together."
            )
        if self._ubm.weights.shape != (2 * size, gaussians):
            raise DataError(
                f"{paths[DIAG_UBM]} and {paths[EXTRACTOR]} have Gaussians of other numbers or "
                "sizes. Use the files of one extractor together."
            )
        self._transform, self._shift = transform[:, :spliced].T, transform[:, spliced:].sum(1)

    def extract(
        self,
        utterances: Iterable[np.ndarray],
        weights: Iterable[np.ndarray] | None = None,
        delay: int = 0,
    ) -> Iterator[np.ndarray]:
        """Yield (periods, dim) i-vectors for each of a speaker's (frames, values) utterances.

        Args:
            weights: for each utterance, the (frames,) weights of its frames in the statistics.
            delay: an i-vector uses the frames up to this many before the start of its period.
        """
        from harken.kaldi.ivector_kernel import estimate  # loads Numba

        options = self.options
        period, max_count = options.ivector_period, float(options.max_count)
        speaker_stats = np.zeros_like(self._stats)
        # The linear term, the quadratic term and the count, all without the prior.
        terms = np.zeros(self.dim), np.zeros(self.dim**2), np.zeros(1)
        weights = weights or itertools.repeat(np.ones(1))
        for features, frame_weights in zip(utterances, weights, strict=False):
            frames = features[:, : self._size]  # without the pitch
            normalised = self._lda(online_cmvn(frames, speaker_stats, self._stats, options.cmvn))
            inputs = normalised if options.online_cmvn_iextractor else self._lda(frames)
            gaussians, posts = self._posteriors(normalised)
            inputs, gaussians, posts = (
                np.pad(array, ((delay, 0), (0, 0)))
                for array in (inputs, gaussians, posts * frame_weights[:, None])
            )
            ivectors = np.empty((-(-len(inputs) // period), self.dim), np.float32)
            estimate(inputs, gaussians, posts, self._params, period, max_count, terms, ivectors)
            yield ivectors
            speaker_stats = speaker_stats + cmvn_stats(frames)
            speaker_stats *= min(1, options.max_remembered_frames / max(speaker_stats[0, -1], 1))
            remembered = options.max_remembered_frames * options.posterior_scale
            if (count := float(terms[2][0])) > remembered:
                for term in terms:
                    term *= remembered / count

    def _lda(self, frames: np.ndarray) -> np.ndarray:
        context = self.options.model_dump(include={"left_context", "right_context"})
        return splice(frames, **context) @ self._transform + self._shift

    def _posteriors(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the likeliest Gaussians and their scaled posteriors, as (frames, num_gselect)."""
        options = self.options
        log_likes = np.hstack([frames, frames**2]) @ self._ubm.weights + self._ubm.gconsts
        count = min(options.num_gselect, log_likes.shape[1])
        best = np.argpartition(-log_likes, count - 1, axis=1)[:, :count]
        selected = np.take_along_axis(log_likes, best, 1)
        posts = np.exp(selected - selected.max(1, keepdims=True), dtype=np.float64)
        posts[posts <= options.min_post] = 0
        posts[posts < np.minimum(options.min_post * posts.sum(1, keepdims=True), 1)] = 0
        return best.copy(), options.posterior_scale * posts / posts.sum(1, keepdims=True)
