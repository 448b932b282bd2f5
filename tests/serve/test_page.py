"""The page in headless Chromium, with a recording as its microphone."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

import harken
from harken.corpus.clips import ClipLoader
from tests.browser import check_looks, new_page
from tests.tones import say

pytestmark = pytest.mark.full
SENTENCES = "mi do fa", "re re do mi", "do mi", "fa re mi do"
# Records each microphone track that the page opens.
WATCH = """const lend = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
window.tracks = [];
navigator.mediaDevices.getUserMedia = async (wish) => {
  const lent = await lend(wish); tracks.push(...lent.getTracks()); return lent; };"""


@pytest.fixture
def spoken(tmp_path):
    quiet = np.random.default_rng(0).normal(0, 0.003, 4 * 48000)
    parts = [part for text in SENTENCES for part in (say(text, 48000), quiet)]
    soundfile.write(path := tmp_path / "spoken.wav", np.concatenate([quiet[:30000], *parts]), 48000)
    return path


@pytest.fixture
def page(spoken):
    fake = "ui-for-media-stream", "device-for-media-stream"
    flags = [f"--use-fake-{each}" for each in fake]
    with new_page(*flags, f"--use-file-for-fake-audio-capture={spoken}") as page:
        page.add_init_script(WATCH)
        yield page


def file_of(path, name, kind="audio/wav"):
    return {"name": name, "mimeType": kind, "buffer": path.read_bytes()}


def downloaded(page, card, label):
    with page.expect_download() as download:
        card.get_by_role("button", name=label, exact=True).click()
    return Path(download.value.path())


def test_each_file_of_a_drop_gets_its_own_result_or_cause(
    serve, page, spoken, trained_run, hears_tones, tmp_path
):
    recognizer = harken.load(trained_run).changed(vad=True)
    page.goto(f"http://{serve(recognizer, api_key='sésame', connections=2, upload_mb=3)}/")
    soundfile.write(silent := tmp_path / "silent.wav", np.zeros(8000), 8000)
    (large := tmp_path / "large.wav").write_bytes(bytes(3_000_001))
    files = {
        "<img src=x>.wav": (spoken, "audio/wav", "mi do fa"),
        "notes.txt": (spoken, "text/plain", "a document"),
        "b.wav": (spoken, "audio/wav", "mi do fa"),
        "c.png": (spoken, "image/png", "a picture"),
        "d.wav": (Path(__file__), "audio/wav", "no audio"),
        "e.wav": (silent, "audio/wav", "No speech"),
        "f.wav": (large, "audio/wav", "limit of 3 MB"),
        "g.wav": (spoken, "audio/wav", "mi do fa"),
    }
    page.set_input_files("#file", [file_of(case[0], name, case[1]) for name, case in files.items()])
    expect(page.locator(".card").last).to_contain_text("needs an API key. Enter it above.")
    for key in ("wrong", "sésame "):
        page.fill("#key", key)
        page.press("#key", "Enter")
        expect(page.locator(".card").last).to_contain_text(
            "key is wrong" if key == "wrong" else "mi do"
        )
    (tmp_path / "folder").mkdir()
    data = {"items": [], "files": [str(tmp_path / "folder")], "dragOperationsMask": 1}
    session = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 150, "data": data})
    expect(page.locator(".card h2")).to_have_text(["folder", *reversed(files)])
    expect(page.locator(".card")).to_contain_text(
        ["a folder", *(case[2] for case in reversed(files.values()))]
    )
    assert page.locator("img").count() == 0
    check_looks(page, "files")


def test_a_correction_keeps_its_times_survives_a_reload_and_is_trained_on(
    serve, page, spoken, two_voices, trained_run, tones, harken_cli, tmp_path
):
    page.goto(f"http://{serve()}/")
    page.check("#speakers")
    page.set_input_files("#file", file_of(spoken, "talk.wav"))
    card, texts = page.locator(".card"), page.locator(".text")
    expect(texts).to_have_text(SENTENCES)
    before = json.loads(downloaded(page, card, "JSON").read_text())["words"]
    texts.nth(1).locator("span").nth(2).click()
    expect(page.locator(".lit")).to_have_text("do")
    assert page.evaluate("document.querySelector('audio').currentTime") == pytest.approx(
        before[5]["start"], abs=0.001
    )

    # From here on, by the keyboard alone.
    page.keyboard.press("Control+A")
    page.keyboard.type("re fa do mi")
    page.keyboard.press("Enter")
    expect(page.locator(".passage").nth(2).locator(".lit")).to_have_count(1)
    for key in ("Tab", "Enter", "Tab", "Space"):  # pauses, and checks the next passage
        page.keyboard.press(key)
    card.get_by_label("Speaker 1").focus()
    page.keyboard.press("Control+A")
    page.keyboard.type("<b>Ann</b>")
    page.wait_for_timeout(300)
    page.reload()
    expect(texts).to_have_text([SENTENCES[0], "re fa do mi", *SENTENCES[2:]])
    check_looks(page, "editor")
    after = json.loads(downloaded(page, card, "JSON").read_text())["words"]
    assert [(word["start"], word["end"]) for word in after] == [
        (word["start"], word["end"]) for word in before
    ]
    text = downloaded(page, card, "Text").read_text()
    assert text == "<b>Ann</b>: mi do fa\nre fa do mi\nSpeaker 2: do mi\nfa re mi do\n"
    assert "<v &lt;b&gt;Ann&lt;/b&gt;>re fa do mi" in downloaded(page, card, "WebVTT").read_text()
    assert re.search(r"3\n00:00:1.*\nSpeaker 2: do mi\n", downloaded(page, card, "SRT").read_text())
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    card.get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == text and not page.locator("b").count()

    shard = shutil.copy(downloaded(page, card, "Download as training data"), tmp_path / "talk.tar")
    corpus, recognizer = list(harken.corpus.read(shard)), harken.load(trained_run)
    assert [each.text for each in corpus] == ["re fa do mi", "do mi"]
    assert corpus[0].speaker == "<b>Ann</b>"
    clips = [ClipLoader().load(each).as_file()[1] for each in corpus]
    hypotheses = [recognizer.transcribe(clip).text for clip in clips]
    assert hypotheses == list(SENTENCES[1:3])
    corpora = "--train", shard, "--dev", tones.dev, "--out", tmp_path / "run"
    log = harken_cli("train", "finetune", "--init", trained_run, *corpora, "data.workers=0").err
    assert "2 read = 2 used" in log and "% after" in log

    page.on("dialog", lambda dialog: dialog.accept())
    card.get_by_role("button", name="Delete").click()
    page.wait_for_timeout(300)
    page.reload()
    page.wait_for_timeout(500)
    assert not card.count()


def test_no_slip_and_no_second_tab_loses_work(serve, page, spoken):
    page.goto(address := f"http://{serve()}/")
    page.set_input_files("#file", spoken)
    card, texts, ticks = page.locator(".card"), page.locator(".text"), page.get_by_label("Checked")
    expect(texts).to_have_text(SENTENCES)
    before = downloaded(page, card, "JSON").read_text()
    texts.first.click()
    for key in ("x", "Control+Z", "Tab"):
        page.keyboard.press(key)
    expect(ticks.first).not_to_be_checked()
    texts.first.fill("")
    texts.nth(1).click()
    page.get_by_role("button", name="Revert").click()
    assert downloaded(page, card, "JSON").read_text() == before

    (other := page.context.new_page()).goto(address)
    expect(other.locator(".text")).to_have_text(SENTENCES)
    texts.first.fill("sol")
    expect(other.locator(".text").first).to_have_text("sol")
    other.get_by_label("Checked").last.check()
    expect(ticks.last).to_be_checked()
    spoken.unlink()
    assert downloaded(page, card, "Download as training data").stat().st_size > 30_000
    page.reload()
    expect(texts.first).to_have_text("sol")
    other.on("dialog", lambda dialog: dialog.accept())
    other.get_by_role("button", name="Delete").click()
    expect(card).to_have_count(0)


@pytest.mark.parametrize(
    ("text", "times"),
    [
        ("A, b c", [[1, 2], [3, 4], [5, 6]]),
        ("a x y c", [[1, 2], [3, 3.5], [3.5, 4], [5, 6]]),
        ("x a c y", [[0, 1], [1, 2], [5, 6], [6, 7]]),
        ("你好", [[1, 3.5], [3.5, 6]]),
        ("", []),
    ],
)
def test_new_words_take_the_time_of_those_they_replace(serve, page, text, times):
    page.goto(f"http://{serve()}/")
    words = [
        {"text": word, "start": start, "end": start + 1}
        for word, start in zip("abc", (1, 3, 5), strict=True)
    ]
    script = (
        "async (given) => (await import('./words.js')).retimed(...given).map(w => [w.start, w.end])"
    )
    assert page.evaluate(script, [{"start": 0, "end": 7, "words": words}, text]) == times


@contextlib.contextmanager
def process_serving(model, port=0, **environment):
    command = [sys.executable, "-m", "harken", "serve", model, "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | environment) as process:
        try:
            yield int(process.stderr.readline().rpartition(b":")[2])
        finally:
            process.kill()


def test_the_server_stops_and_returns_under_an_open_page(page, spoken, trained_run):
    def is_microphone_on():
        return page.evaluate("tracks.some(track => track.readyState === 'live')")

    page.set_viewport_size({"width": 360, "height": 420})
    with process_serving(trained_run) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        page.focus("#speak")
        page.keyboard.press("Enter")
        expect(page.locator(".partial")).to_contain_text("mi")
        expect(page.locator(".text").nth(1)).to_contain_text(SENTENCES[1])
        expect(page.locator(".text").nth(1)).to_be_in_viewport()
        expect(page.locator("#speak")).to_be_focused()
        check_looks(page, "speaking")
        assert is_microphone_on()
    live = page.locator(".card").last
    expect(live).to_contain_text("cannot be reached")
    expect(page.locator("#speak")).to_have_text("Speak")
    page.set_input_files("#file", file_of(spoken, "later.wav"))
    page.click("#speak")
    for place in ("#status", "#connection", ".card >> nth=0"):
        expect(page.locator(place)).to_contain_text("cannot be reached")
    assert not is_microphone_on() and SENTENCES[0] in live.inner_text()
    check_looks(page, "stopped")

    with process_serving(trained_run, port, HARKEN_API_KEY="secret"):
        expect(page.locator("body")).not_to_contain_text("cannot be reached")
        page.fill("#key", "secret ")
        page.click("#speak")
        expect(page.locator(".card").nth(1).locator(".text")).to_have_text(SENTENCES)
        expect(page.locator(".card").first.locator(".text").first).to_be_visible()
        page.click("#speak")
        expect(page.locator("#speak")).to_have_text("Speak")
        assert not is_microphone_on() and not page.locator(".error:visible").count()
        page.reload()
        expect(page.locator(".card")).to_have_count(3)
        expect(live.locator(".text").first).to_have_text(SENTENCES[0])
        page.wait_for_function("() => [...document.querySelectorAll('audio')].at(-1).duration > 5")
