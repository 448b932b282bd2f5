"""Make the synthetic corpus of `harken demo`. Needs the espeak-ng program.

    python scripts/make_demo_corpus.py

Each voice is one Opus file with its utterances end to end: Ogg's headers would otherwise be a
third of the corpus. No voice is in two sets.
"""

import json
import random
import subprocess
from pathlib import Path

import numpy as np
import soundfile

from harken import audio

OUT = Path(__file__).parent.parent / "src" / "harken" / "demo_corpus"
RATE = 16000
# espeak-ng's voice variants, and how many utterances each says.
SETS = {
    "train": ("m1 m2 m4 m5 m7 m8 f1 f3 f5 klatt klatt3 Andy Annie linda john steph", 36),
    "dev": ("m6 f4", 20),
    "test": ("m3 f2 klatt2 edward", 25),
}
ACCENTS = ["en-us", "en-gb", "en-gb-x-rp"]
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
ROOMS = ["kitchen", "garden", "bedroom", "office"]
THINGS = ["light", "radio", "heater", "fan"]


def sentence(draw: random.Random) -> str:
    room, thing = draw.choice(ROOMS), draw.choice(THINGS)
    return draw.choice(
        [
            f"turn {draw.choice(['on', 'off'])} the {room} {thing}",
            f"set the {thing} to {draw.choice(DIGITS)}",
            f"{draw.choice(['open', 'close'])} the {room} {draw.choice(['door', 'window'])}",
            "call " + " ".join(draw.choices(DIGITS, k=draw.randint(2, 4))),
            " ".join(draw.choices(DIGITS, k=draw.randint(1, 4))),
        ]
    )


def speak(text: str, voice: str, draw: random.Random) -> np.ndarray:
    style = ["-s", str(draw.randint(145, 195)), "-p", str(draw.randint(30, 70)), "-a", "70"]
    command = ["espeak-ng", "-v", f"{draw.choice(ACCENTS)}+{voice}", *style, "-z", "--stdout", text]
    samples, _ = audio.read(subprocess.run(command, check=True, capture_output=True).stdout, RATE)
    # A pause on each side, and a length in whole hundredths of a second.
    return np.pad(samples, (RATE // 10, RATE // 10 + -len(samples) % (RATE // 100)))


def main() -> None:
    draw = random.Random(0)
    for name, (voices, count) in SETS.items():
        records = []
        for voice in voices.split():
            file, clips = f"{voice.lower()}.opus", []
            for number in range(count):
                text = sentence(draw)
                clip = speak(text, voice, draw)
                records.append(
                    {
                        "id": f"{voice.lower()}-{number:02}",
                        "audio_filepath": file,
                        "offset": sum(map(len, clips)) / RATE,
                        "duration": len(clip) / RATE,
                        "text": text,
                        "speaker": voice.lower(),
                    }
                )
                clips.append(clip)
            recording = np.concatenate(clips)
            soundfile.write(
                OUT / file, recording, RATE, "OPUS", format="OGG", compression_level=0.97
            )
        (OUT / f"{name}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))


if __name__ == "__main__":
    main()
