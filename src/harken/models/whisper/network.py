"""`transformers`' layers, driven here: its own loops take only whole windows of 30 seconds."""

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from harken.errors import ConfigError, DataError
from harken.losses import smoothed_cross_entropy
from harken.models import hub
from harken.models.folder import ModelSpec
from harken.models.layers import masks
from harken.models.layers.decoder import teacher_forcing
from harken.models.layers.scorer import best_candidates
from harken.models.network import Network, pad_features
from harken.models.whisper.description import OWN_TOKENS, WhisperDescription
from harken.search import DecodeOptions, alignment
from harken.search.alignment import Placement
from harken.search.interfaces import Candidates

_NO_CTC = "Whisper has no CTC head. Use another model for this."


class WhisperNetwork(Network):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.config = config = cast(WhisperDescription, spec.description)
        self.end_id, self._language = spec.tokenizer.end_id, spec.decode.language
        changes = {"dropout": config.dropout}
        stored = hub.read_config(path := spec.file(hub.CONFIG), config.model_types, changes)
        special = (*config.prompt, *config.languages.values(), self.end_id - OWN_TOKENS)
        if (
            max(special) >= stored.vocab_size
            or config.most_tokens + len(config.prompt) + 1 > stored.max_target_positions
            or spec.features.size != stored.num_mel_bins
            or spec.features.window_frames > 2 * stored.max_source_positions
        ):
            raise DataError(f"{path} does not fit the rest. Use the files of one model together.")
        if any(
            layer >= stored.decoder_layers or head >= stored.decoder_attention_heads
            for layer, head in config.alignment_heads
        ):  # a distilled model may list its teacher's; then all of its upper half serve
            self.config = config.changed({"alignment_heads": ()})
        self.model = hub.build(stored)
        self.model.encoder.embed_positions.requires_grad_(False)

    def output_layers(self) -> list[nn.Module]:
        return []

    def frozen_layers(self, share: float) -> list[nn.Module]:
        """With the embedding, which is the output layer too, and most of a small model."""
        encoder = self.model.encoder
        blocks = encoder.layers[: int(share * len(encoder.layers))]
        return [encoder.conv1, encoder.conv2, *blocks, self.model.decoder.embed_tokens]

    def listen(self, feats: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(batch, time, bins) to (batch, time / 2, width), and its (batch, 1, 1, time / 2) mask."""
        encoder = self.model.encoder
        positions = encoder.embed_positions.weight
        feats = feats[:, : 2 * len(positions)]  # augmentation may have stretched it
        real = masks.real_frames(lengths, feats.shape[1])[:, None]
        frames = functional.gelu(encoder.conv1(feats.mT * real)) * real
        frames, mask = functional.gelu(encoder.conv2(frames)).mT, real[:, None, :, ::2]
        frames = frames + positions[: frames.shape[1]]
        for layer in encoder.layers:
            frames = layer(frames, mask)
        return encoder.layer_norm(frames), mask

    def predict(self, tokens: Tensor, frames: Tensor, mask: Tensor, cache: Any = None) -> Tensor:
        """(rows, length) of the hub's ids to (rows, length, width). The cache is updated."""
        decoder, length = self.model.decoder, tokens.shape[1]
        start = 0 if cache is None else cache.get_seq_length()
        positions = decoder.embed_positions.weight[start : start + length]
        hidden = decoder.embed_tokens(tokens) + positions
        earlier = mask.new_ones(1, 1, length, start + length).tril(start)
        for layer in decoder.layers:
            hidden = layer(hidden, earlier, frames, mask, cache)
        return decoder.layer_norm(hidden)

    def attention(self, tokens: Tensor, frames: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """One row's `predict`, and the alignment heads' (heads, length, time) logits."""
        decoder, found = self.model.decoder, []
        hidden = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[: tokens.shape[1]]
        earlier = mask.new_ones(1, 1, tokens.shape[1], tokens.shape[1]).tril()
        last_half = range(len(decoder.layers) // 2, len(decoder.layers))
        for number, layer in enumerate(decoder.layers):
            source = layer.encoder_attn
            heads = [head for own, head in self.config.alignment_heads if own == number]
            if heads or (not self.config.alignment_heads and number in last_half):
                said = (
                    hidden
                    + layer.self_attn(layer.self_attn_layer_norm(hidden), attention_mask=earlier)[0]
                )
                query, key = (
                    each[0].unflatten(-1, (source.num_heads, -1)).transpose(0, 1)[heads or ...]
                    for each in (
                        source.q_proj(layer.encoder_attn_layer_norm(said)),
                        source.k_proj(frames),
                    )
                )
                found.append(query @ key.mT * source.scaling)
            hidden = layer(hidden, earlier, frames, mask)
        return decoder.layer_norm(hidden), torch.cat(found)

    def text_logits(self, hidden: Tensor) -> Tensor:
        """(..., width) to the hub's tokens of text and, last, its end."""
        count = self.end_id - OWN_TOKENS + 1
        return functional.linear(hidden, self.model.decoder.embed_tokens.weight[:count])

    def prompts(self, frames: Tensor, mask: Tensor, language: str | None) -> Tensor:
        """(batch, length). Without a language, each utterance has the one that it sounds like."""
        prompts = torch.tensor(self.config.prompt, device=frames.device).expand(len(frames), -1)
        if not (languages := self.config.languages):
            return prompts
        ids = prompts.new_tensor([languages[language]] if language else [*languages.values()])
        chosen = ids.expand(len(frames), -1)
        if not language:
            with torch.no_grad():
                hidden = self.predict(prompts[:, :1], frames, mask)
                chosen = ids[(hidden @ self.model.decoder.embed_tokens.weight[ids].T).argmax(-1)]
        return torch.cat([prompts[:, :1], chosen, prompts[:, 1:]], 1)

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Tensor, label_lengths: Tensor
    ) -> dict[str, Tensor]:
        frames, mask = self.listen(feats, feat_lengths)
        inputs, targets = (each - OWN_TOKENS for each in teacher_forcing(labels, self.end_id))
        tokens = torch.cat([self.prompts(frames, mask, self._language), inputs[:, 1:]], 1)
        hidden, real = self.predict(tokens, frames, mask)[:, -targets.shape[1] :], targets >= 0
        logits = self.text_logits(hidden[real])
        return {"loss": smoothed_cross_entropy(logits[None], targets[real][None], 0)}

    @torch.inference_mode()
    def choose(self, features: Iterable[np.ndarray]) -> dict[str, Any]:
        """The commonest language."""
        if not (codes := {id: code for code, id in self.config.languages.items()}):
            return {}
        heard = (self.listen(*pad_features([each], self.device)) for each in features if len(each))
        votes = collections.Counter(int(self.prompts(*each, None)[0, 1]) for each in heard)
        return {"decode.language": codes[votes.most_common(1)[0][0]]} if votes else {}

    @torch.inference_mode()
    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> "_Heard":
        frames, mask = self.listen(*pad_features(features, self.device))
        limits = mask.sum(-1).flatten().clamp(max=self.config.most_tokens).cpu().numpy()
        # Padding is a run of equal frames.
        spoken = [len(each) - (each != each[-1]).any(1)[::-1].argmax() for each in features]
        prompts = self.prompts(frames, mask, options.language)
        return _Heard(
            self, frames, mask, prompts, limits, self.config.output_frames(np.array(spoken))
        )


class _State(NamedTuple):
    frames: Tensor
    mask: Tensor
    prompts: Tensor | None  # until the first step
    cache: Any


@dataclass
class _Heard:
    """An `Encoded` and its `StepScorer`. Its `lengths` are the most tokens of each transcript."""

    network: WhisperNetwork
    frames: Tensor
    mask: Tensor
    prompts: Tensor
    lengths: np.ndarray
    spoken: np.ndarray  # the frames before the padding
    has_ctc = False

    def ctc_log_probs(self) -> np.ndarray:
        raise ConfigError(_NO_CTC)

    def ctc_candidates(self, count: int) -> Candidates:
        raise ConfigError(_NO_CTC)

    @torch.inference_mode()
    def place(self, item: int, tokens: Sequence[int]) -> Placement | None:
        """The monotonic path along which the decoder attends most (Radford and others, 2022)."""
        own = self.prompts.new_tensor(tokens) - OWN_TOKENS
        inputs, first = torch.cat([self.prompts[item], own])[None], self.prompts.shape[1] - 1
        hidden, logits = self.network.attention(
            inputs, self.frames[item, None], self.mask[item, None]
        )
        weights = logits[..., : self.spoken[item]].softmax(-1)
        weights = (weights - weights.mean(1, keepdim=True)) / (weights.std(1, keepdim=True) + 1e-9)
        scores = weights.mean(0)[first:].T.cpu().numpy()  # each token's, and last the end's
        # The blank takes the frames to which no token attends.
        found = alignment.place(np.pad(scores, ((0, 0), (1, 0))), range(1, len(tokens) + 2))
        if not found:
            return None
        sure = self.network.text_logits(hidden[0, first:-1]).softmax(-1).gather(1, own[:, None])
        return Placement(found.starts[:-1], found.ends[:-1], sure[:, 0].cpu().numpy(), found.score)

    def joiner(self) -> None:
        return None

    def scorer(self, reverse: bool = False) -> Any:
        return None if reverse else self

    @property
    def end_id(self) -> int:
        return self.network.end_id

    def init(self, rows_each: int) -> _State:
        library = hub.transformers()
        frames, mask, prompts = (
            each.repeat_interleave(rows_each, 0) for each in (self.frames, self.mask, self.prompts)
        )
        cache = library.EncoderDecoderCache(library.DynamicCache(), library.DynamicCache())
        return _State(frames, mask, prompts, cache)

    @torch.inference_mode()
    def step(self, state: _State, tokens: np.ndarray, count: int) -> tuple[Candidates, _State]:
        config, (frames, mask, inputs, cache) = self.network.config, state
        banned = config.suppressed
        if inputs is None:
            inputs = torch.tensor(tokens, device=frames.device)[:, None] - OWN_TOKENS
        else:
            banned += config.suppressed_first
        logits = self.network.text_logits(self.network.predict(inputs, frames, mask, cache)[:, -1])
        logits[:, [id for id in banned if id < logits.shape[1]]] = -torch.inf
        log_probs, best = best_candidates(logits.log_softmax(-1), count)
        return Candidates(log_probs, best + OWN_TOKENS), state._replace(prompts=None)

    @torch.inference_mode()
    def select(self, state: _State, rows: np.ndarray) -> _State:
        index = torch.tensor(rows, device=state.frames.device)
        if len(rows) == len(state.frames):  # each row is still of the same utterance
            state.cache.self_attention_cache.reorder_cache(index)
            return state
        state.cache.reorder_cache(index)
        return state._replace(frames=state.frames[index], mask=state.mask[index])
