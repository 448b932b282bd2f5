"""Scoring one long talk and writing its report, beside jiwer."""

import json
import random
import tempfile
import time
from pathlib import Path

import jiwer
import numpy as np
import soundfile

from benchmarks.timing import data_folder, median_seconds, restart_under_fair_conditions
from harken import DecodeOptions, corpus, text
from harken.corpus.clips import ClipLoader
from harken.evaluation import Evaluation, write_results

WORDS, ERROR_RATE = 10_000, 0.15


def talk(folder: Path) -> corpus.Utterance:
    """LibriSpeech's utterances, joined into one FLAC file."""
    words, clips = [], []
    for each in corpus.read(data_folder() / "data/librispeech/train.jsonl"):
        words += each.text.split()
        clips.append(clip := ClipLoader().load(each))
        if len(words) >= WORDS:
            break
    soundfile.write(
        folder / "talk.flac", np.concatenate([each.samples for each in clips]), clip.rate
    )
    record = {"audio_filepath": "talk.flac", "text": " ".join(words[:WORDS])}
    (folder / "talk.jsonl").write_text(json.dumps(record))
    return next(corpus.read(folder / "talk.jsonl"))


def misheard(said: str) -> str:
    draw, words = random.Random(0), said.split()
    heard = []
    for word in words:
        other = draw.choice(words)
        is_right = draw.random() > ERROR_RATE
        heard += [word] if is_right else draw.choice([[], [other], [other], [word, other]])
    return " ".join(heard)


def main() -> None:
    restart_under_fair_conditions()
    with tempfile.TemporaryDirectory() as name:
        utterance = talk(folder := Path(name))
        said, heard = utterance.text, misheard(utterance.text)

        def report() -> None:
            score = text.score([said], [heard])
            found = [utterance], [heard], score, corpus.Tally(1), utterance.duration, 1
            write_results(Evaluation("talk", DecodeOptions(), *found), folder, folder / "report")

        def peer() -> float:
            jiwer.cer(said.replace(" ", ""), heard.replace(" ", ""))
            return 100 * jiwer.wer(said, heard)

        jobs = {
            "jiwer: WER and CER": peer,
            "Harken: WER and CER": lambda: text.score([said], [heard]),
            "Harken: those and the report, with its alignment and sound": report,
        }
        seconds = median_seconds(jobs, 3, time.perf_counter)
    print(f"| {WORDS:,} words in {utterance.duration / 60:.0f} minutes | Seconds | Times jiwer's |")
    print("|---|--:|--:|")
    for job, own in seconds.items():
        print(f"| {job} | {own:.2f} | {own / seconds['jiwer: WER and CER']:.1f} |")
    print(f"\nThe WER is {text.score([said], [heard]).wer:.2f} %, and jiwer's {peer():.2f} %.")


if __name__ == "__main__":
    main()
