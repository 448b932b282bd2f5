import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from harken.errors import ConfigError, DataError
from harken.foreign.hub import read_json
from harken.losses import smoothed_cross_entropy
from harken.models import hub, products
from harken.models.folder import ModelSpec
from harken.models.layers.attention import KeysAndValues
from harken.models.layers.decoder import Source, teacher_forcing
from harken.models.layers.scorer import best_candidates, rows_of
from harken.models.network import Network, pad_features
from harken.models.whisper.description import OWN_TOKENS, WhisperDescription
from harken.models.whisper.layers import Sizes, Transformer
from harken.search import DecodeOptions, alignment
from harken.search.alignment import TokenAlignment
from harken.search.interfaces import Candidates

_NO_CTC = "Whisper has no CTC head. Use another model for this."


class WhisperNetwork(Network):
    is_all_weights: ClassVar[bool] = True

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.config = config = cast(WhisperDescription, spec.description)
        self.end_id, self._language = spec.tokenizer.end_id, spec.decode.language
        changes = {} if config.dropout is None else {"dropout": config.dropout}
        sizes = Sizes.parse(read_json(path := spec.file(hub.CONFIG)) | changes, str(path))
        special = (*config.prompt, *config.languages.values(), self.end_id - OWN_TOKENS)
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

    def output_layers(self) -> list[nn.Module]:
        return []

    def frozen_layers(self, share: float) -> list[nn.Module]:
        """With the embedding, which is the output layer too, and most of a small model."""
        encoder = self.model.encoder
        blocks = encoder.layers[: int(share * len(encoder.layers))]
        return [encoder.conv1, encoder.conv2, *blocks, self.model.decoder.embed_tokens]

    def source(self, features: Tensor, lengths: Tensor) -> Source:
        """(batch, time, bins) through the encoder, as the decoder attends to it."""
        frames, mask = self.model.encoder(features, lengths)
        return Source(self.model.decoder.project_memory(frames), mask)

    def text_logits(self, hidden: Tensor) -> Tensor:
        """(..., width) to the hub's tokens of text and, last, its end."""
        count = self.end_id - OWN_TOKENS + 1
        return products.linear(hidden, self.model.decoder.embed_tokens.weight[:count])

    def prompts(self, source: Source, language: str | None) -> Tensor:
        """(batch, length). Without a language, each utterance has the one that it sounds like."""
        decoder, batch = self.model.decoder, len(source.mask)
        prompts = torch.tensor(self.config.prompt, device=self.device).expand(batch, -1)
        if not (languages := self.config.languages):
            return prompts
        ids = prompts.new_tensor([languages[language]] if language else [*languages.values()])
        chosen = ids.expand(batch, -1)
        if not language:
            with torch.no_grad():
                hidden = decoder(prompts[:, :1], *source)[0]
                chosen = ids[(hidden @ decoder.embed_tokens.weight[ids].T).argmax(-1)]
        return torch.cat([prompts[:, :1], chosen, prompts[:, 1:]], 1)

    def forward(
        self, feats: Tensor, feat_lengths: Tensor, labels: Tensor, label_lengths: Tensor
    ) -> dict[str, Tensor]:
        source = self.source(feats, feat_lengths)
        inputs, targets = (each - OWN_TOKENS for each in teacher_forcing(labels, self.end_id))
        tokens = torch.cat([self.prompts(source, self._language), inputs[:, 1:]], 1)
        hidden, real = self.model.decoder(tokens, *source)[0][:, -targets.shape[1] :], targets >= 0
        logits = self.text_logits(hidden[real])
        return {"loss": smoothed_cross_entropy(logits[None], targets[real][None], 0)}

    @torch.inference_mode()
    def choose(self, features: Iterable[np.ndarray]) -> dict[str, Any]:
        """The commonest language."""
        if not (codes := {id: code for code, id in self.config.languages.items()}):
            return {}
        heard = (self.source(*pad_features([each], self.device)) for each in features if len(each))
        votes = collections.Counter(int(self.prompts(each, None)[0, 1]) for each in heard)
        return {"decode.language": codes[votes.most_common(1)[0][0]]} if votes else {}

    @torch.inference_mode()
    def encode(self, features: Sequence[np.ndarray], options: DecodeOptions) -> "EncoderOutput":
        source = self.source(*pad_features(features, self.device))
        limits = source.mask.sum(-1).flatten().clamp(max=self.config.most_tokens).cpu().numpy()
        # Padding is a run of equal frames.
        spoken = [len(each) - (each != each[-1]).any(1)[::-1].argmax() for each in features]
        prompts = self.prompts(source, options.language)
        return EncoderOutput(
            self, source, prompts, limits, self.config.output_frames(np.array(spoken))
        )


