"""A family is one folder and one line."""

import ast
import json
from pathlib import Path

import harken
from harken.models.registry import FAMILIES, families
from tests.tones import TINY, read_manifest

SOURCE = Path(harken.__file__).parent
# These are also the names of a command, an option, a loss, or a package of file formats.
COMMON_WORDS = {"lm", "kaldi", "lfmmi", "transducer"}


def test_a_new_family_trains_tests_transcribes_aligns_and_exports(
    tones, harken_cli, tmp_path, monkeypatch
):
    monkeypatch.setitem(FAMILIES, "dilated", "tests.models.dilated.description:Dilated")
    monkeypatch.chdir(tmp_path)
    Path("own.yaml").write_text("preset: u2-small\nfamily: dilated\nmodel: {width: 32}")
    settings = [each for each in TINY if not each.startswith("model.")]
    settings += "train.epochs=15", "augment.colour_db=0", "augment.stretch=0"
    harken_cli("train", "own.yaml", "--train", tones.train, "--out", "run", *settings)
    harken_cli("export", "run", "exported")
    first = read_manifest(tones.test)[0]
    for model in ("run", "exported"):
        report = Path(f"{model}-report")
        tested = harken_cli("test", model, tones.test, "--json", "--out", report)
        shout, summary = tested.out.splitlines()
        assert shout == "TESTING dilated" and json.loads(summary)["wer"] < 10
        text = harken_cli("transcribe", model, tones.test.with_name(first["audio_filepath"])).out
        assert text.strip() and (report / "hyp.txt").read_text().startswith(f"u0 {text}")
        harken_cli("align", model, tones.test, "--out", out := Path(f"{model}-aligned"))
        aligned = [line.split() for line in (out / "words.ctm").read_text().splitlines()]
        assert [word[4] for word in aligned if word[0] == "u0"] == first["text"].split()


def test_any_model_takes_a_tester_of_the_users(trained_run, tones, harken_cli):
    flags = "--tester", "tests.models.dilated.description:Shouting"
    assert harken_cli("test", trained_run, tones.dev, *flags).out.startswith("TESTING u2\n")


def test_no_source_outside_a_familys_folder_names_it_or_its_types():
    folders = {SOURCE / "models" / name for name in FAMILIES}
    modules = tuple(f"harken.models.{name}." for name in FAMILIES)
    family_types = {kind.__name__ for each in families() for kind in (each, each.features)}
    names, violations = FAMILIES.keys() - COMMON_WORDS, []
    for path in SOURCE.rglob("*.py"):
        # In a pickle, `u2` is a type of number.
        if path.parent in folders or path.name in ("registry.py", "pickles.py"):
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Constant(value=str(text)) if text in names or text.startswith(modules):
                    violations.append((path, text))
                case ast.ImportFrom(module=str(module), names=imported) if any(
                    f"{module}.{each.name}.".startswith(modules) for each in imported
                ):
                    violations.append((path, module))
                case ast.Call(func=ast.Name(id="isinstance"), args=[_, kinds]) if family_types & {
                    each.id for each in ast.walk(kinds) if isinstance(each, ast.Name)
                }:
                    violations.append((path, ast.unparse(node)))
                case ast.Call(func=ast.Name(id="getattr" | "hasattr"), args=[subject, *_]) if (
                    ast.unparse(subject).split(".")[-1]
                    in ("description", "network", "features", "backend", "encoder", "model")
                ):
                    violations.append((path, ast.unparse(node)))
    assert violations == []
