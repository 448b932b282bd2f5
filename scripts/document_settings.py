"""Rewrite the tables of docs/configuration.md from the settings themselves."""

import json
from collections.abc import Collection
from pathlib import Path

from harken.settings import Settings, flatten
from harken.training.config import Recipe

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


def table(title: str, family: str, keys: Collection[str]) -> list[str]:
    recipes = [Recipe.load(f"{family}-{size}") for size in ("base", "small")]
    meanings = flatten(descriptions(recipes[0].config))
    lines = [
        "",
        f"## {title}",
        "",
        f"| Key | `{family}-base` | `{family}-small` | Meaning |",
        "|---|---|---|---|",
    ]
    for key in keys:
        base, small = (
            json.dumps(each.requested()[key]).strip('"').removesuffix(".0") for each in recipes
        )
        lines.append(f"| `{key}` | {base} | {'' if small == base else small} | {meanings[key]} |")
    return lines


def page() -> str:
    def values(family: str) -> dict[str, tuple[object, object]]:
        base, small = (Recipe.load(f"{family}-{size}").requested() for size in ("base", "small"))
        return {key: (base[key], small[key]) for key in base if key != "family"}

    lines, shared = [], values("u2")
    for group in dict.fromkeys(key.partition(".")[0] for key in shared):
        lines += table(group, "u2", [key for key in shared if key.startswith(f"{group}.")])
    for family in OTHER_FAMILIES:
        own = [key for key, pair in values(family).items() if shared.get(key) != pair]
        lines += table(f"What differs in {family}", family, own)
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
