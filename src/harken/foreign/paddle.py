"""The files of a PaddleSpeech release or experiment."""

from pathlib import Path
from typing import Any

from harken import files, settings
from harken.errors import DataError
from harken.foreign import companions, paddle_keys
from harken.foreign.config_converter import ConfigConverter
from harken.text import Tokenizer
from harken.text.tokenizer import BLANK

TOOLKIT, CONFIG = paddle_keys.TOOLKIT, "model.yaml"
_PLACES = "*.pdparams", "checkpoints/*.pdparams", "exp/*/checkpoints/*.pdparams"
_END = "<eos>"


def _checkpoints(path: Path) -> list[Path]:
    if path.suffix == ".pdparams" and path.is_file():
        return [path]
    return [each for pattern in _PLACES for each in sorted(path.glob(pattern))]


def is_paddle(path: Path) -> bool:
    return bool(_checkpoints(path))


def find_files(source: Path, config: Path | None = None) -> tuple[Path, Path, list[Path]]:
    """From the folder or a checkpoint: the checkpoint, the YAML, and where the rest may be."""
    found = _checkpoints(source)
    if len(found := [each for each in found if each.name.startswith("avg")] or found) > 1:
        raise DataError(f"{source} has several checkpoints. Give one, such as {found[-1]}.")
    checkpoint, above = found[0], found[0].absolute().parents[:4]
    if not (config := config or companions.find(above, CONFIG)):
        raise DataError(f"{source} has no {CONFIG}. Name its YAML with `harken import --config`.")
    return checkpoint, config, [*paddle_keys.search_folders(config), *above]


def tokenizer(keys: ConfigConverter, folders: list[Path]) -> Tokenizer:
    tokens, where = keys.get("vocab_filepath"), keys.where
    if not isinstance(tokens, list):
        where = str(path := companions.need(folders, "the list of tokens", tokens, "vocab.txt"))
        tokens = [line.partition(" ")[0] for _, line in files.read_lines(path) if line.strip(" \t")]
        tokens = [BLANK] * (BLANK not in tokens) + tokens + [_END] * (_END not in tokens)
    units, pieces = keys.ours["data.units"], None
    if units == "sentencepiece":
        named = f"{keys.get('spm_model_prefix', 'spm')}.model"
        pieces = companions.need(folders, "the SentencePiece model", named, "*.model")
    return companions.make_tokenizer(list(map(str, tokens)), len(tokens) - 1, units, pieces, where)


def outer_normalisation(
    keys: ConfigConverter, folders: list[Path], bins: int
) -> list[companions.Normalising]:
    """That of its preprocessing, whose statistics a released model has in its YAML."""
    step = f"{paddle_keys.PROCESS}.cmvn_json"
    if not keys.get(f"{step}.type"):
        return []
    source: Any = settings.unflatten(keys.theirs)[paddle_keys.PROCESS]["cmvn_json"].get("cmvn_path")
    if not isinstance(source, dict):
        source = companions.need(folders, "the features' statistics", source, "mean_std.json")
    return [companions.read_statistics(source, bins, keys.where)]
