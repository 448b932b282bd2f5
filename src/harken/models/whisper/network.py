import collections
import functools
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
from harken.models.inference.linear import linear_from_weight
from harken.models.layers.decoder import Source, in_pairs, teacher_forcing
from harken.models.network import Network, pad_features
from harken.models.parts import Part
from harken.models.whisper.config import WhisperConfig
from harken.models.whisper.layers import Sizes, Transformer, key_mask
from harken.models.whisper.parts import whisper_parts
from harken.models.whisper.request import ID_OFFSET, Request
from harken.search import DecodeOptions
from harken.search.cache import Cache, Prediction
from harken.search.interfaces import Candidates

_NO_CTC = "Whisper has no CTC head. Use another model for this."


class WhisperNetwork(Network):
    can_skip_init: ClassVar[bool] = True
    max_group_frames: ClassVar[float] = 1  # the convolutions would round differently in a batch
    batch_seconds = 240

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.config = config = cast(WhisperConfig, spec.description)
        self._request = Request(spec, DecodeOptions(task=spec.decode.task))
        self._language = spec.decode.language
        changes = {} if config.dropout is None else {"dropout": config.dropout}
        path = spec.file(hub.CONFIG)
        sizes = Sizes.parse(read_json(path) | changes, str(path))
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
        # A distilled model may list its teacher's heads. Then those of the upper layers are used.
        fits = listed and all(layer in layers and head in heads for layer, head in listed)
        upper = [(layer, head) for layer in layers[len(layers) // 2 :] for head in heads]
        self.alignment_heads = listed if fits else upper
        self.model = Transformer(sizes)
        self.output: nn.Module | None = None

    def prepare_to_decode(self, fuse_kernels: bool) -> None:
        """Make the tied embedding a linear layer too, so that it gets the chosen precision."""
        self.output = linear_from_weight(self.model.decoder.embed_tokens.weight)

    def output_layers(self) -> list[nn.Module]:
        return []

    def frozen_layers(self, share: float) -> list[nn.Module]:
        """The embedding is frozen too. It is also the output layer, and most of a small model."""
        encoder = self.model.encoder
        blocks = encoder.layers[: int(share * len(encoder.layers))]
        return [encoder.conv1, encoder.conv2, *blocks, self.model.decoder.embed_tokens]

    def source(self, features: Tensor, lengths: Tensor) -> Source:
        """Encode (batch, time, bins) features into the decoder's keys and values."""
        return self._project(*self.model.encoder(features, lengths))

    def _project(self, frames: Tensor, lengths: Tensor) -> Source:
        return Source(self.model.decoder.project_memory(frames), key_mask(frames, lengths))

    def predict(
        self, tokens: Tensor, source: Source, past: Any, wanted: Tensor, *, with_attention: bool
    ) -> tuple[Tensor, Any, Tensor | None]:
        """Return the logits, the next past and perhaps the attention, as in a `Prediction`."""
        decoder = self.model.decoder
        hidden, present, queries = decoder(tokens, *source, past)
        hidden, embedding = hidden[:, wanted], decoder.embed_tokens.weight
        logits = self.output(hidden) if self.output else functional.linear(hidden, embedding)
        if not with_attention:
            return logits, present, None
        attention = [
            decoder.source_attentions[layer].logits(
                queries[layer], source.blocks[layer], [head for _, head in pairs]
            )
            for layer, pairs in itertools.groupby(self.alignment_heads, lambda pair: pair[0])
        ]
        return logits, present, torch.cat(attention, 1)

    @torch.no_grad()
    def detect_languages(self, source: Source) -> list[str | None]:
        """Return each utterance's likeliest language, or None if the model has no such tokens."""
        decoder, languages = self.model.decoder, self.config.languages
        if not languages:
            return [None] * len(source.mask)
        starts = torch.full((len(source.mask), 1), self.config.prompt[0], device=self.device)
        rows, codes = decoder.embed_tokens.weight[list(languages.values())], list(languages)
        return [codes[i] for i in (decoder(starts, *source)[0][:, 0] @ rows.T).argmax(-1)]

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Tensor, label_lengths: Tensor
    ) -> dict[str, Tensor]:
        source, request = self.source(feats, feat_lengths), self._request
        languages = (
            [self._language] * len(feats) if self._language else self.detect_languages(source)
        )
        prompts = labels.new_tensor([request.prefix(each) for each in languages])
        inputs, targets = teacher_forcing(labels, request.tokenizer.end_id)
        hub_ids, mask = torch.as_tensor(request.hub_ids, device=self.device), targets >= ID_OFFSET
        tokens = torch.cat([prompts, hub_ids[inputs[:, 1:]]], 1)
        hidden = self.model.decoder(tokens, *source)[0][:, -targets.shape[1] :]
        logits = hidden[mask] @ self.model.decoder.embed_tokens.weight[hub_ids[ID_OFFSET:]].T
        return {"loss": smoothed_cross_entropy(logits[None], targets[mask][None] - ID_OFFSET, 0)}

    def parts(self, spec: ModelSpec) -> Iterator[Part]:
        return whisper_parts(self.model, functools.partial(self.predict, with_attention=True), spec)

    @torch.inference_mode()
    def choose_settings(self, features: Iterable[np.ndarray]) -> dict[str, Any]:
        """Choose the language that is detected most often."""
        sources = (self.source(*pad_features([x], self.device)) for x in features if len(x))
        languages = (self.detect_languages(source)[0] for source in sources)
        votes = collections.Counter(filter(None, languages))
        return {"decode.language": votes.most_common(1)[0][0]} if votes else {}

    @torch.inference_mode()
    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> "EncoderOutput":
        source = self._project(*self.encode_in_groups(features, self.model.encoder))
        lengths = source.mask.sum(-1).flatten().cpu().numpy()
        return EncoderOutput(self, Cache(source.flat()), lengths)


@dataclass
class EncoderOutput:
    """Implements both `Encoded` and its `CachedDecoder`."""

    network: WhisperNetwork
    cache: Cache
    lengths: np.ndarray
    has_ctc = False

    @torch.inference_mode()
    def predict(
        self, tokens: np.ndarray, cache: Cache, first: int, with_attention: bool = False
    ) -> Prediction:
        inputs = torch.tensor(tokens, device=self.network.device)
        wanted = torch.arange(first, tokens.shape[1], device=inputs.device)
        logits, present, attention = self.network.predict(
            inputs,
            Source.from_flat(cache.source),
            in_pairs(cache.past),
            wanted,
            with_attention=with_attention,
        )
        next_cache = cache._replace(past=list(itertools.chain(*present)))
        weights = None if attention is None else attention.float().cpu().numpy()
        return Prediction(logits.float().cpu().numpy(), next_cache, weights)

    def cached_decoder(self) -> "EncoderOutput":
        return self

    def ctc_log_probs(self) -> np.ndarray:
        raise ConfigError(_NO_CTC)

    def ctc_candidates(self, count: int) -> Candidates:
        raise ConfigError(_NO_CTC)

    def align(self, item: int, tokens: Sequence[int]) -> None:
        """Return None, since Whisper's search aligns its own hypotheses."""

    def scorer(self, reverse: bool = False) -> None:
        return None

    def joiner(self) -> None:
        return None
