"""A WeNet release or experiment as a `u2` model."""

import functools
import re
from pathlib import Path
from typing import Any

from harken import files, settings
from harken.errors import DataError
from harken.importers import companions, wenet_keys
from harken.importers.translation import Translation
from harken.importers.u2_keys import is_two_way, trained_searches
from harken.models.folder import ForeignWeights, ModelSpec
from harken.text import Tokenizer

CONFIG = "train.yaml"


def is_wenet(path: Path) -> bool:
    is_checkpoint = path.is_file() and (path.suffix == ".pt" or path.name == "final.zip")
    return is_checkpoint or any(
        (path / name).is_file() for name in (CONFIG, "final.pt", "final.zip")
    )


def read_wenet(source: Path, config: Path | None = None) -> ModelSpec:
    """`source` is the folder, or one checkpoint in it."""
    folder = source.parent if source.is_file() else source
    checkpoint = source if source.suffix == ".pt" else _find_checkpoint(folder)
    config = config or companions.need([folder], "WeNet's configuration", None, CONFIG, "*.yaml")
    # An experiment's paths start two folders up, at its recipe.
    folders = [folder, config.parent, *folder.resolve().parents[:2]]
    keys = wenet_keys.translate(settings.read_yaml(config), config)
    keys.check_fit()
    weights = ForeignWeights(
        checkpoint, functools.partial(_read_weights, checkpoint, keys, folders)
    )
    return companions.make_spec(keys, _tokenizer(keys, folders), trained_searches(keys), weights)


def _find_checkpoint(folder: Path) -> Path:
    if found := companions.find([folder], None, "final.pt", "avg*.pt", "*.pt"):
        return found
    if any(folder.glob("*.pt")):
        raise DataError(f"{folder} has several checkpoints. Give one's path in the folder's place.")
    raise DataError(f"{folder} lacks final.pt. Take WeNet's checkpoint model, not its runtime one.")


def _tokenizer(keys: Translation, folders: list[Path]) -> Tokenizer:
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
        raise DataError(
            f"{keys.where}: <sos> and <eos> differ. Harken's U2 has one token for both."
        )
    # Older configurations do not say that the tokens are pieces.
    units, pieces = keys.ours["data.units"], None
    if units == "sentencepiece" or any(re.fullmatch("▁.+", token) for token in tokens):
        units, named = "sentencepiece", keys.get("tokenizer_conf.bpe_path")
        pieces = companions.need(folders, "the SentencePiece model", named, "*.model")
    elif not {"▁", "<space>"}.isdisjoint(tokens):  # its text had spaces between the letters
        units = "characters"
    return companions.make_tokenizer(tokens, end, units, pieces, path)


def _read_weights(path: Path, keys: Translation, folders: list[Path], network: Any) -> Any:
    from harken.importers import pickles, weight_names  # these load PyTorch

    theirs, encoder = pickles.read_pytorch(path), network.config.encoder
    named = keys.get("cmvn_conf.cmvn_file") or keys.get("cmvn_file")
    bins = len(network.encoder.normalisation.mean)
    steps = companions.inner_normalisation(theirs, path, bins, folders, named)
    renames = weight_names.attention_renames(encoder.kind, encoder.subsampling.factor)
    renames += weight_names.decoder_renames(is_two_way(keys))
    unused = weight_names.UNUSED + (network.reverse_decoder is None) * weight_names.EMPTY_DECODER
    given = companions.normalisation_weights(steps, bins)
    return weight_names.convert(theirs, network, renames, path, given=given, unused=unused)
