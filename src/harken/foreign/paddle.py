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
_CHECKPOINT_PATTERNS = "*.pdparams", "checkpoints/*.pdparams", "exp/*/checkpoints/*.pdparams"
_END = "<eos>"


def _checkpoints(path: Path) -> list[Path]:
    if path.suffix == ".pdparams" and path.is_file():
        return [path]
    return [file for pattern in _CHECKPOINT_PATTERNS for file in sorted(path.glob(pattern))]


def is_paddle(path: Path) -> bool:
    return bool(_checkpoints(path))


def find_files(source: Path, config: Path | None = None) -> tuple[Path, Path, list[Path]]:
    """From a folder or checkpoint, find the checkpoint, the YAML and the folders to search."""
    paths = _checkpoints(source)
    paths = [path for path in paths if path.name.startswith("avg")] or paths
    if len(paths) > 1:
        raise DataError(f"{source} has several checkpoints. Give one, such as {paths[-1]}.")
    checkpoint, parents = paths[0], paths[0].absolute().parents[:4]
    if not (config := config or companions.find(parents, CONFIG)):
        raise DataError(f"{source} has no {CONFIG}. Name its YAML with `harken import --config`.")
    return checkpoint, config, [*paddle_keys.search_folders(config), *parents]


def tokenizer(keys: ConfigConverter, folders: list[Path]) -> Tokenizer:
    tokens, where = keys.get("vocab_filepath"), keys.where
    if not isinstance(tokens, list):
        path = companions.require(folders, "the list of tokens", tokens, "vocab.txt")
        where = str(path)
        tokens = [line.partition(" ")[0] for _, line in files.read_lines(path) if line.strip(" \t")]
        tokens = tokens if BLANK in tokens else [BLANK, *tokens]
        tokens = tokens if _END in tokens else [*tokens, _END]
    units, pieces = keys.ours["data.units"], None
    if units == "sentencepiece":
        configured = f"{keys.get('spm_model_prefix', 'spm')}.model"
        pieces = companions.require(folders, "the SentencePiece model", configured, "*.model")
    return companions.make_tokenizer(list(map(str, tokens)), len(tokens) - 1, units, pieces, where)


def outer_normalisation(
    keys: ConfigConverter, folders: list[Path], bins: int
) -> list[companions.Cmvn]:
    """Read the CMVN step of the preprocessing. A released model has the statistics in its YAML."""
    step = f"{paddle_keys.PROCESS}.cmvn_json"
    if not keys.get(f"{step}.type"):
        return []
    source: Any = settings.unflatten(keys.theirs)[paddle_keys.PROCESS]["cmvn_json"].get("cmvn_path")
    if not isinstance(source, dict):
        source = companions.require(folders, "the features' statistics", source, "mean_std.json")
    return [companions.read_statistics(source, bins, keys.where)]
