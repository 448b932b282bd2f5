"""What programs may rely on. After adding to it: python -m tests.test_surface"""

import inspect
from pathlib import Path

import typer

from harken.cli import app
from scripts import public_api

PINNED = Path(__file__).with_name("surface.txt")


def surface():
    seen = set()
    for package, names in public_api.packages().items():
        for name, value in names.items():
            yield f"{package}.{name}{public_api.parameters(value)}"
            if inspect.isclass(value) and value not in seen:
                seen.add(value)
                yield from (f"{package}.{name}.{field}" for field in public_api.fields(value))
                for key, member in public_api.members(value):
                    yield f"{package}.{name}.{key}{public_api.parameters(member)}"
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
