"""The page in headless Chromium, with a recording as its microphone."""

import os
import re
import shutil

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect, sync_playwright

from tests.tones import say

pytestmark = pytest.mark.full
QUIET = ("background-networking", "component-update", "sync", "quic", "gpu")


def test_a_person_drops_a_file_and_speaks(serve, trained_run, tmp_path):
    if not (program := os.environ.get("HARKEN_CHROMIUM") or shutil.which("chromium")):
        pytest.skip("install Chromium, or name it in HARKEN_CHROMIUM")
    model = shutil.copytree(trained_run / "model", tmp_path / "model")
    (model / "tokenizer.json").write_text(
        (model / "tokenizer.json").read_text().replace('"fa"', '"<b>fa</b>"')
    )
    quiet = np.random.default_rng(0).normal(0, 0.003, 96_000)
    soundfile.write(
        spoken := tmp_path / "spoken.wav",
        np.concatenate([quiet[:30_000], say("mi do fa", 48000), quiet]),
        48000,
    )
    flags = [f"--disable-{name}" for name in QUIET] + ["--use-fake-ui-for-media-stream"]
    flags += ["--use-fake-device-for-media-stream", f"--use-file-for-fake-audio-capture={spoken}"]
    address, faults = serve(model, api_key="secret"), []
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=flags).new_page()
        page.on("pageerror", faults.append)
        page.goto(f"http://{address}/")
        file = {"name": "<img src=x>.wav", "mimeType": "audio/wav", "buffer": spoken.read_bytes()}
        page.set_input_files("#file", file)
        expect(page.locator("#status")).to_contain_text("<img src=x>.wav: The API key is missing")
        page.fill("#key", "secret")
        dropped = page.evaluate_handle(
            "bytes => { const own = new DataTransfer(); "
            "own.items.add(new File([new Uint8Array(bytes)], '<i>.wav')); return own }",
            list(file["buffer"]),
        )
        page.dispatch_event("#drop", "drop", {"dataTransfer": dropped})
        expect(page.locator("#words > *")).to_have_text(["<i>.wav", re.compile("mi do <b>fa</b>")])
        page.click("#speak")
        expect(page.locator("#partial")).to_contain_text("mi")
        expect(page.locator("#words > p").nth(1)).to_contain_text("mi do <b>fa</b>")
        page.screenshot(path=tmp_path / "page.png")
        page.click("#speak")
        expect(page.locator("#speak")).to_have_text("Speak")
        expect(page.locator("#status")).to_have_text("")
        assert page.locator("img, b, i").count() == 0 and not faults
