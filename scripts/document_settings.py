"""Rewrite the tables of docs/configuration.md from the settings themselves."""

import json
from collections.abc import Collection
from pathlib import Path

from harken.settings import Settings, flatten
from harken.training.config import Recipe
from harken.training.recipe_files import presets

PAGE = Path(__file__).parent.parent / "docs" / "configuration.md"
MARK = "<!-- What follows is written by scripts/document_settings.py. -->\n"
OTHER_FAMILIES = ("transducer", "ds2", "u2_kaldi", "u2_st", "lfmmi")


def descriptions(group: Settings) -> dict[str, object]:
    return {
        name: descriptions(value)
        if isinstance(value, Settings)
        else type(group).model_fields[name].description or ""
        for name, value in group
    }


def recipes_of(family: str) -> dict[str, Recipe]:
    names = (f"{family}-{size}" for size in ("base", "medium", "small"))
    return {name: Recipe.load(name) for name in names if name in presets()}


def table(title: str, family: str, keys: Collection[str]) -> list[str]:
    recipes = recipes_of(family)
    meanings = flatten(descriptions(recipes[f"{family}-base"].config))
    lines = [
        "",
        f"## {title}",
        "",
        f"| Key | {' | '.join(f'`{name}`' for name in recipes)} | Meaning |",
        "|---" * (2 + len(recipes)) + "|",
    ]
    for key in keys:
        base, *others = (
            json.dumps(each.requested()[key]).strip('"').removesuffix(".0")
            for each in recipes.values()
        )
        cells = " | ".join([base, *("" if each == base else each for each in others)])
        lines.append(f"| `{key}` | {cells} | {meanings[key]} |")
    return lines


def page() -> str:
    def values(family: str) -> dict[str, list[object]]:
        own = [each.requested() for each in recipes_of(family).values()]
        return {key: [each[key] for each in own] for key in own[0] if key != "family"}

    lines, shared = [], values("u2")
    for group in dict.fromkeys(key.partition(".")[0] for key in shared):
        lines += table(group, "u2", [key for key in shared if key.startswith(f"{group}.")])
    for family in OTHER_FAMILIES:
        step = 1 if f"{family}-medium" in presets() else 2
        own = [key for key, row in values(family).items() if shared.get(key, [])[::step] != row]
        lines += table(f"What differs in {family}", family, own)
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
