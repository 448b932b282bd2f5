"""The base of the networks that have an encoder with a CTC head."""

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
from harken.models.parts import ExampleInputs, Part, encoder_parts
from harken.search import DecodeOptions, alignment
from harken.search.alignment import TokenAlignment
from harken.search.interfaces import Candidates, JointNetwork, Scorer


class CtcNetwork(Network):
    """A PyTorch module with an encoder and a CTC head: the base of most families' networks.

    A subclass takes the model's spec in its constructor, and sets the two attributes.

    Attributes:
        encoder: a module with a `Normalisation` as its `normalisation`. Called with (batch, time,
            bins) features, their lengths, and optionally `chunk` and `left_chunks`, it returns
            (batch, time', width) frames and their lengths.
        ctc: the linear layer from an encoder frame to the logits of the tokens.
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
        """Yield the parts that an export writes: by default the encoder and the CTC head."""
        return encoder_parts(self, ExampleInputs(spec, self.encoder))

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Any, label_lengths: Any
    ) -> dict[str, Tensor]:
        """Return a batch's losses by name, each summed over the utterances.

        Training minimises the one called `loss`, which by default is the CTC loss. `feats` is
        (batch, time, bins), and `labels` is (batch, length), padded with -1.
        """
        frames, lengths = self.encoder(feats, feat_lengths)
        return {"loss": ctc_loss(self.ctc_logits(frames), lengths, labels, label_lengths)}

    def ctc_logits(self, frames: Tensor) -> Tensor:
        if self.ctc is None:
            raise ConfigError("This model has no CTC head for its output. Choose another method.")
        return self.ctc(frames)

    def scorer(self, frames: Tensor, lengths: Tensor, reverse: bool) -> Scorer | None:
        """Return the attention decoder over (batch, time, width) frames, if there is one."""
        return None

    def joiner(self, frames: Tensor) -> JointNetwork | None:
        """Return the transducer's joiner over (batch, time, width) frames, if there is one."""
        return None

    @torch.inference_mode()
    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> "EncodedFrames":
        limits = options.chunk, options.left_chunks
        frames, lengths = self.encode_in_groups(features, lambda *x: self.encoder(*x, *limits))
        return EncodedFrames(self, frames, lengths.cpu().numpy())

    def encoded(self, frames: np.ndarray) -> "EncodedFrames":
        batch = torch.from_numpy(frames).to(self.device)[None]
        return EncodedFrames(self, batch, np.array([len(frames)]))


@dataclass
class EncodedFrames:
    """The encoder's output for a batch, which implements `harken.search.interfaces.Encoded`."""

    network: CtcNetwork
    frames: Tensor  # (batch, time, width)
    lengths: np.ndarray

    @functools.cached_property
    @torch.inference_mode()
    def _log_probs(self) -> Tensor:
        return self.network.scores(self.frames)

    @property
    def has_ctc(self) -> bool:
        return self.network.ctc is not None

    def ctc_log_probs(self) -> np.ndarray:
        return self._log_probs.cpu().numpy()

    def ctc_candidates(self, count: int) -> Candidates:
        return best_candidates(self._log_probs, count)

    def align(self, item: int, tokens: Sequence[int]) -> TokenAlignment | None:
        return alignment.align(self._log_probs[item, : self.lengths[item]].cpu().numpy(), tokens)

    def scorer(self, reverse: bool = False) -> Scorer | None:
        lengths = torch.tensor(self.lengths, device=self.frames.device)
        return self.network.scorer(self.frames, lengths, reverse)

    def joiner(self) -> JointNetwork | None:
        return self.network.joiner(self.frames)
