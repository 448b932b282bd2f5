"""The names that users may rely on: each package's `__all__`, and the members listed here."""

import dataclasses
import importlib
import inspect
import pkgutil
from collections.abc import Iterator
from typing import Any

import pydantic

import harken
from harken.streamdata import pipelinefilter

# The methods and properties that are promised, under the class that defines them.
MEMBERS = {
    "Alignment": "as_dict",
    "BatchedFeatures": "forward",
    "ChainGraph": "is_empty",
    "ChainGraphBatch": "reorder",
    "ChunkIterFactory": "build_iter",
    "DataFolder": "features read subset utterances write",
    "DataPipeline": "append append_list compose load_state_dict repeat set_epoch stage "
    "state_dict with_epoch with_length",
    "Description": "output_frames parts read",
    "FeatureStream": "accept finish",
    "Fst": "arcs_of to_text",
    "MultiShardSample": "set_epoch",
    "CtcNetwork": "forward parts",
    "NgramModel": "log_prob",
    "Nnet": "forward output_lengths",
    "PipelineStage": "run",
    "Recipe": "load",
    "Recognizer": "align ctc_log_probs features stream transcribe",
    "Score": "cer wer",
    "ShardLoader": "load_state_dict set_epoch state_dict",
    "ShardWriter": "close write",
    "Stream": "accept finish",
    "TableWriter": "close write",
    "Tally": "describe skip write",
    "TarWriter": "close write",
    "Tester": "align export run_align run_export run_test setup test",
    "Tokenizer": "decode encode",
    "Trainer": "align build_collate_fn export run run_align run_export setup setup_dataloader "
    "setup_model train_batch valid",
    "Transcript": "as_dict",
    "WebLoader": "load_state_dict state_dict",
}
# Users get these from a function, and never build them.
_RETURNED = (
    "Alignment DataFolder Evaluation Fst NgramModel Nnet Problem Recipe Recognizer Score Stream "
    "Table Tally Tokenizer Transcript TransitionModel Utterance"
)
# The attributes that are promised, where those are not simply a record's fields.
FIELDS = {
    "Evaluation": "score tally",
    "Fst": "start final_costs",
    "NgramModel": "",
    "Recipe": "config",
    "Score": "",
    "Tally": "problems used",
    "ChunkIterFactory": "dropped",
    "ShardLoader": "epoch tally",
    "WebLoader": "repeated",
    "DataFolder": "tables",
    "Nnet": "input_dim ivector_dim left_context output_dim right_context transition_model",
    "TransitionModel": "pdfs phones",
    "Utterance": "id text source speaker start duration channel translation",
}


def packages() -> dict[str, dict[str, Any]]:
    """The public names of each package that has any, with what they stand for."""
    names = [f"harken.{each.name}" for each in pkgutil.iter_modules(harken.__path__) if each.ispkg]
    modules = map(
        importlib.import_module, ["harken", "harken.errors", *names, "harken.recognizer.formats"]
    )
    return {
        module.__name__: {name: getattr(module, name) for name in module.__all__}
        for module in modules
        if hasattr(module, "__all__")
    }


def members(kind: type) -> Iterator[tuple[str, Any]]:
    for name in MEMBERS.get(kind.__name__, "").split():
        yield name, getattr(kind, name)


def fields(kind: type) -> list[str]:
    if kind.__name__ in FIELDS:
        return FIELDS[kind.__name__].split()
    if issubclass(kind, pydantic.BaseModel):
        return list(kind.model_fields)
    if dataclasses.is_dataclass(kind) and kind.__name__ in _RETURNED.split():
        return [each.name for each in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ()))


def parameters(value: Any) -> str:
    """As in a call, with plain defaults. Empty for what users do not call with arguments."""
    if inspect.isclass(value):
        is_plain = not issubclass(value, pydantic.BaseModel | Exception | tuple)
        if (
            not is_plain
            or value.__name__ in _RETURNED.split()
            or value.__name__.endswith("Network")
        ):
            return ""
        value = value.__init__
    if not callable(value) or value is object.__init__:
        return ""
    shown, is_after_star = [], False
    listed = list(inspect.signature(value).parameters.values())
    if isinstance(value, pipelinefilter):  # the pipeline passes the first argument
        del listed[0]
    for each in listed:
        if each.kind is each.KEYWORD_ONLY and not is_after_star:
            shown.append("*")
        is_after_star = each.kind in (each.VAR_POSITIONAL, each.KEYWORD_ONLY)
        name = str(each.replace(annotation=each.empty, default=each.empty))
        if name != "self":
            shown.append(name if each.default is each.empty else f"{name}={_default(each.default)}")
    return f"({', '.join(shown)})"


def _default(value: object) -> str:
    parts = value if isinstance(value, tuple) else [value]
    if all(isinstance(part, int | float | str | None) for part in parts):
        return repr(value)
    return getattr(value, "__name__", "...")
