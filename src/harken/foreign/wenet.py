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
    return is_checkpoint or any(
        (path / name).is_file() for name in (CONFIG, "final.pt", "final.zip")
    )


def find_files(source: Path, config: Path | None = None) -> tuple[Path, Path, list[Path]]:
    """From the folder or a checkpoint: the checkpoint, the YAML, and where the rest may be."""
    folder = source.parent if source.is_file() else source
    checkpoint = source if source.suffix == ".pt" else _find_checkpoint(folder)
    config = config or companions.need([folder], "WeNet's configuration", None, CONFIG, "*.yaml")
    # An experiment's paths start two folders up, at its recipe.
    return checkpoint, config, [folder, config.parent, *folder.resolve().parents[:2]]


def _find_checkpoint(folder: Path) -> Path:
    if found := companions.find([folder], None, "final.pt", "avg*.pt", "*.pt"):
        return found
    if any(folder.glob("*.pt")):
        raise DataError(f"{folder} has several checkpoints. Give one's path in the folder's place.")
    raise DataError(f"{folder} lacks final.pt. Take WeNet's checkpoint model, not its runtime one.")


def tokenizer(keys: ConfigConverter, folders: list[Path]) -> Tokenizer:
    named = keys.get("tokenizer_conf.symbol_table_path")
    usual = "units.txt", "words.txt", "lang_char.txt", "*units.txt"
    path, numbered = companions.need(folders, "the list of tokens", named, *usual), {}
    for number, line in files.read_lines(path):
        found = re.fullmatch(r"(.+?)[ \t]+(\d{1,9})\s*", line)
        if found and int(found[2]) not in numbered:
            numbered[int(found[2])] = found[1]
        elif line.strip():
            raise DataError(f"{path}, line {number}: expected a token and a new id. Correct it.")
    if lacking := set(range(len(numbered) or 1)) - numbered.keys():
        raise DataError(f"{path} has no token with the id {min(lacking)}. Copy it again.")
    tokens = [numbered[id] for id in range(len(numbered))]
    start, end = (
        keys.get(f"tokenizer_conf.special_tokens.{name}", len(tokens) - 1, int)
        for name in ("<sos>", "<eos>")
    )
    if start != end:
        raise DataError(f"{keys.where}: <sos> and <eos> differ. Harken has one token for both.")
    # Older configurations do not say that the tokens are pieces.
    units, pieces = keys.ours["data.units"], None
    if units == "sentencepiece" or any(re.fullmatch("▁.+", token) for token in tokens):
        units, named = "sentencepiece", keys.get("tokenizer_conf.bpe_path")
        pieces = companions.need(folders, "the SentencePiece model", named, "*.model")
    elif not {"▁", "<space>"}.isdisjoint(tokens):  # its text had spaces between the letters
        units = "characters"
    return companions.make_tokenizer(tokens, end, units, pieces, path)
