"""The reports as a browser shows them."""

import dataclasses

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

import harken
from harken.corpus import Utterance
from harken.corpus.tally import Problem
from harken.evaluation import evaluate, write_results
from harken.evaluation.listing import Row, listing, pairs_of
from tests.browser import check_looks, new_page
from tests.tones import read_manifest, say, write_manifest


@pytest.fixture
def records(tones):
    """Three references are wrong, in known ways."""
    found = [
        each | {"audio_filepath": str(tones.test.parent / each["audio_filepath"])}
        for each in read_manifest(tones.test)
    ]
    found[3] |= {
        "text": found[3]["text"] + " </script><b>",
        "speaker": "<i>a_speaker_with_a_long_name",
    }
    found[5]["text"] = " ".join(["sol", *found[5]["text"].split()[1:]])
    found[7]["text"] = "OK هذا نص عربي طويل"
    return found


@pytest.mark.full
def test_a_runs_report_leads_to_every_utterance(records, trained_run, harken_cli, tmp_path):
    corpus = write_manifest(tmp_path / "test.jsonl", records)
    harken_cli("test", trained_run, corpus, "--out", tmp_path / "report", "--audio", 1)
    with new_page() as page:
        page.goto((tmp_path / "report/report.html").as_uri())
        ids = page.locator("article header b")
        expect(ids).to_have_count(20)
        expect(page.locator("main")).to_contain_text("holds the audio of 1 of the utterances")
        assert (
            page.locator("polyline").count() >= 3 and not page.locator("main i:not(.faint)").count()
        )
        check_looks(page, "report")
        page.set_viewport_size({"width": 360, "height": 800})
        name = page.get_by_role("link", name=records[3]["speaker"])
        assert name.bounding_box()["height"] < 30
        name.press("Enter")
        expect(ids).to_have_text(["u3"])
        expect(page.locator(".sentence > span").first).to_have_text(records[3]["text"])
        page.locator("a[data-said=sol]").first.click()
        expect(ids).to_have_text(["u5"])
        page.get_by_role("button", name="Clear").click()
        page.select_option("[name=kind]", label="With errors")
        page.select_option("[name=order]", label="Id")
        expect(ids).to_have_text(["u3", "u5", "u7"])
        page.fill("[name=search]", "ok هذا")
        expect(ids).to_have_text(["u7"])
        words = page.locator(".sentence > span").first.locator("mark")
        lefts = [words.nth(at).bounding_box()["x"] for at in range(5)]
        assert lefts == sorted(lefts, reverse=True)
        page.get_by_role("button", name="Clear").click()
        expect(ids).to_have_count(20)
        for player in page.locator("audio").all()[:2]:  # one is in the page, and one is a file
            assert (
                player.evaluate(
                    "async own => { own.muted = true; await own.play(); return own.duration }"
                )
                > 0.2
            )


@pytest.mark.full
def test_a_report_of_100000_utterances_shows_a_page_of_them_at_a_time(trained_run, tones, tmp_path):
    found = evaluate(harken.load(trained_run), tones.test)
    words = np.random.default_rng(0).choice([f"word{n}" for n in range(5000)], (100_000, 12))
    said = [" ".join(each) for each in words]
    heard = [text.replace("word1", "ward1", 1) for text in said]
    utterances = [
        dataclasses.replace(found.utterances[0], id=f"n{at}", text=text)
        for at, text in enumerate(said)
    ]
    score = harken.text.score(said, heard)
    write_results(
        dataclasses.replace(found, utterances=utterances, hypotheses=heard, score=score),
        "m",
        tmp_path,
    )
    with new_page() as page:
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator("#count")).to_contain_text("100,000 of 100,000")
        assert page.locator("*").count() < 3000
        page.fill("[name=search]", said[77_777])
        expect(page.locator("article header b")).to_have_text(["n77777"])


@pytest.mark.full
def test_the_other_pages(records, trained_run, harken_cli, tmp_path):
    records.append({"audio_filepath": "gone.wav", "text": "do"})
    corpus = write_manifest(tmp_path / "test.jsonl", records)
    harken_cli("align", trained_run, corpus, "--out", tmp_path / "align")
    harken_cli("segment", trained_run, corpus, "--out", tmp_path / "segment")
    harken_cli(
        "compare",
        corpus,
        trained_run,
        trained_run,
        "--out",
        tmp_path / "compare",
        "--max-skipped",
        1,
    )
    harken_cli("inspect", corpus, "--html", tmp_path / "inspect/report.html", "--jobs", 1)
    with new_page() as page:
        for name in ("inspect", "segment", "compare", "align"):
            page.goto((tmp_path / name / "report.html").as_uri())
            check_looks(page, name)
        page.fill("[name=search]", "u5")
        texts = [
            records[5]["text"],
            harken.load(trained_run).transcribe(records[5]["audio_filepath"]).text,
        ]
        expect(page.locator(".sentence > span")).to_have_text(texts)
        expect(page.locator("table")).to_contain_text("test.jsonl, line 21")


def test_a_report_says_what_it_holds_and_how_it_was_made(trained_run, tones, harken_cli, tmp_path):
    def report(*flags):
        harken_cli("test", trained_run, tones.test, "--out", tmp_path, "--overwrite", *flags)
        return (tmp_path / "report.html").read_text()

    plain = report()
    assert (
        "data:audio" not in plain and "holds no audio" in plain and "precision <b>float32" in plain
    )
    harken.text.write_arpa(harken.text.estimate_ngrams(["do re mi fa"]), lm := tmp_path / "my.arpa")
    other = report("--audio", "all", "--lm", lm, "--alpha", 0.25)
    assert other.count("data:audio") == 20 and f"lm <b>{lm}</b>, alpha <b>0.25" in other


def test_nothing_is_cut_off_without_a_word(trained_run, tmp_path):
    soundfile.write(tmp_path / "long.wav", np.pad(say("do"), (0, 8000 * 121)), 8000)
    corpus = write_manifest(tmp_path / "m.jsonl", [{"audio_filepath": "long.wav", "text": "do"}])
    found = evaluate(harken.load(trained_run), corpus)
    found.tally.problems += [Problem(f"p{n}", "missing audio", "") for n in range(2001)]
    write_results(found, "model", tmp_path, audio=1)
    page = (tmp_path / "report.html").read_text()
    assert "Only its first 120 s" in page and "p1999" in page and "the first 2,000" in page


def test_inspect_notices_markup_and_another_script(tones, harken_cli, tmp_path):
    paths = [str(tones.test.parent / f"u{n}.wav") for n in range(11)]
    texts = ["<p>do <unk></p>", *["do re"] * 9, "你好世界"]
    rows = [
        {"id": str(n), "audio_filepath": own[0], "text": own[1]}
        for n, own in enumerate(zip(paths, texts, strict=True))
    ]
    facts = harken.corpus.inspect(write_manifest(tmp_path / "m.jsonl", rows), jobs=1)
    warnings = [(each["id"], each["reason"]) for each in facts["warnings"]]
    assert warnings == [("0", "markup in the transcript"), ("10", "another script")]
    assert facts["words"] == 2 * 10 + 4


def test_the_list_tells_each_kind_of_error(tmp_path):
    reference, hypothesis = "lost do re mi fa", "do re me fa added"
    utterance = Utterance(id="a", text=reference, source=tmp_path / "a.wav")
    row = Row(utterance, hypothesis, pairs_of(reference.split(), hypothesis.split()))
    assert "d==s=i" in listing([row], tmp_path, audio=0)["rows"][0]
