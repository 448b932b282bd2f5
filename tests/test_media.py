import base64
import io

import numpy as np
import pytest
import soundfile

from harken.pages import media
from tests.tones import say


@pytest.mark.parametrize("count", [0, 1, 8000])
def test_a_pages_sound_is_the_recording(count):
    samples = say("do re mi fa", 16000)[:count]
    kind, data = media.audio_url(samples, 16000).split(",")
    assert kind == "data:audio/mpeg;base64" and data
    if count > 1:
        heard, rate = soundfile.read(io.BytesIO(base64.b64decode(data)))
        assert rate == 16000 and np.corrcoef(heard[:count], samples)[0, 1] > 0.95