class _State(NamedTuple):
    source: Source
    rows_each: int
    past: list[KeysAndValues] | None = None


@dataclass
class EncoderOutput:
    """An `Encoded` and its `StepScorer`. Its `lengths` are the most tokens of each transcript."""

    network: WhisperNetwork
    source: Source
    prompts: Tensor
    lengths: np.ndarray
    spoken: np.ndarray  # the frames before the padding
    has_ctc = False

    def ctc_log_probs(self) -> np.ndarray:
        raise ConfigError(_NO_CTC)

    def ctc_candidates(self, count: int) -> Candidates:
        raise ConfigError(_NO_CTC)

    @torch.inference_mode()
    def align(self, item: int, tokens: Sequence[int]) -> TokenAlignment | None:
        """The monotonic path along which the decoder attends most (Radford and others, 2022)."""
        network, own = self.network, self.prompts.new_tensor(tokens) - OWN_TOKENS
        inputs, first = torch.cat([self.prompts[item], own])[None], self.prompts.shape[1] - 1
        sources = [(keys[item, None], values[item, None]) for keys, values in self.source.blocks]
        hidden, _, queries = network.model.decoder(inputs, sources, self.source.mask[item, None])
        attentions = network.model.decoder.source_attentions
        by_layer = {
            layer: attentions[layer].logits(queries[layer], sources[layer])[0]
            for layer in {layer for layer, _ in network.alignment_heads}
        }
        logits = torch.stack([by_layer[layer][head] for layer, head in network.alignment_heads])
        weights = logits[..., : self.spoken[item]].softmax(-1)
        weights = (weights - weights.mean(1, keepdim=True)) / (weights.std(1, keepdim=True) + 1e-9)
        scores = weights.mean(0)[first:].T.cpu().numpy()  # each token's, and last the end's
        # The blank takes the frames to which no token attends.
        found = alignment.align(np.pad(scores, ((0, 0), (1, 0))), range(1, len(tokens) + 2))
        if not found:
            return None
        sure = network.text_logits(hidden[0, first:-1]).softmax(-1).gather(1, own[:, None])
        return TokenAlignment(
            found.starts[:-1], found.ends[:-1], sure[:, 0].cpu().numpy(), found.score
        )

    def joiner(self) -> None:
        return None

    def scorer(self, reverse: bool = False) -> Any:
        return None if reverse else self

    @property
    def end_id(self) -> int:
        return self.network.end_id

    def init(self, rows_each: int) -> _State:
        return _State(self.source, rows_each)

    @torch.inference_mode()
    def step(self, state: _State, tokens: np.ndarray, count: int) -> tuple[Candidates, _State]:
        network, banned = self.network, self.network.config.suppressed
        if state.past:
            inputs = torch.tensor(tokens, device=network.device)[:, None] - OWN_TOKENS
        else:
            inputs = self.prompts.repeat_interleave(state.rows_each, 0)
            banned += network.config.suppressed_first
        hidden, past, _ = network.model.decoder(inputs, *state.source, state.past)
        logits = network.text_logits(hidden[:, -1])
        logits[:, [id for id in banned if id < logits.shape[1]]] = -torch.inf
        log_probs, best = best_candidates(logits.log_softmax(-1), count)
        return Candidates(log_probs, best + OWN_TOKENS), state._replace(past=past)

    @torch.inference_mode()
    def select(self, state: _State, rows: np.ndarray) -> _State:
        index, source = torch.tensor(rows, device=self.network.device), state.source
        utterances = index[:: state.rows_each] // state.rows_each
        if len(utterances) < len(source.mask):
            source = Source(rows_of(source.blocks, utterances), source.mask[utterances])
        elif state.rows_each == 1:
            return state
        return _State(source, state.rows_each, state.past and rows_of(state.past, index))
