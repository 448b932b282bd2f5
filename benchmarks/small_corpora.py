"""Two 8 kHz corpora unlike AN4, to try a preset on: python -m benchmarks.small_corpora OUT

Needs Debian's asterisk-core-sounds-en, asterisk-core-sounds-en-wav and espeak-ng.
"""

import gzip
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

from harken import audio

PROMPTS = Path("/usr/share/asterisk/sounds/en_US_f_Allison")
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
VOICES = {"train": "m1 m2 m4 m5 m6 m7 f1 f3 f4 f5 klatt Andy", "test": "m3 f2 klatt2 edward"}


def write_manifest(path: Path, pairs: list[tuple[Path, str]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    records = ({"audio_filepath": str(file.resolve()), "text": text} for file, text in pairs)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def prompt_texts(language: str) -> dict[str, str]:
    """The words of each prompt, by its name."""
    package = f"core-sounds-{language}"
    listing = gzip.decompress(
        Path(f"/usr/share/doc/asterisk-{package}/{package}.txt.gz").read_bytes()
    )
    texts = {}
    for line in listing.decode(errors="replace").splitlines():
        name, _, text = line.partition(": ")
        # Brackets describe sounds; they are not said.
        if words := re.findall(r"[a-z0-9'áéíóúüñ]+", re.sub(r"[\[(<].*?[\])>]", "", text).lower()):
            texts[name] = " ".join(words)
    return texts


def prompts(out: Path) -> None:
    """One real speaker and an open vocabulary. Every tenth prompt is for testing."""
    pairs = [(PROMPTS / f"{name}.wav", text) for name, text in prompt_texts("en").items()]
    pairs = [pair for pair in pairs if pair[0].exists()]
    write_manifest(out / "train.jsonl", [pair for n, pair in enumerate(pairs) if n % 10])
    write_manifest(out / "test.jsonl", pairs[::10])


def digits(out: Path) -> None:
    """Synthetic single words, said fast and trimmed to about a quarter of a second."""
    draw = random.Random(0)
    out.mkdir(parents=True, exist_ok=True)
    for name, voices in VOICES.items():
        pairs = []
        for voice in voices.split():
            for number, word in enumerate(DIGITS * 4):
                style = ["-s", str(draw.randint(230, 300)), "-p", str(draw.randint(25, 75))]
                command = ["espeak-ng", "-v", f"en-us+{voice}", *style, "--stdout", word]
                samples, rate = audio.read(subprocess.check_output(command), 8000)
                loud = np.flatnonzero(np.abs(samples) > 0.02)
                pairs.append((out / f"{voice}-{number}.wav", word))
                soundfile.write(pairs[-1][0], samples[loud[0] : loud[-1]], rate)
        write_manifest(out / f"{name}.jsonl", pairs)


if __name__ == "__main__":
    prompts(Path(sys.argv[1]) / "prompts")
    digits(Path(sys.argv[1]) / "digits")
