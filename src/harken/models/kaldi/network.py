import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Self, cast

import numpy as np
import torch

from harken.errors import DataError
from harken.features import apply_cmvn, cmvn_stats
from harken.features.online_cmvn import OnlineCmvnOptions, online_cmvn
from harken.kaldi.ivector_files import read_cmvn_stats
from harken.kaldi.ivectors import IvectorExtractor
from harken.kaldi.nnet.network import load_nnet
from harken.kaldi.nnet.options import NnetOptions
from harken.kaldi.transitions import TransitionModel
from harken.models.description import ModelSpec
from harken.models.frame_scores import FrameScores
from harken.models.kaldi.description import KaldiDescription
from harken.models.kaldi.front_end import EXTRACTOR, STATS, KaldiFrontEnd
from harken.models.kaldi.graph import MODEL
from harken.models.kaldi.online import with_ivectors
from harken.models.network import Network, pad_features
from harken.search import DecodeOptions

_MAX_CMVN_FRAMES = 3_600_000  # ten hours


class KaldiNetwork(Network):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._config = config = cast(KaldiDescription, spec.description)
        features = cast(KaldiFrontEnd, spec.features)
        self.nnet = nnet = load_nnet(
            spec.file(MODEL),
            use_priors=True,
            online_ivector_period=config.ivector
            and (1 if config.looped else config.ivector.ivector_period),
            **config.model_dump(include=set(NnetOptions.model_fields)),
        )
        self.extractor = config.ivector and IvectorExtractor(
            {name: spec.file(place) for name, place in EXTRACTOR.items()},
            config.ivector,
            features.spectral.size,
        )
        if config.online_cmvn:
            self._stats = read_cmvn_stats(spec.file(STATS), features.size, features.spectral.size)
        pdfs = nnet.transition_model.num_pdfs if nnet.transition_model else 0
        ivector_dim = self.extractor.dim if self.extractor else 0
        for what, actual, expected in (
            ("values in a frame", nnet.input_dim, features.size),
            ("values in an i-vector", nnet.ivector_dim, ivector_dim),
            ("outputs", nnet.output_dim, pdfs),
        ):
            if actual != expected:
                raise DataError(
                    f"{spec.file(MODEL)}: the network has {actual} {what}, and the rest of the "
                    f"model has {expected}. Use the files of one experiment together."
                )

    @classmethod
    def load(cls, spec: ModelSpec) -> Self:
        return cls(spec)

    @property
    def context(self) -> tuple[int, int]:
        left = self.nnet.left_context + self._config.extra_left_context
        return left, self.nnet.right_context + self._config.extra_right_context

    def adapt(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Normalise the features, and append each frame's i-vector to it."""
        if not self.extractor:
            return self._normalise(features)
        to_normalise, raw = itertools.tee(features)
        normalised = self._normalise(to_normalise)
        if self._config.looped:
            utterances = ((x, y, self._is_speech(x)) for x, y in zip(normalised, raw, strict=True))
            return with_ivectors(utterances, self.extractor, self.nnet.right_context)
        period = self.extractor.options.ivector_period
        pairs = zip(normalised, self.extractor.extract(raw), strict=True)
        return (np.hstack([x, ivectors.repeat(period, 0)[: len(x)]]) for x, ivectors in pairs)

    def _is_speech(self, features: np.ndarray) -> np.ndarray:
        """Return whether each frame is speech, from a pass of the network with zero i-vectors."""
        config, model = self._config, cast(TransitionModel, self.nnet.transition_model)
        unadapted = np.pad(features, ((0, 0), (0, self.nnet.ivector_dim)))
        likeliest = self.encode([unadapted], DecodeOptions()).scores[0].argmax(1)
        is_silent = np.isin(likeliest, model.pdfs[np.isin(model.phones, config.silence_phones)])
        return ~is_silent.repeat(config.frame_subsampling_factor)[: len(features)]

    def _normalise(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        if options := self._config.online_cmvn:
            return self._normalise_online(features, options)
        return self._normalise_by_speaker(features) if self._config.norm_means else iter(features)

    def _normalise_by_speaker(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        remaining = iter(features)
        for first in remaining:
            group, count = [first], len(first)
            while count < _MAX_CMVN_FRAMES and (frames := next(remaining, None)) is not None:
                group.append(frames)
                count += len(frames)
            stats = sum(map(cmvn_stats, group))
            yield from (apply_cmvn(x, stats, norm_vars=self._config.norm_vars) for x in group)

    def _normalise_online(
        self, features: Iterable[np.ndarray], options: OnlineCmvnOptions
    ) -> Iterator[np.ndarray]:
        speaker, size = np.zeros_like(self._stats), self._stats.shape[1] - 1
        for utterance in features:
            frames, pitch = utterance[:, :size], utterance[:, size:]
            yield np.hstack([online_cmvn(frames, speaker, self._stats, options), pitch])
            speaker += cmvn_stats(frames)

    @torch.inference_mode()
    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> FrameScores:
        padded, lengths = pad_features(features, self.device)
        size, period = self.nnet.input_dim, self.nnet.options.online_ivector_period
        ivectors = padded[:, ::period, size:] if self.extractor else None
        scores = self.nnet(padded[..., :size], ivectors, lengths)
        return FrameScores(scores.cpu().numpy(), self.nnet.output_lengths(lengths).cpu().numpy())
