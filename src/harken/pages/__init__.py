"""Self-contained HTML reports, with their charts, audio and pictures."""

from pathlib import Path
from typing import Any

from harken import files
from harken.pages import charts
from harken.text.scripts import is_right_to_left


def write_page(path: Path, template: str, **values: Any) -> None:
    import jinja2  # slow to load

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    templates.globals["box"] = charts.WIDTH, charts.HEIGHT
    templates.globals["direction"] = lambda text: "rtl" if is_right_to_left(text) else "ltr"
    page = templates.get_template(template).render(**values)
    files.write_bytes(path, page.encode(errors="backslashreplace"))  # a file name may not be UTF-8
