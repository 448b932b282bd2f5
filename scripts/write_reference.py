"""Write the pages of docs/reference from the code: python -m scripts.write_reference"""

import inspect
import json
import re
import textwrap
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

import harken
from harken.cli import app
from harken.models.registry import FAMILIES, find_family
from harken.settings import Settings, flatten, read_yaml
from harken.training.config import Recipe
from harken.training.recipe_files import presets
from scripts import public_api

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
_NOTICE = "<!-- Written by scripts/write_reference.py. Change the code, and run that. -->"
_DECODE = ("transcribe", "test", "compare", "segment", "serve")
_OTHER_FAMILIES = ("transducer", "ds2", "u2_kaldi", "u2_st", "lfmmi")


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def _table(*headers: str) -> str:
    return f"\n{_row(*headers)}\n{'|---' * len(headers)}|"


def _shown(value: object) -> str:
    return json.dumps(value, default=str).strip('"').removesuffix(".0")


def commands_page() -> Iterator[str]:
    root: Any = typer.main.get_command(app)
    rows = {name: _parameter_rows(command) for name, command in root.commands.items()}
    decoding = [row for row in rows["serve"] if all(row in rows[name] for name in _DECODE)]
    yield "# Commands\n\n`harken COMMAND --help` prints the same for one command."
    yield "These flags come before the command's name:"
    yield from (_table("Flag", "Meaning"), *_parameter_rows(root))
    for name, command in root.commands.items():
        text, _, example = inspect.cleandoc(command.help).partition("Example:")
        yield f"\n## harken {name}\n\n{text.strip()}\n\n```sh\n{' '.join(example.split())}\n```"
        yield _table("Argument or flag", "Meaning")
        yield from (row for row in rows[name] if name not in _DECODE or row not in decoding)
        if name in _DECODE:
            yield "\nIt also takes the [flags for decoding](#flags-for-decoding)."
    yield from ("\n## Flags for decoding", _table("Flag", "Meaning"), *decoding)


def _parameter_rows(command: Any) -> list[str]:
    records = (each.get_help_record(typer.Context(command)) for each in command.params)
    return [_row(f"`{_without_type(usage)}`", help) for usage, help in records]


def _without_type(usage: str) -> str:
    """Typer shows a value's choices, or else its Python type, in angle brackets."""
    name, _, value = usage.removesuffix(">").partition(" <")
    if not value or not name.startswith("-"):
        return name
    return f"{name} {value if '|' in value else 'VALUE'}"


def settings_page() -> Iterator[str]:
    yield "# Settings\n"
    yield "These are the keys that `harken train` takes, with their values in each preset. The"
    yield "[guide to training](../training.md#change-the-settings) shows how to set them, and how"
    yield "`auto` is chosen. An empty cell means that the preset has the value of the `-base` one."
    yield "The `features` are Kaldi's fbank options, and their dither is applied only in training."
    shared = _values("u2")
    for group in dict.fromkeys(key.partition(".")[0] for key in shared):
        keys = [key for key in shared if key.startswith(f"{group}.")]
        yield from _settings_table(group, "u2", keys)
    for family in _OTHER_FAMILIES:
        step = 1 if f"{family}-medium" in presets() else 2
        keys = [key for key, row in _values(family).items() if shared.get(key, [])[::step] != row]
        yield from _settings_table(f"Where {family} differs from u2", family, keys)
    yield from _finetuning_table()
    keys = [
        key for key in _values("lm") if key.startswith(("data.batch_utt", "model.", "train.ep"))
    ]
    yield from _settings_table("Neural language models", "lm", keys)


def _finetuning_table() -> Iterator[str]:
    preset = flatten(read_yaml(Path(harken.__file__).with_name("presets") / "finetune.yaml"))
    own = {name: find_family(name, "the registry").finetuning for name in FAMILIES}
    own = {name: values for name, values in own.items() if values}
    yield "\n## The preset finetune\n"
    yield "The family, the features and the sizes come from the model that `--init` names. Some"
    yield "families change the preset's values. A key that has none here keeps its usual default."
    yield _table("Key", "`finetune`", *(f"`{name}`" for name in own))
    for key in sorted(set(preset).union(*own.values())):
        cells = (_shown(values[key]) if key in values else "" for values in (preset, *own.values()))
        yield _row(f"`{key}`", *cells)


