"""Whole recordings, their pauses and their speakers: python -m benchmarks recordings FOLDER [RUN]

The transcripts and turns are kept in FOLDER, to be read. RUN is `u2-small`, trained on AN4.
"""

import itertools
import sys
import time
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import jiwer
import numpy as np

import harken
from benchmarks.accuracy import normalizers, records_of
from benchmarks.timing import data_folder
from harken import audio, files
from harken.evaluation import score_turns
from harken.evaluation.diarization import read_rttm
from harken.recognizer import Turn, formats
from harken.segment import speaker_model
from harken.segment.voice_activity import VoiceDetector

RATE, ON_TIME_SECONDS = 16000, 0.3
MUSIC = Path("/usr/share/asterisk/moh")  # Debian's asterisk-moh-opsound-wav


def samples_of(path: Path) -> np.ndarray:
    samples, rate = audio.read(path)
    return audio.resample(samples, rate, RATE)


def wer(said: Sequence[str], heard: Sequence[str]) -> str:
    english, _ = normalizers()
    return f"{100 * jiwer.wer(english(' '.join(said)), english(' '.join(heard))):.1f}"


def plain_wer(said: Sequence[str], heard: Sequence[str]) -> str:
    return f"{100 * jiwer.wer(' '.join(said), ' '.join(heard)):.1f}"


def joined_row(title: str, recognizer: harken.Recognizer, name: str, folder: Path) -> str:
    records = records_of(name)
    clips, said = [samples_of(each["path"]) for each in records], [each["text"] for each in records]
    alone = recognizer.transcribe_features([recognizer.features(clip, RATE) for clip in clips])
    whole = recognizer.transcribe(np.concatenate(clips), RATE)
    files.write_text(folder / f"{title.replace('`', '')}.srt", formats.as_srt(whole))
    score = plain_wer if name.startswith("an4") else wer  # AN4 is mostly letters and digits
    cells = score(said, [each.text for each in alone]), score(said, [whole.text])
    return f"| {title} | `{name}` | {' | '.join(cells)} |"


def turns_row(title: str, name: str, turns: dict[str, Sequence[Turn]], folder: Path) -> str:
    reference = data_folder() / "data" / Path(name).with_name("turns.rttm")
    path = folder / f"{Path(name).name}, {title.replace('`', '')}.rttm"
    files.write_text(path, "".join(formats.as_rttm(own, id) for id, own in turns.items()))
    score = score_turns(reference, path)
    shares = (100 * score[key] / score["speech"] for key in ("missed", "false_alarm", "confusion"))
    on_time = [
        any(abs(own.start - turn.start) <= ON_TIME_SECONDS for own in turns[id])
        for id, true in read_rttm(reference).items()
        for turn in true
    ]
    cells = (f"{each:.1f}" for each in (score["der"], *shares, 100 * np.mean(on_time)))
    return f"| `{Path(name).parent}` | {title} | {' | '.join(cells)} |"


def our_turns(
    recognizer: harken.Recognizer, name: str, speakers: str, folder: Path
) -> dict[str, Sequence[Turn]]:
    turns = {}
    for record in records_of(name):
        said = recognizer.transcribe(record["path"], speakers=speakers)
        files.write_text(folder / speakers / f"{record['id']}.txt", formats.as_text(said))
        files.write_text(folder / speakers / f"{record['id']}.srt", formats.as_srt(said))
        turns[record["id"]] = said.turns
    return turns


def senkos_turns(name: str) -> dict[str, Sequence[Turn]]:
    import senko

    diarizer, turns = senko.Diarizer(device="cpu", warmup=False), {}
    for record in records_of(name):
        found = diarizer.diarize_samples(samples_of(record["path"])) or {"merged_segments": []}
        for kind in ("merged_segments", "raw_segments"):
            turns[kind, record["id"]] = [
                Turn(each["speaker"], each["start"], each["end"], "")
                for each in found.get(kind, [])
            ]
    return turns


def words_without_speech(model: str) -> int:
    recognizer, random = harken.load(model), np.random.default_rng(0)
    noises = (random.normal(0, level, 10 * RATE) for level in (0, 0.001, 0.1))
    sounds = itertools.chain(noises, map(samples_of, sorted(MUSIC.iterdir())))
    return sum(len(recognizer.transcribe(each, RATE).words) for each in sounds)


def detectors_share(recognizer: harken.Recognizer) -> float:
    samples = samples_of(records_of("meetings/clips")[0]["path"])
    start = time.process_time()
    VoiceDetector(RATE).accept(samples, is_last=True)
    middle = time.process_time()
    recognizer.transcribe(samples, RATE)
    return (middle - start) / (time.process_time() - middle)


def main(folder: Path, run: str | None) -> None:
    copy = next(each for each in metadata.files("senko") if each.name == speaker_model.FILE)
    recognizer = harken.load(speaker_model=copy.locate())
    print("| Recordings | Speakers by | DER, % | Missed | False | Confused | Turns on time, % |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name, ways in {"calls/calls": ["channels", "auto"], "meetings/clips": ["auto"]}.items():
        for way in ways:
            turns = our_turns(recognizer, name, way, folder)
            print(turns_row(f"`--speakers {way}`", name, turns, folder), flush=True)
        theirs = senkos_turns(name)
        for kind in ("merged", "raw"):
            turns = {id: own for (key, id), own in theirs.items() if key.startswith(kind)}
            print(turns_row(f"senko's {kind} segments", name, turns, folder), flush=True)
    print("\n| Model | Clips | WER alone, % | Joined |\n|---|---|--:|--:|")
    print(joined_row("The default one", recognizer, "librispeech/test-other", folder), flush=True)
    small = {"WeNet's U2++": data_folder() / "fixtures/wenet/an4-u2pp", "`u2-small`": run}
    for title, model in small.items():
        if model:
            print(joined_row(title, harken.load(model), "an4/test", folder), flush=True)
    share = 100 * detectors_share(recognizer)
    print(f"\nThe detector takes {share:.1f} % of the default model's time.")
    models = None, "openai/whisper-tiny", "facebook/wav2vec2-base-960h"
    print(
        "In silence, noise and 18 minutes of hold music, the default model, Whisper tiny and "
        "wav2vec2 find {}, {} and {} words.".format(*map(words_without_speech, models))
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), next(iter(sys.argv[2:]), None))
