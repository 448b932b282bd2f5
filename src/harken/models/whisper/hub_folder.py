"""Reading a Whisper model in the Hugging Face hub's format."""

import functools
from pathlib import Path
from typing import Any

from harken.errors import DataError
from harken.foreign import hub
from harken.foreign.model import ForeignWeights
from harken.models.description import ModelSpec
from harken.models.hub import CONFIG
from harken.models.whisper.config import WhisperConfig
from harken.models.whisper.front_end import WhisperFeatures
from harken.search import DecodeOptions
from harken.text import Tokenizer
from harken.text.hub_pieces import HubPieces, is_control
from harken.text.languages import code_of
from harken.text.tokenizer import BLANK, END, UNKNOWN

_MIN_MULTILINGUAL_TOKENS, _ENGLISH_ONLY_END_ID = 51865, 50256


def read_folder(family: type[WhisperConfig], folder: Path, config: dict[str, Any]) -> ModelSpec:
    with hub.json_errors(folder):
        return _read(family, folder, config)


def _read(family: type[WhisperConfig], folder: Path, config: dict[str, Any]) -> ModelSpec:
    weights = hub.find_weights(folder)
    # Older models have these settings in their configuration.
    stored = hub.optional_json(folder / "generation_config.json") or config
    pieces = _tokenizer_json(folder)
    names = HubPieces(pieces).pieces(config["vocab_size"])
    end = config["eos_token_id"]
    later = {name: id for id, name in enumerate(names) if name and id > end}
    special = {name.strip("<|>"): id for name, id in later.items() if is_control(name)}
    forced = {place: id for place, id in stored.get("forced_decoder_ids") or () if id is not None}
    languages = _languages(stored, config, special, forced)
    prompt = _prompt(config["decoder_start_token_id"], special, forced, bool(languages))
    controls = {*languages.values(), *prompt, config.get("pad_token_id")}
    added = {name: id for name, id in later.items() if not is_control(name) and id not in controls}
    description = family(
        prompt=prompt,
        languages=languages,
        added=tuple(added.values()),
        suppressed=stored.get("suppress_tokens") or (),
        suppressed_first=stored.get("begin_suppress_tokens") or (),
        alignment_heads=stored.get("alignment_heads") or (),
        most_tokens=config["max_target_positions"] - max(4, len(prompt) + 1),
    )
    features = WhisperFeatures(
        size=config["num_mel_bins"], window_frames=2 * config["max_source_positions"]
    )
    tokenizer = Tokenizer("bytes", [BLANK, UNKNOWN, *names[:end], END, *added], pieces)
    is_forced = special.get("translate") in forced.values()
    task = stored.get("task") or ("translate" if is_forced else None)
    decode = DecodeOptions(
        beam=1,
        piece_seconds=features.max_seconds,
        language=_default_language(stored.get("language"), forced.get(1), languages),
        task="translate" if task == "translate" else None,
    )
    files = {CONFIG: folder / hub.CONFIG}
    foreign = ForeignWeights(weights, functools.partial(_read_weights, weights))
    return ModelSpec("whisper", description, features, tokenizer, decode, files, foreign=foreign)


def _languages(
    stored: dict[str, Any], config: dict[str, Any], special: dict[str, int], forced: dict[int, int]
) -> dict[str, int]:
    listed = {name.strip("<|>"): id for name, id in (stored.get("lang_to_id") or {}).items()}
    is_large = config["vocab_size"] >= _MIN_MULTILINGUAL_TOKENS
    # An English-only model has one token fewer, unless someone has added more.
    is_english = config["eos_token_id"] == _ENGLISH_ONLY_END_ID
    if not stored.get("is_multilingual", listed or (is_large and not is_english)):
        return {}
    usual = range(config["decoder_start_token_id"] + 1, special["translate"])
    languages = listed or {name: id for name, id in special.items() if id in usual}
    if forced.get(1) not in languages.values():
        languages |= {name: id for name, id in special.items() if id == forced.get(1)}
    return languages


def _prompt(
    start: int, special: dict[str, int], forced: dict[int, int], has_languages: bool
) -> tuple[int, ...]:
    """Return the tokens before the text, without the language's and with the transcribe task."""
    default = {2: special["transcribe"]} if has_languages else {}
    first = 2 if has_languages else 1
    tokens = [id for position, id in sorted((default | forced).items()) if position >= first]
    tokens = [special["transcribe"] if id == special.get("translate") else id for id in tokens]
    return start, *tokens, *{special["notimestamps"]}.difference(tokens)


def _tokenizer_json(folder: Path) -> bytes:
    """Read `tokenizer.json`, or build it from the older `vocab.json` and `merges.txt`."""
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
    tokenizer.add_tokens(sorted(added, key=added.__getitem__))
    return str(tokenizer.to_str()).encode()


def _default_language(
    name: str | None, forced: int | None, languages: dict[str, int]
) -> str | None:
    """Return the language that a fine-tuned model names, or whose token it forces."""
    if name:
        return code_of(name.strip("<|>"), list(languages))
    return next((code for code, id in languages.items() if id == forced), None)


def _read_weights(path: Path, network: Any) -> dict[str, Any]:
    from harken.foreign.weights import convert, read_hub  # loads PyTorch

    stored = {name.removeprefix("model."): each for name, each in read_hub(path).items()}
    output = stored.pop("proj_out.weight", None)
    weights = convert(stored, network, [(r"^model\.", "")], path)
    embedding = weights["model.decoder.embed_tokens.weight"]
    if output is not None and not output.float().equal(embedding):
        raise DataError(
            f"{path}: proj_out.weight differs from the embedding, which is not Whisper."
        )
    return weights
