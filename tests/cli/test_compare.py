import json

from tests.importers.hub_models import write_parakeet
from tests.tones import read_manifest, write_manifest


def test_the_table_has_each_models_own_test_and_the_page_their_differences(
    trained_run, tones, harken_cli, tmp_path
):
    records = [
        {
            "id": f"<b>{each['id']}",
            "audio_filepath": str(tones.test.parent / each["audio_filepath"]),
        }
        | {"Satz": each["text"].upper(), "speaker": each["speaker"]}
        for each in read_manifest(tones.test)
    ]
    corpus, random = (
        write_manifest(tmp_path / "test.jsonl", records),
        write_parakeet(tmp_path / "random"),
    )
    flags = "--column", "text=Satz", "--json"
    found = harken_cli(
        "compare", corpus, random, trained_run, "--out", tmp_path / "out", "--audio", 2, *flags
    )
    summary = json.loads(found.out)
    for own in summary["models"]:
        alone = json.loads(harken_cli("test", own["model"], corpus, *flags).out)
        assert (own["wer"], own["wer_interval"]) == (alone["wer"], alone["wer_interval"])
        assert own["speed"] > 0 and own["peak_bytes"] > 1e8 and own["normalize"] == "case"
    assert (summary["best"], summary["redrawn"]) == (str(trained_run), "speakers")
    assert summary["models"][0]["p_value"] < 0.01 and "p_value" not in summary["models"][1]
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;u1" in page and "data:audio/mpeg" in page and ": worse" in page


def test_a_missing_model_shows_before_any_is_tested(trained_run, tones, harken_cli):
    said = harken_cli("compare", tones.test, trained_run, "./gone", status=1).err
    assert "gone does not exist" in said and "Testing" not in said
