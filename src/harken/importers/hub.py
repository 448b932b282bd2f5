"""A folder of the Hugging Face hub as a `wav2vec2` or a `whisper` model."""

import functools
from pathlib import Path
from typing import Any

from harken import files
from harken.errors import DataError, HarkenError, import_extra
from harken.models import hub
from harken.models.folder import ForeignWeights, ModelSpec
from harken.models.wav2vec2.description import Samples, Wav2Vec2Description
from harken.models.whisper.description import WhisperDescription, WhisperFeatures
from harken.search import DecodeOptions
from harken.text import Tokenizer
from harken.text.byte_pieces import BytePieces
from harken.text.tokenizer import BLANK, END, SPACE, UNKNOWN

CONFIG = "config.json"
_FEWEST_MULTILINGUAL_TOKENS = 51865
SETTINGS = [
    *(f"{name}_config.json" for name in ("generation", "processor", "preprocessor", "tokenizer")),
    *("tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json"),
]
WEIGHTS = [
    f"{name}{index}"
    for name in ("model.safetensors", "pytorch_model.bin")
    for index in ("", ".index.json")
]


def is_hub_folder(path: Path) -> bool:
    return (path / CONFIG).is_file() and "model_type" in files.read_text(path / CONFIG)


def family_of(folder: Path, name: object) -> str:
    config = hub.read_json(folder / CONFIG)
    kind, heads = config.get("model_type"), str(config.get("architectures"))
    if kind in WhisperDescription.model_types and "Classification" not in heads:
        return "whisper"
    if kind not in Wav2Vec2Description.model_types:
        known = ", ".join(WhisperDescription.model_types + Wav2Vec2Description.model_types)
        raise DataError(
            f"{name}: its type is {kind!r}. Take a recogniser of one of these: {known}."
        )
    if "ForCTC" not in heads:
        raise DataError(f"{name} has no CTC head. Take a model that was tuned for recognition.")
    if config.get("add_adapter") or config.get("adapter_attn_dim"):
        raise DataError(f"{name} has adapters, which Harken cannot run. Take a model without.")
    return "wav2vec2"


def _find_weights(folder: Path) -> Path | None:
    return next((folder / name for name in WEIGHTS if (folder / name).is_file()), None)


def weight_files(path: Path) -> list[str]:
    """The file itself, or those beside it that it is an index of."""
    if path.suffix != ".json":
        return [path.name]
    parts = hub.read_json(path).get("weight_map")
    if not parts or not isinstance(parts, dict):
        raise DataError(f"{path} lists no files of weights. Copy it again.")
    return sorted({Path(str(each)).name for each in parts.values()})


def is_whole(folder: Path) -> bool:
    """Whether a download has ended. The weights come last, unless another program fetched them."""
    weights = _find_weights(folder)
    has_tokens = any((folder / name).is_file() for name in ("tokenizer.json", "vocab.json"))
    names = weight_files(weights) if weights and has_tokens else []
    return bool(names) and all((folder / name).is_file() for name in names)


def read_hub_folder(folder: Path) -> ModelSpec:
    family = family_of(folder, folder)
    if not (weights := _find_weights(folder)):
        raise DataError(f"{folder} lacks model.safetensors or pytorch_model.bin. Copy it there.")
    try:
        return (_whisper if family == "whisper" else _wav2vec2)(folder, weights)
    except HarkenError:
        raise
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise DataError(
            f"{folder}: its JSON files are incomplete ({cause}). Copy it again."
        ) from None


def _optional_json(path: Path) -> dict[str, Any]:
    return hub.read_json(path) if path.is_file() else {}


def _preprocessing(folder: Path) -> dict[str, Any]:
    newer = _optional_json(folder / "processor_config.json").get("feature_extractor")
    return newer or hub.read_json(folder / "preprocessor_config.json")


def _whisper(folder: Path, weights: Path) -> ModelSpec:
    config = hub.read_json(folder / CONFIG)
    stored = _optional_json(folder / "generation_config.json")
    stored = stored or {
        key: config.get(key) for key in ("suppress_tokens", "begin_suppress_tokens")
    }
    pieces = _whisper_pieces(folder)
    names, end = BytePieces(pieces).pieces(config["vocab_size"]), config["eos_token_id"]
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
        files={hub.CONFIG: folder / CONFIG},
        foreign=ForeignWeights(weights, functools.partial(_read_weights, weights, None)),
    )


