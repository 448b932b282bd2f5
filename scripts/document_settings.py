"""Rewrite the tables of docs/configuration.md from the settings themselves."""

import json
from pathlib import Path

from harken.settings import Settings
from harken.training.config import Recipe

PAGE = Path(__file__).parent.parent / "docs" / "configuration.md"
MARK = "<!-- What follows is written by scripts/document_settings.py. -->\n"


def rows(group: Settings, prefix: str, presets: list[dict[str, object]]) -> list[str]:
    lines = []
    for name, field in type(group).model_fields.items():
        key, value = f"{prefix}.{name}", getattr(group, name)
        if isinstance(value, Settings):
            lines += rows(value, key, presets)
        else:
            shown = [json.dumps(preset[key]).strip('"').removesuffix(".0") for preset in presets]
            base, small = shown[0], "" if shown[1] == shown[0] else shown[1]
            lines.append(f"| `{key}` | {base} | {small} | {field.description or ''} |")
    return lines


def page() -> str:
    recipes = [Recipe.load(name) for name in ("u2-base", "u2-small")]
    presets = [recipe.requested() for recipe in recipes]
    lines = []
    for name, group in recipes[0].config:
        if isinstance(group, Settings):
            lines += [
                "",
                f"## {name}",
                "",
                "| Key | `u2-base` | `u2-small` | Meaning |",
                "|---|---|---|---|",
            ]
            lines += rows(group, name, presets)
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