def _recipes(family: str) -> dict[str, Recipe]:
    names = (f"{family}-{size}" for size in ("base", "medium", "small"))
    return {name: Recipe.load(name) for name in names if name in presets()}


def _values(family: str) -> dict[str, list[object]]:
    """Each key's value in each of the family's presets."""
    requested = [recipe.requested() for recipe in _recipes(family).values()]
    return {key: [each[key] for each in requested] for key in requested[0] if key != "family"}


def _meaning(field: FieldInfo) -> str:
    """Its description, and its choices if it has several."""
    kinds = (field.annotation, *get_args(field.annotation))
    choices = [each for kind in kinds if get_origin(kind) is Literal for each in get_args(kind)]
    listed = f" One of {', '.join(f'`{each}`' for each in choices)}." if len(choices) > 1 else ""
    return (field.description or "") + listed


def _descriptions(group: Settings) -> dict[str, object]:
    fields = type(group).model_fields
    return {
        name: _descriptions(value) if isinstance(value, Settings) else _meaning(fields[name])
        for name, value in group
    }


def _settings_table(title: str, family: str, keys: Collection[str]) -> Iterator[str]:
    recipes, values = _recipes(family), _values(family)
    meanings = flatten(_descriptions(recipes[f"{family}-base"].config))
    yield f"\n## {title}"
    yield _table("Key", *(f"`{name}`" for name in recipes), "Meaning")
    for key in keys:
        base, *others = map(_shown, values[key])
        cells = ("" if value == base else value for value in others)
        yield _row(f"`{key}`", base, *cells, meanings[key] or "")


def python_page() -> Iterator[str]:
    yield "# Python\n\nThese are the names that programs may rely on. Any other name may change."
    seen: dict[int, str] = {}
    for package, names in public_api.packages().items():
        yield f"\n## {package}"
        for name, value in names.items():
            if id(value) in seen:
                yield f"\n`{package}.{name}` is the same as `{seen[id(value)]}`."
                continue
            seen[id(value)] = f"{package}.{name}"
            yield f"\n### {name}\n\n`{package}.{name}{public_api.parameters(value)}`\n"
            yield _docstring(value)
            if inspect.isclass(value):
                yield from _class_body(value)


def _class_body(kind: type) -> Iterator[str]:
    if issubclass(kind, Settings) and kind.model_fields:
        yield _table("Field", "Default", "Meaning")
        for name, field in kind.model_fields.items():
            yield _row(f"`{name}`", repr(field.default), _meaning(field).replace("null", "None"))
    elif fields := [
        name for name in public_api.fields(kind) if not re.search(rf"\b{name}[:,]", kind.__doc__)
    ]:
        label = "Further attributes" if "Attributes:" in kind.__doc__ else "Attributes"
        yield f"\n{label}: {', '.join(f'`{name}`' for name in fields)}."
    for name, member in public_api.members(kind):
        yield f"\n`{kind.__name__}.{name}{public_api.parameters(member)}`\n"
        yield textwrap.indent(_docstring(member), "> ", lambda _: True).replace("> \n", ">\n")


def _docstring(value: Any) -> str:
    """In Markdown: each entry of a section such as `Args:` becomes an item of a list."""
    text = inspect.getdoc(value)
    if not text:
        raise ValueError(f"{value!r} is public, and needs a docstring.")
    text = re.sub(r"(?m)^(Args|Attributes|Returns|Raises|Yields):\n", r"\1:\n\n", text)
    text = re.sub(r"(?m)^    ([\w*, ]+): ", r"- `\1`: ", text.replace("Args:", "Arguments:"))
    return re.sub(r"(?m)^    ", "", re.sub(r"(?m)^        ", "  ", text))


def pages() -> dict[Path, str]:
    writers: dict[str, Callable[[], Iterator[str]]] = {
        "commands.md": commands_page,
        "settings.md": settings_page,
        "python.md": python_page,
    }
    return {FOLDER / name: "\n".join([_NOTICE, "", *page(), ""]) for name, page in writers.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for path, text in pages().items():
        path.write_text(text, "utf-8")
