"""What the families share: an encoder with a CTC head, and its frames as a search sees them."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harken.errors import ConfigError
from harken.losses.sequence import ctc_loss
from harken.models.description import ModelSpec
from harken.models.layers.scorer import best_candidates
from harken.models.network import Network, first_layers
from harken.models.parts import Examples, Part, encoder_parts
from harken.search import DecodeOptions, alignment
from harken.search.alignment import TokenAlignment
from harken.search.interfaces import Candidates, JointNetwork, Scorer


class CtcNetwork(Network):
    """A subclass sets `encoder` and `ctc`. Alone, it trains with CTC.

    Attributes:
        encoder: has a `normalisation`, and is called as `harken.models.layers.encoder.Encoder` is.
    """

    encoder: Any
    ctc: nn.Linear | None

    def learn_normalisation(self, features: Iterable[np.ndarray]) -> None:
        self.encoder.normalisation.learn(features)

    def scores(self, frames: Tensor) -> Tensor:
        return self.ctc_logits(frames).log_softmax(-1)

    def output_layers(self) -> list[nn.Module]:
        return [self.ctc] if self.ctc else []

    def frozen_layers(self, share: float) -> list[nn.Module]:
        return first_layers(self.encoder, share)

    def parts(self, spec: ModelSpec) -> Iterator[Part]:
        return encoder_parts(self, Examples(spec, self.encoder, self.encoder.normalisation))

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Any, label_lengths: Any
    ) -> dict[str, Tensor]:
        """The losses of (batch, time, bins) features and (batch, length) labels, padded with -1."""
        frames, lengths = self.encoder(feats, feat_lengths)
        return {"loss": ctc_loss(self.ctc_logits(frames), lengths, labels, label_lengths)}

    def ctc_logits(self, frames: Tensor) -> Tensor:
        if self.ctc is None:
            raise ConfigError("This model has no CTC head for its output. Choose another method.")
        return self.ctc(frames)

    def scorer(self, frames: Tensor, lengths: Tensor, reverse: bool) -> Scorer | None:
        """An attention decoder over (batch, time, width) frames, if the network has one."""
        return None

    def joiner(self, frames: Tensor) -> JointNetwork | None:
        """Likewise, a transducer's predictor and joint network."""
        return None

    @torch.inference_mode()
    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> "EncodedFrames":
        limits = options.chunk, options.left_chunks
        frames, lengths = self.in_groups(features, lambda *own: self.encoder(*own, *limits))
        return EncodedFrames(self, frames, lengths.cpu().numpy())

    def encoded(self, frames: np.ndarray) -> "EncodedFrames":
        own = torch.from_numpy(frames).to(self.device)
        return EncodedFrames(self, own[None], np.array([len(frames)]))


@dataclass
class EncodedFrames:
    """A `harken.search.interfaces.Encoded`."""

    network: CtcNetwork
    frames: Tensor  # (batch, time, width)
    lengths: np.ndarray

    @functools.cached_property
    @torch.inference_mode()
    def _ctc(self) -> Tensor:
        return self.network.scores(self.frames)

    @property
    def has_ctc(self) -> bool:
        return self.network.ctc is not None

    def ctc_log_probs(self) -> np.ndarray:
        return self._ctc.cpu().numpy()

    def ctc_candidates(self, count: int) -> Candidates:
        return best_candidates(self._ctc, count)

    def align(self, item: int, tokens: Sequence[int]) -> TokenAlignment | None:
        return alignment.align(self._ctc[item, : self.lengths[item]].cpu().numpy(), tokens)

    def scorer(self, reverse: bool = False) -> Scorer | None:
        lengths = torch.tensor(self.lengths, device=self.frames.device)
        return self.network.scorer(self.frames, lengths, reverse)

    def joiner(self) -> JointNetwork | None:
        return self.network.joiner(self.frames)
