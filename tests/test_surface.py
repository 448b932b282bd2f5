"""What programs may rely on. After adding to it: python -m tests.test_surface"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import pydantic
import typer

import harken
from harken.cli import app

PINNED = Path(__file__).with_name("surface.txt")
# Our own packages call these of each other. They are no promise.
INTERNAL = {
    "Description": "adapts can_continue check_aligns encoder_settings find_files for_validation "
    "graphs is_aligned language_codes make_files search stepping text_of window_context",
    "Network": "adapt choose context encoded load step",
    "CtcNetwork": "encoded",
    "Recipe": "__init__ fill requested",
    "Recognizer": "__init__ align_pieces pieces runner",
    "Stream": "__init__",
    "Problem": "of",
    "Tally": "check load write",
    "Tokenizer": "check_pronounceable identity sounds with_tokens",
    "Transcript": "from_dict",
    "Nnet": "__init__ extra_repr",
    "Table": "__init__",
    "NgramModel": "__init__ real_words recased with_suffixes",
    "Evaluation": "__init__",
}


def parameters_of(function):
    """With their plain defaults. Annotations print differently in each version of Python."""

    def shown(each):
        is_plain = isinstance(each.default, int | float | str | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if is_plain else "=…"
        return str(each.replace(annotation=each.empty, default=each.empty)) + default

    found = inspect.signature(function).parameters.values()
    named = [shown(each) for each in found if each.kind is each.KEYWORD_ONLY]
    others = [shown(each) for each in found if each.kind is not each.KEYWORD_ONLY]
    return f"({', '.join([*others, *['*'] * bool(named), *named])})"


def lines_of(name, value):
    if inspect.isroutine(value) or (callable(value) and hasattr(value, "__wrapped__")):
        yield name + parameters_of(value)
    else:
        yield name
    if not inspect.isclass(value):
        return
    ours = [each for each in value.__mro__ if each.__module__.startswith("harken")]
    members = {
        key: own
        for kind in reversed(ours)
        for key, own in vars(kind).items()
        if key not in INTERNAL.get(kind.__name__, "").split()
    }
    if issubclass(value, pydantic.BaseModel):
        yield from (f"{name}.{field}" for field in value.model_fields)
    fields = getattr(value, "_fields", ()) or getattr(value, "__dataclass_fields__", ())
    yield from (f"{name}.{field}" for field in fields)
    for key, member in members.items():
        if key in ("__init__", "__call__") or not key.startswith("_"):
            if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
                yield f"{name}.{key}{parameters_of(getattr(value, key))}"
            elif isinstance(member, property):
                yield f"{name}.{key}"


def surface():
    packages = [each.name for each in pkgutil.iter_modules(harken.__path__) if each.ispkg]
    for module in map(
        importlib.import_module, ["harken", *(f"harken.{each}" for each in packages)]
    ):
        for name in getattr(module, "__all__", ()):
            yield from lines_of(f"{module.__name__}.{name}", getattr(module, name))
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        arguments = [each.name.upper() for each in command.params if each.opts[0][0] != "-"]
        flags = [flag for each in command.params for flag in each.opts if flag[0] == "-"]
        for words in (arguments, *([flag] for flag in flags)):
            yield " ".join(filter(None, ["$ harken", name, *words]))


def test_the_public_names_signatures_and_flags_are_those_that_were_promised():
    assert sorted(set(surface())) == PINNED.read_text("utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(set(surface()))), "utf-8")
