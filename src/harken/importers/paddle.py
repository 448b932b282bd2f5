"""A PaddleSpeech release or experiment as a `u2`, `u2_kaldi`, `u2_st` or `ds2` model."""

import functools
from pathlib import Path
from typing import Any

from harken import files, settings
from harken.errors import DataError
from harken.importers import companions, paddle_keys
from harken.importers.translation import Translation
from harken.importers.u2_keys import is_two_way, trained_searches
from harken.models.folder import ForeignWeights, ModelSpec
from harken.text import Tokenizer
from harken.text.tokenizer import BLANK

CONFIG = "model.yaml"
_PLACES = "*.pdparams", "checkpoints/*.pdparams", "exp/*/checkpoints/*.pdparams"
_END = "<eos>"
_BATCH_NORM = [(r"\.running_mean", "._mean"), (r"\.running_var", "._variance")]
_TRANSLATION = [
    (r"^decoder", "st_decoder"),
    (r"^transcript_decoder", "decoder"),
    (r"^transcript_ctc", "ctc.ctc_lo"),
]
_DEEPSPEECH2 = [
    (r"subsampling\.first", "conv.conv.0"),
    (r"subsampling\.second", "conv.conv.2"),
    (r"blocks\.(\d+)\.norm", r"layernorm_list.\1"),
    (r"blocks\.(\d+)\.forwards", r"rnn.\1"),
    (r"blocks\.(\d+)\.backwards\.(.*)", r"rnn.\1.\2_reverse"),
    *((rf"dense\.{2 * number}\.", f"fc_layers_list.{number}.") for number in range(20)),
    (r"^ctc", "decoder.ctc_lo"),
]
# Paddle lists each recurrent weight twice, and DeepSpeech2 inherits a layer that it never calls.
_UNUSED_IN_DEEPSPEECH2 = r"^encoder\.rnn\.\d+\.0\.cell|^encoder\.conv\.out\."


def _checkpoints(path: Path) -> list[Path]:
    if path.suffix == ".pdparams" and path.is_file():
        return [path]
    return [each for pattern in _PLACES for each in sorted(path.glob(pattern))]


def is_paddle(path: Path) -> bool:
    return bool(_checkpoints(path))


def read_paddle(source: Path, config: Path | None = None) -> ModelSpec:
    """`source` is the folder, or one checkpoint in it."""
    found = _checkpoints(source)
    if len(found := [each for each in found if each.name.startswith("avg")] or found) > 1:
        raise DataError(f"{source} has several checkpoints. Give one, such as {found[-1]}.")
    checkpoint, above = found[0], found[0].absolute().parents[:4]
    if not (config := config or companions.find(above, CONFIG)):
        raise DataError(f"{source} has no {CONFIG}. Name its YAML with `harken import --config`.")
    folders = [*paddle_keys.search_folders(config), *above]
    keys = paddle_keys.translate(settings.read_yaml(config), config)
    keys.check_fit()
    decode = trained_searches(keys) if keys.ours["family"] in ("u2", "u2_kaldi") else {}
    weights = ForeignWeights(
        checkpoint, functools.partial(_read_weights, checkpoint, keys, folders)
    )
    return companions.make_spec(keys, _tokenizer(keys, folders), decode, weights)


def _tokenizer(keys: Translation, folders: list[Path]) -> Tokenizer:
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


def _read_weights(path: Path, keys: Translation, folders: list[Path], network: Any) -> Any:
    from harken.importers import pickles, weight_names  # these load PyTorch

    theirs, bins = pickles.read_paddle(path), len(network.encoder.normalisation.mean)
    steps = _outer_normalisation(keys, folders, bins)
    renames, unused = _DEEPSPEECH2, _UNUSED_IN_DEEPSPEECH2
    if keys.ours["family"] != "ds2":
        if named := keys.get("cmvn_file"):
            steps += companions.inner_normalisation(theirs, path, bins, folders, named)
        encoder, is_translation = network.config.encoder, keys.ours["family"] == "u2_st"
        renames = weight_names.attention_renames(encoder.kind, encoder.subsampling.factor)
        renames += (
            _TRANSLATION if is_translation else weight_names.decoder_renames(is_two_way(keys))
        )
        renames, unused = renames + _BATCH_NORM, weight_names.UNUSED + r"|\.global_cmvn\."
    given = companions.normalisation_weights(steps, bins)
    return weight_names.convert(
        theirs, network, renames, path, given=given, unused=unused, transposed=True
    )


def _outer_normalisation(
    keys: Translation, folders: list[Path], bins: int
) -> list[companions.Normalising]:
    """That of its preprocessing, whose statistics a released model has in its YAML."""
    step = f"{paddle_keys.PROCESS}.cmvn_json"
    if not keys.get(f"{step}.type"):
        return []
    source: Any = settings.unflatten(keys.theirs)[paddle_keys.PROCESS]["cmvn_json"].get("cmvn_path")
    if not isinstance(source, dict):
        source = companions.need(folders, "the features' statistics", source, "mean_std.json")
    return [companions.read_statistics(source, bins, keys.where)]
