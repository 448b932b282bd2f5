"""Reading a Parakeet model in the Hugging Face hub's format."""

import functools
import math
import re
from pathlib import Path
from typing import Any

from harken import files
from harken.foreign import hub
from harken.foreign.model import ForeignWeights
from harken.models.description import Description, ModelSpec
from harken.models.parakeet.front_end import ParakeetFeatures
from harken.search import DecodeOptions
from harken.text import Tokenizer
from harken.text.hub_pieces import HubPieces
from harken.text.tokenizer import BLANK, END

EUROPEAN_LANGUAGES = (
    *("bg", "cs", "da", "de", "el", "en", "es", "et", "fi", "fr", "hr", "hu", "it"),
    *("lt", "lv", "mt", "nl", "pl", "pt", "ro", "ru", "sk", "sl", "sv", "uk"),
)
_PIECE_SECONDS = 30
# Our keys, and the hub's. What a file leaves out has the same default on both sides.
_ENCODER_KEYS = {
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "feed_forward": "intermediate_size",
    "blocks": "num_hidden_layers",
    "conv_kernel": "conv_kernel_size",
    "dropout": "dropout",
    "channels": "subsampling_conv_channels",
}
_FEATURE_KEYS = {
    "size": "feature_size",
    "sample_frequency": "sampling_rate",
    "hop": "hop_length",
    "window_size": "win_length",
    "fft_size": "n_fft",
    "preemphasis": "preemphasis",
}


def read_folder(family: type[Description], folder: Path, config: dict[str, Any]) -> ModelSpec:
    path, where = hub.find_weights(folder), str(folder)
    with files.open_binary(folder / "tokenizer.json") as stream:
        pieces = stream.read()
    with hub.json_errors(folder):
        encoder, is_tdt = config["encoder_config"], config["model_type"] == "parakeet_tdt"
        blank = config["blank_token_id" if is_tdt else "pad_token_id"]
        names = HubPieces(pieces).pieces(config["vocab_size"])
        hub_ids = [blank, *(id for id in range(len(names)) if id != blank)]
        tokens = [BLANK, *(names[id] or f"<{id}>" for id in hub_ids[1:]), END]
        sizes = _renamed(encoder, _ENCODER_KEYS)
        sizes["halvings"] = round(math.log2(encoder.get("subsampling_factor", 8)))
        sizes["scales_input"] = encoder.get("scale_input", True)
        model = {
            "encoder": sizes,
            "tdt": _tdt(config) if is_tdt else None,
            "languages": _languages(folder, tokens),
        }
        features = _renamed(hub.preprocessing(folder), _FEATURE_KEYS)
        max_tokens = config.get("max_symbols_per_step", 10)
        read = functools.partial(_read_weights, path, hub_ids, encoder)
        return ModelSpec(
            "parakeet",
            family.parse(model, where),
            ParakeetFeatures.parse(features, where),
            Tokenizer("pieces", tokens, pieces),
            DecodeOptions(piece_seconds=_PIECE_SECONDS, frame_tokens=max_tokens),
            foreign=ForeignWeights(path, read),
        )


def _renamed(stored: dict[str, Any], keys: dict[str, str]) -> dict[str, Any]:
    return {ours: stored[theirs] or 0 for ours, theirs in keys.items() if theirs in stored}


def _tdt(config: dict[str, Any]) -> dict[str, Any]:
    sizes = {"width": config["decoder_hidden_size"], "layers": config["num_decoder_layers"]}
    return {"predictor": {"kind": "lstm", **sizes}, "durations": config["durations"]}


def _languages(folder: Path, tokens: list[str]) -> list[str]:
    """Read them from the model card. Without one, only the multilingual model has Greek tokens."""
    if listed := hub.card(folder).get("language"):
        return [listed] if isinstance(listed, str) else sorted(listed)
    is_multilingual = any(re.search("[α-ω]", token) for token in tokens)
    return list(EUROPEAN_LANGUAGES) if is_multilingual else ["en"]


def _read_weights(
    path: Path, hub_ids: list[int], encoder: dict[str, Any], network: Any
) -> dict[str, Any]:
    from harken.models.parakeet import weights  # loads PyTorch

    return weights.read(path, hub_ids, encoder, network)
