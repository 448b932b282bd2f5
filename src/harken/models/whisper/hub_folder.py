"""A Whisper model as the Hugging Face hub has it."""

import functools
from pathlib import Path
from typing import Any

from harken.errors import DataError
from harken.foreign import hub
from harken.models.folder import ForeignWeights, ModelSpec
from harken.models.hub import CONFIG
from harken.models.whisper.description import WhisperDescription
from harken.models.whisper.front_end import WhisperFeatures
from harken.models.whisper.languages import CODES_BY_NAME
from harken.search import DecodeOptions
from harken.text import Tokenizer
from harken.text.hub_pieces import HubPieces
from harken.text.tokenizer import BLANK, END, UNKNOWN

_FEWEST_MULTILINGUAL_TOKENS = 51865


def read_folder(folder: Path, config: dict[str, Any]) -> ModelSpec:
    with hub.naming_gaps(folder):
        return _read(folder, config, hub.weights_of(folder))


def _read(folder: Path, config: dict[str, Any], weights: Path) -> ModelSpec:
    stored = hub.optional_json(folder / "generation_config.json")
    stored = stored or {
        key: config.get(key) for key in ("suppress_tokens", "begin_suppress_tokens")
    }
    pieces = _pieces(folder)
    names, end = HubPieces(pieces).pieces(config["vocab_size"]), config["eos_token_id"]
    special = {name.strip("<|>"): id for id, name in enumerate(names) if name and id > end}
    start, languages = config["decoder_start_token_id"], {}
    if stored.get("is_multilingual", config["vocab_size"] >= _FEWEST_MULTILINGUAL_TOKENS):
        languages = {name: id for name, id in special.items() if start < id < special["translate"]}
    description = WhisperDescription(
        prompt=(start, *[special["transcribe"]] * bool(languages), special["notimestamps"]),
        languages=languages,
        suppressed=stored.get("suppress_tokens") or (),
        suppressed_first=stored.get("begin_suppress_tokens") or (),
        alignment_heads=stored.get("alignment_heads") or (),
        most_tokens=config["max_target_positions"] - 4,
    )
    features = WhisperFeatures(
        size=config["num_mel_bins"], window_frames=2 * config["max_source_positions"]
    )
    tokenizer = Tokenizer("bytes", [BLANK, UNKNOWN, *names[:end], END], pieces)
    language = _own_language(stored, languages)
    return ModelSpec(
        *("whisper", description, features, tokenizer),
        DecodeOptions(beam=1, piece_seconds=features.most_seconds, language=language),
        files={CONFIG: folder / hub.CONFIG},
        foreign=ForeignWeights(weights, functools.partial(_read_weights, weights)),
    )


def _pieces(folder: Path) -> bytes:
    """Its `tokenizer.json`, or one that is made from the older files."""
    if (path := folder / "tokenizer.json").is_file():
        return path.read_bytes()
    older = [folder / name for name in ("vocab.json", "merges.txt")]
    if not all(path.is_file() for path in older):
        raise DataError(
            f"{folder} lacks tokenizer.json. Copy it from the model that this came from."
        )
    import tokenizers

    try:
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE.from_file(*map(str, older)))
    except Exception as error:  # it raises nothing narrower
        raise ValueError(error) from None
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    added = hub.optional_json(folder / "added_tokens.json")
    tokenizer.add_special_tokens(sorted(added, key=added.__getitem__))
    return str(tokenizer.to_str()).encode()


def _own_language(generation: dict[str, Any], languages: dict[str, int]) -> str | None:
    """A fine-tuned model may name the one that it has learnt, in any of three ways."""
    name = (generation.get("language") or "").strip("<|>").lower()
    name = CODES_BY_NAME.get(name, name)
    forced = dict(generation.get("forced_decoder_ids") or ()).get(1)
    named = (code for code, id in languages.items() if (code == name if name else id == forced))
    return next(named, None)


def _read_weights(path: Path, network: Any) -> dict[str, Any]:
    from harken.foreign.weights import convert, read_hub  # loads PyTorch

    stored = {name.removeprefix("model."): each for name, each in read_hub(path).items()}
    output = stored.pop("proj_out.weight", None)
    weights = convert(stored, network, [(r"^model\.", "")], path)
    if output is not None and not output.float().equal(
        weights["model.decoder.embed_tokens.weight"]
    ):
        raise DataError(
            f"{path}: proj_out.weight differs from the embedding, which is not Whisper."
        )
    return weights
