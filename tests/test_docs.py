import re
import shutil
from pathlib import Path

import pytest

from harken.training.config import Recipe
from scripts import document_settings

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_tables_of_settings_are_current():
    assert document_settings.PAGE.read_text() == document_settings.page()


def test_the_example_configuration_loads(tmp_path):
    (tmp_path / "my.yaml").write_text(blocks("docs/configuration.md", "yaml")[0])
    assert Recipe.load(tmp_path / "my.yaml").config.model.encoder.blocks == 6


def test_the_decoding_example_runs(trained_run, tones, tmp_path, monkeypatch, capsys):
    shutil.copytree(tones.test.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    for name, source in {"run": trained_run, "a.wav": "u0.wav", "test.jsonl": tones.test}.items():
        Path(name).symlink_to(source)
    exec(blocks("docs/decoding.md", "python")[0], {})
    assert capsys.readouterr().out.count("\n") == 20


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall("^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