def _whisper_pieces(folder: Path) -> bytes:
    if (path := folder / "tokenizer.json").is_file():
        return path.read_bytes()
    if not all((folder / name).is_file() for name in ("vocab.json", "merges.txt")):
        raise DataError(
            f"{folder} lacks tokenizer.json. Copy it from the model that this came from."
        )
    tokenizer = hub.transformers().WhisperTokenizer.from_pretrained(folder, local_files_only=True)
    return bytes(tokenizer.backend_tokenizer.to_str().encode())


def _own_language(generation: dict[str, Any], languages: dict[str, int]) -> str | None:
    """A fine-tuned model may name the one that it has learnt, in any of three ways."""
    if (name := (generation.get("language") or "").strip("<|>").lower()) and name not in languages:
        module = "transformers.models.whisper.tokenization_whisper"
        name = import_extra(module, "hub", "A hub model").TO_LANGUAGE_CODE.get(name, "")
    forced = dict(generation.get("forced_decoder_ids") or ()).get(1)
    named = (code for code, id in languages.items() if (code == name if name else id == forced))
    return next(named, None)


def _wav2vec2(folder: Path, weights: Path) -> ModelSpec:
    config, stored = hub.read_json(folder / CONFIG), _preprocessing(folder)
    description = Wav2Vec2Description(
        convolutions=tuple(zip(config["conv_kernel"], config["conv_stride"], strict=True)),
        masks_padding=stored.get("return_attention_mask", False),
    )
    features = Samples(
        sample_frequency=stored["sampling_rate"], standardize=stored.get("do_normalize", True)
    )
    rows = _ctc_rows(folder, config["vocab_size"])
    return ModelSpec(
        *("wav2vec2", description, features, Tokenizer("characters", list(rows)), DecodeOptions()),
        files={hub.CONFIG: folder / CONFIG},
        foreign=ForeignWeights(
            weights, functools.partial(_read_weights, weights, [*rows.values()])
        ),
    )


def _ctc_rows(folder: Path, size: int) -> dict[str, int | None]:
    """Our tokens in order, each with its row of the hub's output layer, if it has one."""
    stored = _optional_json(folder / "tokenizer_config.json")
    if (kind := stored.get("tokenizer_class")) not in (
        None,
        "Wav2Vec2CTCTokenizer",
        "Wav2Vec2Tokenizer",
    ):
        raise DataError(f"{folder}: its tokenizer is {kind}. Take a model that spells in letters.")
    names = {}
    for key, usual, ours in (
        ("eos", "</s>", END),
        ("unk", "<unk>", UNKNOWN),
        ("word_delimiter", "|", SPACE),
        ("pad", "<pad>", BLANK),
    ):
        token = stored.get(f"{key}_token") or usual
        names[token["content"] if isinstance(token, dict) else token] = ours
    listed = _optional_json(folder / "added_tokens.json") | hub.read_json(folder / "vocab.json")
    tokens = {id: token for token, id in listed.items()}
    rows: dict[str, int | None] = {BLANK: None}
    for id in range(size):
        token = tokens.get(id, f"<{id}>")
        token = names.get(token, token.lower() if stored.get("do_lower_case") else token)
        rows[token if rows.get(token) is None else f"<{id}>"] = id
    if rows[BLANK] is None:
        raise DataError(f"{folder}: vocab.json lacks the padding token, which is CTC's blank.")
    return rows | {token: rows.get(token) for token in (UNKNOWN, END)}


def _read_weights(path: Path, rows: list[int | None] | None, network: Any) -> dict[str, Any]:
    from harken.importers import hub_weights  # loads PyTorch

    stored = hub_weights.read([path.parent / name for name in weight_files(path)])
    if rows is None:
        return hub_weights.for_whisper(stored, network, path)
    return hub_weights.for_wav2vec2(stored, network, path, rows)
