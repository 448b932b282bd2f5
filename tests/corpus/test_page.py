import base64
import io
import json
import re

import av
import numpy as np
import soundfile

from harken import audio
from harken.pages import media
from tests.tones import read_manifest, say, write_corpus, write_manifest


def decoded(url):
    return base64.b64decode(url.partition(",")[2])


def test_the_page_shows_what_was_planted_and_text_stays_text(harken_cli, tmp_path):
    records = read_manifest(manifest := write_corpus(tmp_path, 200))
    soundfile.write(tmp_path / "u1.wav", (9 * say("do re mi")).clip(-1, 1), 8000)
    soundfile.write(tmp_path / "u2.wav", np.full(8000, 0.01), 8000)
    soundfile.write(tmp_path / "u3.wav", *soundfile.read(tmp_path / "u9.wav"), format="FLAC")
    records[1] |= {"id": "<script>x</script>", "text": "<b>ж"}
    records[3]["text"], records[4]["audio_filepath"] = "do", "<img src=x>.wav"
    command = "inspect", write_manifest(manifest, records), "--html", tmp_path / "page.html"
    facts = json.loads(harken_cli(*command, "--json").out)
    assert [(each["id"], each["reason"]) for each in facts["warnings"]] == [
        (records[1]["id"], "clipped"),
        ("u2", "silent"),
        ("u9", "duplicate audio"),
        (records[1]["id"], "markup in the transcript"),
    ]
    assert {each["character"] for each in facts["rare_characters"]} == set("<b>ж")
    page = (tmp_path / "page.html").read_text()
    assert not re.search(r'<script|<img src=x|<b>ж|(src|href)="(?!data:)', page)
    assert all(
        each in page
        for each in ("U+0436 CYRILLIC SMALL LETTER ZHE", "Speaking rate", "missing audio")
    )
    heights = [float(each) for each in re.findall(r'<rect.* height="([\d.]+)"', page)]
    assert len(heights) == 80 and 100 < max(heights) <= 200
    seconds = [float(each) for each in re.findall(r"; ([\d.]+) s</small>", page)]
    sounds = [audio.read(decoded(each))[0] for each in re.findall('src="(data:audio[^"]+)', page)]
    assert len(seconds) >= 8 and np.allclose(
        [len(each) / 16000 for each in sounds], seconds, atol=0.01
    )
    assert "exists already" in harken_cli(*command, status=1).err


def test_a_spectrogram_is_brightest_at_the_tone_with_high_ones_above():
    def picture(word):
        with av.open(io.BytesIO(decoded(media.spectrogram(say(word), 8000)))) as file:
            return next(file.decode()).to_ndarray(format="rgb24").sum((1, 2))

    assert picture("fa").argmax() < 32 < picture("do").argmax()
