"""Reading a hub model's weights through `transformers`, which knows all their older names."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from harken.errors import DataError
from harken.foreign.weights import read_hub
from harken.models.wav2vec2.library import transformers

_IMPOSSIBLE = -1e4  # the logit of a token that the model does not have
_REMEDY = "Use the files of one model together."


def read(path: Path, rows: Sequence[int | None], network: Any) -> dict[str, Tensor]:
    """`rows` has, for each of our tokens, its row of the output layer."""
    config = network.encoder.model.config
    # This vector masked frames in pre-training. Some files and some networks still have it.
    stored = {key: value for key, value in read_hub(path).items() if "masked_spec_embed" not in key}
    if hasattr(base := network.encoder.model, "masked_spec_embed"):
        stored[f"{base.base_model_prefix}.masked_spec_embed"] = torch.zeros(config.hidden_size)
    model = _load(transformers().MODEL_FOR_CTC_MAPPING[type(config)], config, stored, path)
    index = torch.tensor([row or 0 for row in rows])
    has_row = torch.tensor([row is not None for row in rows])
    return {
        **model.base_model.state_dict(prefix="encoder.model."),
        "ctc.weight": model.lm_head.weight.detach()[index] * has_row[:, None],
        "ctc.bias": torch.where(has_row, model.lm_head.bias.detach()[index], _IMPOSSIBLE),
    }


def _load(cls: Any, config: Any, stored: dict[str, Tensor], path: Path) -> Any:
    with _quiet(), torch.random.fork_rng(devices=[]):
        model, report = cls.from_pretrained(
            None,
            config=copy.deepcopy(config),
            state_dict=stored,
            dtype=torch.float32,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise DataError(f"{path} lacks {missing[0]}, which its configuration calls for. {_REMEDY}")
    if extra := sorted(report["unexpected_keys"]):
        raise DataError(f"{path}: its configuration has no place for {extra[0]}. {_REMEDY}")
    if report["mismatched_keys"]:
        name, shape, wanted = min(report["mismatched_keys"])
        raise DataError(
            f"{path}: {name} is {list(shape)}, but its configuration calls for {list(wanted)}. "
            + _REMEDY
        )
    return model


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence the progress bars of `transformers`, and its report, which our errors replace."""
    logs = transformers().utils.logging
    level, had_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(level)
        if had_bars:
            logs.enable_progress_bar()
