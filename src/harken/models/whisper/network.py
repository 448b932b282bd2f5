import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.errors import ConfigError, DataError
from harken.foreign.hub import read_json
from harken.losses.sequence import smoothed_cross_entropy
from harken.models import hub
from harken.models.description import ModelSpec
from harken.models.inference.linear import linear_of
from harken.models.layers.decoder import Source, in_pairs, teacher_forcing
from harken.models.network import Network, pad_features
from harken.models.parts import Part
from harken.models.whisper.description import WhisperDescription
from harken.models.whisper.layers import Sizes, Transformer, mask_of
from harken.models.whisper.parts import whisper_parts
from harken.models.whisper.request import OWN_TOKENS, Request
from harken.search import DecodeOptions
from harken.search.cache import Cache, Prediction
from harken.search.interfaces import Candidates

_NO_CTC = "Whisper has no CTC head. Use another model for this."


class WhisperNetwork(Network):
    is_all_weights: ClassVar[bool] = True
    frames_at_once: ClassVar[float] = 1  # its convolutions round otherwise in a batch
    batch_seconds = 240

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.config = config = cast(WhisperDescription, spec.description)
        self._request = Request(spec, DecodeOptions(task=spec.decode.task))
        self._language = spec.decode.language
        changes = {} if config.dropout is None else {"dropout": config.dropout}
        sizes = Sizes.parse(read_json(path := spec.file(hub.CONFIG)) | changes, str(path))
        special = (*config.prompt, *config.languages.values(), self._request.hub_ids.max())
        if (
            max(special) >= sizes.vocab_size
            or config.most_tokens + len(config.prompt) + 1 > sizes.max_target_positions
            or spec.features.size != sizes.num_mel_bins
            or spec.features.window_frames > 2 * sizes.max_source_positions
        ):
            raise DataError(f"{path} does not fit the rest. Use the files of one model together.")
        layers, heads = range(sizes.decoder_layers), range(sizes.decoder_attention_heads)
        listed = config.alignment_heads
        # A distilled model may list its teacher's. Then all heads of its upper half serve.
        fits = listed and all(layer in layers and head in heads for layer, head in listed)
        upper = [(layer, head) for layer in layers[len(layers) // 2 :] for head in heads]
        self.alignment_heads = listed if fits else upper
        self.model = Transformer(sizes)
        self.output: nn.Module | None = None

    def prepare_to_decode(self, fuses: bool) -> None:
        """The embedding is the output layer too, and as that it takes the precision."""
        self.output = linear_of(self.model.decoder.embed_tokens.weight)

    def output_layers(self) -> list[nn.Module]:
        return []

    def frozen_layers(self, share: float) -> list[nn.Module]:
        """With the embedding, which is the output layer too, and most of a small model."""
        encoder = self.model.encoder
        blocks = encoder.layers[: int(share * len(encoder.layers))]
        return [encoder.conv1, encoder.conv2, *blocks, self.model.decoder.embed_tokens]

    def source(self, features: Tensor, lengths: Tensor) -> Source:
        """(batch, time, bins) through the encoder, as the decoder attends to it."""
        return self._source(*self.model.encoder(features, lengths))

    def _source(self, frames: Tensor, lengths: Tensor) -> Source:
        return Source(self.model.decoder.project_memory(frames), mask_of(frames, lengths))

    def predict(
        self, tokens: Tensor, source: Source, past: Any, places: Tensor, *, attends: bool
    ) -> tuple[Tensor, Any, Tensor | None]:
        """From (rows, length) of the hub's ids, what a `Prediction` has."""
        decoder = self.model.decoder
        hidden, present, queries = decoder(tokens, *source, past)
        own, embedding = hidden[:, places], decoder.embed_tokens.weight
        logits = self.output(own) if self.output else functional.linear(own, embedding)
        if not attends:
            return logits, present, None
        attention = [
            decoder.source_attentions[layer].logits(
                queries[layer], source.blocks[layer], [head for _, head in own]
            )
            for layer, own in itertools.groupby(self.alignment_heads, lambda pair: pair[0])
        ]
        return logits, present, torch.cat(attention, 1)

    @torch.no_grad()
    def languages_of(self, source: Source) -> list[str | None]:
        """The one that each utterance sounds like."""
        decoder, languages = self.model.decoder, self.config.languages
        if not languages:
            return [None] * len(source.mask)
        starts = torch.full((len(source.mask), 1), self.config.prompt[0], device=self.device)
        rows, codes = decoder.embed_tokens.weight[list(languages.values())], list(languages)
        return [codes[at] for at in (decoder(starts, *source)[0][:, 0] @ rows.T).argmax(-1)]

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Tensor, label_lengths: Tensor
    ) -> dict[str, Tensor]:
        source, request = self.source(feats, feat_lengths), self._request
        languages = [self._language] * len(feats) if self._language else self.languages_of(source)
        prompts = labels.new_tensor([request.before_text(each) for each in languages])
        inputs, targets = teacher_forcing(labels, request.tokenizer.end_id)
        hub_ids, real = torch.as_tensor(request.hub_ids, device=self.device), targets >= OWN_TOKENS
        tokens = torch.cat([prompts, hub_ids[inputs[:, 1:]]], 1)
        hidden = self.model.decoder(tokens, *source)[0][:, -targets.shape[1] :]
        logits = hidden[real] @ self.model.decoder.embed_tokens.weight[hub_ids[OWN_TOKENS:]].T
        return {"loss": smoothed_cross_entropy(logits[None], targets[real][None] - OWN_TOKENS, 0)}

    def parts(self, spec: ModelSpec) -> Iterator[Part]:
        return whisper_parts(self, spec)

    @torch.inference_mode()
    def choose(self, features: Iterable[np.ndarray]) -> dict[str, Any]:
        """The commonest language."""
        heard = (self.source(*pad_features([each], self.device)) for each in features if len(each))
        votes = collections.Counter(filter(None, (self.languages_of(each)[0] for each in heard)))
        return {"decode.language": votes.most_common(1)[0][0]} if votes else {}

    @torch.inference_mode()
    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> "EncoderOutput":
        source = self._source(*self.in_groups(features, self.model.encoder))
        lengths = source.mask.sum(-1).flatten().cpu().numpy()
        return EncoderOutput(self, Cache(source.flat()), lengths)


@dataclass
class EncoderOutput:
    """An `Encoded`, and its `CachedDecoder`."""

    network: WhisperNetwork
    cache: Cache
    lengths: np.ndarray
    has_ctc = False

    @torch.inference_mode()
    def predict(
        self, tokens: np.ndarray, cache: Cache, first: int, attends: bool = False
    ) -> Prediction:
        inputs = torch.tensor(tokens, device=self.network.device)
        places = torch.arange(first, tokens.shape[1], device=inputs.device)
        logits, present, attention = self.network.predict(
            inputs, Source.from_flat(cache.source), in_pairs(cache.past), places, attends=attends
        )
        after = cache._replace(past=list(itertools.chain(*present)))
        found = None if attention is None else attention.float().cpu().numpy()
        return Prediction(logits.float().cpu().numpy(), after, found)

    def cached_decoder(self) -> "EncoderOutput":
        return self

    def ctc_log_probs(self) -> np.ndarray:
        raise ConfigError(_NO_CTC)

    def ctc_candidates(self, count: int) -> Candidates:
        raise ConfigError(_NO_CTC)

    def align(self, item: int, tokens: Sequence[int]) -> None:
        """Its search aligns what can be aligned."""

    def scorer(self, reverse: bool = False) -> None:
        return None

    def joiner(self) -> None:
        return None
