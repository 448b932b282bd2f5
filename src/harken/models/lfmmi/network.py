import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.collate import ChainGraph, ChainGraphBatch
from harken.graphs.chain import PhoneModel
from harken.graphs.grammars import sentence_fst
from harken.graphs.phones import with_phone_ids
from harken.kaldi import read_object
from harken.losses.lfmmi import MAX_OUTPUT, lfmmi_terms
from harken.models.description import ModelSpec
from harken.models.frame_scores import FrameScores
from harken.models.layers import masks
from harken.models.layers.config import RecurrentConfig
from harken.models.layers.encoder import Encoder
from harken.models.layers.recurrent_encoder import RecurrentEncoder
from harken.models.layers.tdnnf import SemiOrthogonal, Tdnnf
from harken.models.lfmmi import flat_start
from harken.models.lfmmi.description import LfmmiDescription
from harken.models.lfmmi.from_alignments import PRIORS
from harken.models.network import Network, first_layers, pad_features
from harken.models.parts import ExampleInputs, Part, encoder_parts
from harken.search import DecodeOptions

_CACHED_NUMERATORS, _CONSTRAIN_EVERY = 5000, 4


class LfmmiNetwork(Network):
    encoder: Any
    log_priors: Tensor | None

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._config = config = cast(LfmmiDescription, spec.description)
        self._tokenizer = spec.tokenizer
        bins, width = spec.features.size, (config.encoder or config.tdnnf).width
        if isinstance(config.encoder, RecurrentConfig):
            self.encoder = RecurrentEncoder(config.encoder, bins)
            width = self.encoder.width
        elif config.encoder:
            self.encoder = Encoder(config.encoder, bins)
        else:
            self.encoder = Tdnnf(config.tdnnf, bins)
        if PRIORS in spec.files:
            counts = torch.tensor(read_object(spec.file(PRIORS), "vector"))
            log_priors, pdfs = (counts / counts.sum()).log().float(), len(counts)
        else:
            self._phones = PhoneModel.load(spec.file(flat_start.PHONES))
            self._numerator = functools.lru_cache(_CACHED_NUMERATORS)(self._make_numerator)
            log_priors, pdfs = None, self._phones.num_pdfs
        self.register_buffer("log_priors", log_priors)
        self.output = nn.Linear(width, pdfs)
        has_xent = config.xent_regularize and log_priors is None
        self.xent = nn.Linear(width, pdfs) if has_xent else None
        for layer in self.output_layers():  # so that at first, all alignments score alike
            for values in layer.parameters():
                nn.init.zeros_(values)

    def learn_normalisation(self, features: Iterable[np.ndarray]) -> None:
        self.encoder.normalisation.learn(features)

    def output_layers(self) -> list[nn.Module]:
        return [self.output, self.xent] if self.xent else [self.output]

    def frozen_layers(self, share: float) -> list[nn.Module]:
        return first_layers(self.encoder, share)

    def parts(self, spec: ModelSpec) -> Iterator[Part]:
        examples = ExampleInputs(spec, self.encoder)
        return encoder_parts(self, examples, takes_chunks=isinstance(self.encoder, Encoder))

    def after_step(self, step: int) -> None:
        if step % _CONSTRAIN_EVERY == 0:
            for layer in self.modules():
                if isinstance(layer, SemiOrthogonal):
                    layer.constrain()

    @functools.cached_property
    def _denominator(self) -> ChainGraph:
        return ChainGraph(self._phones.denominator(), "leaky", "ones")

    @functools.cached_property
    def _spellings(self) -> dict[str, Any]:
        return with_phone_ids(self._tokenizer.lexicon or {}, self._phones.phones)

    def _make_numerator(self, labels: tuple[int, ...]) -> ChainGraph:
        words = [self._spellings.get(self._tokenizer.tokens[id], {}) for id in labels]
        if not all(words):  # a dev utterance with an unknown word, which still counts for the WER
            return ChainGraph(sentence_fst([]), log_domain=True)
        return ChainGraph(self._phones.numerator(words), log_domain=True)

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Tensor, label_lengths: Tensor
    ) -> dict[str, Tensor]:
        """`labels` are (batch, length) words; from alignments, a pdf for each frame of `feats`."""
        config = self._config
        frames, lengths = self.encoder(feats, feat_lengths)
        outputs = self.output(frames)
        if self.log_priors is not None:
            log_probs = outputs.float().log_softmax(-1).repeat_interleave(config.factor, 1)
            labels = labels[:, : log_probs.shape[1]]
            mask = masks.length_mask(config.factor * lengths, labels.shape[1])
            targets = labels.masked_fill(~mask, -1).flatten()
            scores = log_probs[:, : labels.shape[1]].flatten(0, 1)
            return {"loss": functional.nll_loss(scores, targets, ignore_index=-1, reduction="sum")}
        rows = zip(labels.tolist(), label_lengths.tolist(), strict=True)
        weights = {"leaky_hmm_coefficient", "l2_regularize", "xent_regularize"}
        terms = lfmmi_terms(
            # The denominator clamps too, or else the numerator alone would gain.
            outputs.clamp(-MAX_OUTPUT, MAX_OUTPUT),
            lengths,
            ChainGraphBatch([self._numerator(tuple(row[:size])) for row, size in rows]),
            self._denominator,
            xent_outputs=self.xent(frames) if self.xent else None,
            **config.model_dump(include=weights),
        )
        return {"loss": terms.loss.sum(), "lfmmi_loss": -terms.objective.sum()}

    @torch.inference_mode()
    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> FrameScores:
        padded, lengths = pad_features(features, self.device)
        frames, lengths = self.encoder(padded, lengths, options.chunk, options.left_chunks)
        return FrameScores(self.scores(frames).cpu().numpy(), lengths.cpu().numpy())

    def scores(self, frames: Tensor) -> Tensor:
        scores = self.output(frames)
        return scores if self.log_priors is None else scores.log_softmax(-1) - self.log_priors

    @torch.inference_mode()
    def encoded(self, frames: np.ndarray) -> FrameScores:
        scores = self.scores(torch.from_numpy(frames).to(self.device))
        return FrameScores(scores[None].cpu().numpy(), np.array([len(frames)]))

    @property
    def context(self) -> tuple[int, int]:
        return self._config.window_context()
