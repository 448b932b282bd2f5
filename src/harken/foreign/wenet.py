"""The files of a WeNet release or experiment."""

import re
from pathlib import Path

from harken import files
from harken.errors import DataError
from harken.foreign import companions
from harken.foreign.config_converter import ConfigConverter
from harken.text import Tokenizer

TOOLKIT, CONFIG = "WeNet", "train.yaml"


def is_wenet(path: Path) -> bool:
    is_checkpoint = path.is_file() and (path.suffix == ".pt" or path.name == "final.zip")
    markers = CONFIG, "final.pt", "final.zip"
    return is_checkpoint or any((path / name).is_file() for name in markers)


def find_files(source: Path, config: Path | None = None) -> tuple[Path, Path, list[Path]]:
    """From a folder or checkpoint, find the checkpoint, the YAML and the folders to search."""
    folder = source.parent if source.is_file() else source
    checkpoint = source if source.suffix == ".pt" else _find_checkpoint(folder)
    config = config or companions.require([folder], "WeNet's configuration", None, CONFIG, "*.yaml")
    # An experiment's paths start two folders up, at its recipe.
    return checkpoint, config, [folder, config.parent, *folder.resolve().parents[:2]]


def _find_checkpoint(folder: Path) -> Path:
    if path := companions.find([folder], None, "final.pt", "avg*.pt", "*.pt"):
        return path
    if any(folder.glob("*.pt")):
        raise DataError(f"{folder} has several checkpoints. Give one's path in the folder's place.")
    raise DataError(f"{folder} lacks final.pt. Take WeNet's checkpoint model, not its runtime one.")


def tokenizer(keys: ConfigConverter, folders: list[Path]) -> Tokenizer:
    configured = keys.get("tokenizer_conf.symbol_table_path")
    patterns = "units.txt", "words.txt", "lang_char.txt", "*units.txt"
    path = companions.require(folders, "the list of tokens", configured, *patterns)
    by_id = {}
    for number, line in files.read_lines(path):
        match = re.fullmatch(r"(.+?)[ \t]+(\d{1,9})\s*", line)
        if match and int(match[2]) not in by_id:
            by_id[int(match[2])] = match[1]
        elif line.strip():
            raise DataError(f"{path}, line {number}: expected a token and a new id. Correct it.")
    if missing := set(range(len(by_id) or 1)) - by_id.keys():
        raise DataError(f"{path} has no token with the id {min(missing)}. Copy it again.")
    tokens = [by_id[id] for id in range(len(by_id))]
    start = keys.get("tokenizer_conf.special_tokens.<sos>", len(tokens) - 1, int)
    end = keys.get("tokenizer_conf.special_tokens.<eos>", len(tokens) - 1, int)
    if start != end:
        raise DataError(f"{keys.where}: <sos> and <eos> differ. Harken has one token for both.")
    # Older configurations do not say that the tokens come from SentencePiece.
    units, pieces = keys.ours["data.units"], None
    if units == "sentencepiece" or any(re.fullmatch("▁.+", token) for token in tokens):
        units, configured = "sentencepiece", keys.get("tokenizer_conf.bpe_path")
        pieces = companions.require(folders, "the SentencePiece model", configured, "*.model")
    elif not {"▁", "<space>"}.isdisjoint(tokens):  # its text had spaces between the letters
        units = "characters"
    return companions.make_tokenizer(tokens, end, units, pieces, path)
