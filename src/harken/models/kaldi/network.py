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
from harken.models.kaldi.description import EXTRACTOR, STATS, KaldiDescription
from harken.models.kaldi.front_end import KaldiFrontEnd
from harken.models.kaldi.graph import MODEL
from harken.models.kaldi.online import with_ivectors
from harken.models.network import Network, pad_features
from harken.search import DecodeOptions

_MOST_FRAMES_HELD = 3_600_000  # ten hours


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
        for what, own, other in (
            ("values in a frame", nnet.input_dim, features.size),
            (
                "values in an i-vector",
                nnet.ivector_dim,
                self.extractor.dim if self.extractor else 0,
            ),
            ("outputs", nnet.output_dim, pdfs),
        ):
            if own != other:
                raise DataError(
                    f"{spec.file(MODEL)}: the network has {own} {what}, and the rest of the "
                    f"model has {other}. Use the files of one experiment together."
                )

    @classmethod
    def load(cls, spec: ModelSpec) -> Self:
        return cls(spec)

    @property
    def context(self) -> tuple[int, int]:
        config, nnet = self._config, self.nnet
        return (
            nnet.left_context + config.extra_left_context,
            nnet.right_context + config.extra_right_context,
        )

    def adapt(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Normalised, and with each frame's i-vector after its own values."""
        if not self.extractor:
            return self._normalised(features)
        (first, second), period = itertools.tee(features), self.extractor.options.ivector_period
        if self._config.looped:
            both = zip(self._normalised(first), second, strict=True)
            heard = ((own, plain, self._is_speech(own)) for own, plain in both)
            return with_ivectors(heard, self.extractor, self.nnet.right_context)
        pairs = zip(self._normalised(first), self.extractor.extract(second), strict=True)
        return (np.hstack([own, rows.repeat(period, 0)[: len(own)]]) for own, rows in pairs)

    def _is_speech(self, features: np.ndarray) -> np.ndarray:
        """(frames,), by a pass of the network that knows nothing of the speaker."""
        config, model = self._config, cast(TransitionModel, self.nnet.transition_model)
        unadapted = np.pad(features, ((0, 0), (0, self.nnet.ivector_dim)))
        likeliest = self.encode([unadapted], DecodeOptions()).scores[0].argmax(1)
        is_silent = np.isin(likeliest, model.pdfs[np.isin(model.phones, config.silence_phones)])
        return ~is_silent.repeat(config.frame_subsampling_factor)[: len(features)]

    def _normalised(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        if options := self._config.online_cmvn:
            return self._normalised_online(features, options)
        return self._normalised_together(features) if self._config.norm_means else iter(features)

    def _normalised_together(self, features: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        remaining = iter(features)
        for first in remaining:
            held, count = [first], len(first)
            while count < _MOST_FRAMES_HELD and (each := next(remaining, None)) is not None:
                held.append(each)
                count += len(each)
            stats = sum(map(cmvn_stats, held))
            yield from (apply_cmvn(each, stats, norm_vars=self._config.norm_vars) for each in held)

    def _normalised_online(
        self, features: Iterable[np.ndarray], options: OnlineCmvnOptions
    ) -> Iterator[np.ndarray]:
        speaker, size = np.zeros_like(self._stats), self._stats.shape[1] - 1
        for each in features:
            frames, pitch = each[:, :size], each[:, size:]
            yield np.hstack([online_cmvn(frames, speaker, self._stats, options), pitch])
            speaker += cmvn_stats(frames)

    @torch.inference_mode()
    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> FrameScores:
        padded, lengths = pad_features(features, self.device)
        size, period = self.nnet.input_dim, self.nnet.options.online_ivector_period
        ivectors = padded[:, ::period, size:] if self.extractor else None
        scores = self.nnet(padded[..., :size], ivectors, lengths)
        return FrameScores(scores.cpu().numpy(), self.nnet.output_lengths(lengths).cpu().numpy())
