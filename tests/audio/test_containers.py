import fractions

import av
import numpy as np
import pytest

from harken import audio
from harken.errors import UtteranceError
from tests.audio.test_read import tone

RATE = 48000


def write(path, codec, starts=(0,), layout="mono", format=None, with_video=False):
    """A second of a tone at each of `starts`."""
    with av.open(path, "w", format) as file:
        video = file.add_stream("mpeg4", 5, width=16, height=16) if with_video else None
        sound = file.add_stream(codec, RATE, layout=layout)
        if video:
            file.mux([*video.encode(av.VideoFrame(16, 16, "yuv420p")), *video.encode()])
        samples = np.tile(tone(rate=RATE, seconds=1), (2 if layout == "stereo" else 1, 1))
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32), "fltp", layout)
        frame.rate, frame.time_base, packets = RATE, fractions.Fraction(1, RATE), []
        for second in range(len(starts)):
            frame.pts = second * RATE
            packets += sound.encode(frame)
        for packet in [*packets, *sound.encode()]:
            second = min(max(0, int(packet.pts * packet.time_base)), len(starts) - 1)
            packet.pts = packet.dts = packet.pts + int((starts[second] - second) / packet.time_base)
            file.mux(packet)
    return path.read_bytes()


def loud_seconds(data):
    samples, rate = audio.read(data)
    seconds = range(round(len(samples) / rate))
    return [second for second in seconds if samples[second * rate :][:rate].std() > 0.2]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mkv", "libopus"), ("a.mp4", "aac"), ("a.ts", "aac")]
)
def test_sound_keeps_its_place_after_a_late_start_and_a_gap(name, codec, tmp_path):
    assert loud_seconds(write(tmp_path / name, codec, (2, 3, 7), with_video=True)) == [2, 3, 7]


def test_less_usual_files_are_read(tmp_path):
    tag = b"ID3\x03\0\0\0\0\0\x02\0\0"
    mono, stereo = (write(tmp_path / "a.aac", "aac", layout=each) for each in ("mono", "stereo"))
    assert loud_seconds(tag + mono) == [0]
    assert loud_seconds(stereo + mono + stereo) == [0, 1, 2]
    assert loud_seconds(write(tmp_path / "a.oga", "flac", format="ogg")) == [0]
    assert loud_seconds(write(tmp_path / "a.m2ts", "aac", (0, 1))) == [0, 1]


def test_a_webm_file_that_is_cut_short_is_refused(tmp_path):
    data = write(tmp_path / "a.webm", "libopus", range(4))
    with pytest.raises(UtteranceError, match="cut short"):
        audio.read(data[: len(data) // 2])


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    data = write(tmp_path / "a.mka", "libopus")
    assert loud_seconds(data.replace(b"Lavf", b"L\xe9v\xff")) == [0]
