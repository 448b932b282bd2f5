"""`harken segment` on chapters whose text has been spoilt: python -m benchmarks segmenting FOLDER

FOLDER keeps the recordings, the true times of their words, and what `segment` wrote.
"""

import itertools
import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import soundfile

import harken
from benchmarks.accuracy import records_of
from benchmarks.recordings import RATE, samples_of
from harken import files

SETS = {"librispeech/dev": "chapter", "librispeech/test-other": None, "learners/dev": None}
_WORDS_BETWEEN_EDITS, _EDIT_WORDS = (60, 240), (3, 40)


def recordings(name: str, folder: Path) -> dict[str, list[tuple[str, float]]]:
    """Joins them. Gives their words with the middle of each, by a model of another kind."""
    if not (path := folder / "times.json").exists():
        aligner, truth = harken.load("facebook/wav2vec2-base-960h"), {}
        (folder / "audio").mkdir(parents=True, exist_ok=True)
        for key, own in itertools.groupby(records_of(name), lambda each: each.get(SETS[name])):
            clips, words, start = [], [], 0.0
            for record in own:
                clips.append(samples_of(record["path"]))
                timed = aligner.align(clips[-1], record["text"], RATE).words
                words += [(word.text, start + (word.start + word.end) / 2) for word in timed]
                start += len(clips[-1]) / RATE
            soundfile.write(folder / f"audio/{key or 'all'}.flac", np.concatenate(clips), RATE)
            truth[str(key or "all")] = words
        files.write_text(path, json.dumps(truth))
    return json.loads(path.read_text())


def spoilt(words: list[str], random: np.random.Generator) -> tuple[str, int]:
    """The text, and how many of the words it still has. Added words are in small letters."""
    others = " ".join(each["text"] for each in records_of("librispeech/train")).lower().split()
    written, at, left = [], 0, 0
    while at < len(words):
        own = words[at : (at := at + random.integers(*_WORDS_BETWEEN_EDITS))]
        written, left = written + own, left + len(own)
        kind = random.choice(["cut", "added", "both"])
        at += random.integers(*_EDIT_WORDS) * (kind != "added")
        first = random.integers(len(others))
        written += others[first : first + random.integers(*_EDIT_WORDS) * (kind != "cut")]
    return " ".join(written), left


def segment(corpus: Path, out: Path) -> tuple[list[dict], float]:
    shutil.rmtree(out, ignore_errors=True)
    command, start = [sys.executable, "-m", "harken", "segment", corpus, "--out", out], time.time()
    subprocess.run(command, check=True, stdout=sys.stderr)
    lines = (out / "manifest.jsonl").read_text().splitlines()
    return list(map(json.loads, lines)), time.time() - start


def write_texts(truth: dict, folder: Path, seed: int = 0) -> int:
    random, written = np.random.default_rng(seed), 0
    for key, words in truth.items():
        text, left = spoilt([word for word, _ in words], random)
        (folder / f"audio/{key}.txt").write_text(text)
        written += left
    return written


def counted(truth: dict, found: list[dict]) -> Counter[str]:
    counts = Counter[str]()
    for each in found:
        start, words = each["offset"], each["text"].split()
        own = truth[Path(each["audio_filepath"]).stem]
        said = [word for word, middle in own if start <= middle < start + each["duration"]]
        added = sum(map(str.islower, words))
        counts.update(kept=len(words) - added, added=added, exact=words == said)
    return counts


def growth(source: Path, truth: dict, folder: Path) -> None:
    """The first chapter's start, and all chapters joined, which is ten times as long."""
    samples, words, start = [], [], 0.0
    for key, own in truth.items():
        samples.append(soundfile.read(source / f"audio/{key}.flac", dtype="int16")[0])
        words += [(word, start + middle) for word, middle in own]
        start += len(samples[-1]) / RATE
    print("\n| Minutes | Seconds for the command |\n|--:|--:|")
    for seconds in (start / 10, start):
        (folder / "audio").mkdir(parents=True, exist_ok=True)
        whole = np.concatenate(samples)[: round(seconds * RATE)]
        soundfile.write(folder / "audio/all.flac", whole, RATE)
        write_texts({"all": [each for each in words if each[1] < seconds]}, folder)
        print(f"| {seconds / 60:.1f} | {segment(folder / 'audio', folder / 'out')[1]:.1f} |")


def main(root: Path) -> None:
    columns = "Words said | Of those, in the text | Kept, % of the said | % of those in the text"
    print(f"| | {columns} | Added words kept | Utterances | Exact, % |\n|---|{'--:|' * 7}")
    for name in SETS:
        truth = recordings(name, folder := root / name)
        said, written = sum(map(len, truth.values())), write_texts(truth, folder)
        counts = counted(truth, found := segment(folder / "audio", folder / "out")[0])
        shares = (f"{100 * counts['kept'] / total:.1f}" for total in (said, written))
        cells = f"`{name}`", f"{said:,}", f"{written:,}", *shares, counts["added"], len(found)
        exact = 100 * counts["exact"] / len(found)
        print(f"| {' | '.join(map(str, cells))} | {exact:.1f} |", flush=True)
    name = next(iter(SETS))
    growth(root / name, recordings(name, root / name), root / "growth")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
